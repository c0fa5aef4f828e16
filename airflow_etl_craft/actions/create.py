"""Create: replace the table, shape and rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_etl_craft import audit
from airflow_etl_craft.actions.load import SelectAction
from airflow_etl_craft.actions.replace import replace_rows
from airflow_etl_craft.actions.source import refuse_empty
from airflow_etl_craft.actions.target import Target, audit_columns, run_stamps
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.writes import EVERY_ROW, NO_ROW, Replacement, Rows
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Column, Dependent, Table


@dataclass(kw_only=True)
class Create(SelectAction):
    name = ActionName.CREATE_TABLE
    allow_empty: bool = True
    checks: Mapping[str, str] = field(default_factory=dict)
    table_properties: Mapping[str, Any] = field(default_factory=dict)

    def apply(self) -> Result:
        old = self.db.describe(self.job.table)
        if old:
            self.job.owner.check_table(old)
            Target(self.job, old).refuse_clearing_others()
        columns = self._columns(old)
        dependents = self._dependents(old, columns) if old else []
        if not old:
            self.db.create_schema(self.job.table)
        # What cannot be rebuilt on a new table survives only if the old one is refilled.
        in_place = self.db.has_transactions and any(dependent.rebuild is None for dependent in dependents)
        counts_first = self.dry_run or not (self.allow_empty or self.db.has_transactions)
        if in_place or counts_first or self.db.inserts_from_a_stage:
            self.source.stage()
        self.source.check(self.checks)
        refuse_empty(self.source.count, self.allow_empty)

        replaced = 0 if not old else self.db.count("Count the old rows", old.name) if self.job.count_target else None
        rows = self._rows(columns)
        if old and in_place:
            _, written = replace_rows(self.db, old, EVERY_ROW, rows, older=NO_ROW)
        else:
            new = Replacement(self.job.table, columns, rows, self.table_properties, old, dependents)
            written = self.db.build_replacement(new) or 0
            refuse_empty(self.source.count or written, self.allow_empty)
            self.db.swap_in(new)
        written = self.source.count or written
        return Result(source_rows=written, target_rows=written, inserted_rows=written, deleted_rows=replaced)

    def _dependents(self, old: Table, columns: list[Column]) -> list[Dependent]:
        dependents = self.db.dependents(old)
        if _shape(old.columns) == _shape(columns):
            return dependents
        dependents = [dependent for dependent in dependents if not dependent.survives_a_swap]
        if pinning := [dependent.label for dependent in dependents if dependent.rebuild is None]:
            raise DefinitionError(
                f"the SELECT changes the table's columns, which would break {', '.join(pinning)}. "
                "Drop that first, or keep the columns as they are."
            )
        return dependents

    def _columns(self, old: Table | None) -> list[Column]:
        stamps = audit_columns(self.values, self.name, None)
        self.source.refuse_audit_names([audit.ROW_ID, *(column.name for column in stamps)])
        comments = {column.name: column.comment for column in old.columns} if old else {}
        return [
            replace(c, comment=comments.get(c.name))
            for c in (*self.db.within_a_row(self.source.columns, stamps), *stamps)
        ]

    def _rows(self, columns: list[Column]) -> Rows:
        stamps = run_stamps(self.job)
        values = {
            c.name: self.values.cast(stamps[c.name], c.type) if c.name in stamps else f"s.{self.values.quote(c.name)}"
            for c in columns
        }
        return self.source.rows("Write the new table", values | {audit.ROW_ID: self.db.number_rows()})


def _shape(columns: Sequence[Column]) -> dict[str, str]:
    return {column.name: column.type.sql for column in columns if column.name != audit.ROW_ID}
