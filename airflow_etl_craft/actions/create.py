"""Create: replace the table, shape and rows. If something hangs on the old one, refill that instead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft import audit
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.loading import plan_to_give_way, without_stale_rows
from airflow_etl_craft.actions.options import CreateOptions
from airflow_etl_craft.actions.order.rebuilding import gives_way, loads_that_outlast
from airflow_etl_craft.actions.order.stages import Inputs
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError, refuse_empty
from airflow_etl_craft.ledger.witnesses import Witnesses
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan, ReplaceRows, ReplaceTable, Write
from airflow_etl_craft.publishing.publisher import LedgerUse
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Column, Dependent, Table
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.audit_columns import define_audit_columns
from airflow_etl_craft.tables.checks import RowChecks, reading_checks, user_checks
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, NewTable, Replacement, Rows


@dataclass(frozen=True)
class Create(Action):
    name = ActionName.CREATE_TABLE
    ledger_use = LedgerUse.STARTS
    select: Select
    options: CreateOptions

    def plan(self, publisher: Publisher) -> Plan:
        db, options = self.job.db, self.options
        old = db.catalog.describe(self.job.table)
        if old:
            self.job.owner.check_table(old)
        source = Source.describe(publisher.scratch, self.select, self.job.table)
        inputs, columns = Inputs.of(self.job, self.select, builds=True), self._columns(source, old)
        made = Table(self.job.table, tuple(columns), audit.ROW_ID)
        past = Past.read(publisher.recorder, Target.of(self.job, old or made), exists=old is not None)
        record = inputs.noted_in(past.record(self.name))
        if gives_way(past, inputs.recipe, options.allow_stale):
            return plan_to_give_way(past, record)
        if old:
            past.target.refuse_clearing_others()
        dependents = self._dependents(old, columns) if old else []
        # Without transactions the only dependents are views, which find the new table by its name.
        refills = publisher.can_roll_back and any(dependent.rebuild is None for dependent in dependents)

        outlasting = loads_that_outlast(past, inputs.recipe, options.allow_stale)
        may_refuse = bool(inputs.stages) or not options.allow_empty
        must_stage = refills or bool(outlasting) or publisher.dry_run or (may_refuse and not publisher.can_roll_back)
        source = self._checked(source, must_stage=must_stage)
        as_selected = Fit(source, past.target, {column: column for column in source.columns})
        rows = self._rows(without_stale_rows(as_selected, past, outlasting).source, columns)

        new = NewTable(self.job.table, columns, options.table_properties)
        write: Write = ReplaceTable(Replacement(new, rows, old, dependents), options.allow_empty or bool(outlasting))
        if old and refills:
            write = ReplaceRows(old, EVERY_ROW, rows)
        replaced = self._count(old)
        return Plan(
            [write],
            lambda done: Result(
                source_rows=source.count or done.inserted, inserted_rows=done.inserted, deleted_rows=replaced
            ),
            replace(record, witnesses=Witnesses(db, made)),
        )

    def _checked(self, source: Source, *, must_stage: bool) -> Source:
        db = self.job.db
        checks = RowChecks(db, [*user_checks(db, self.options.checks), *reading_checks(db, source.columns)])
        if must_stage or checks.need_a_stage or db.tuning.inserts_from_a_stage:
            source = source.staged()
            checks.enforce(source)
            refuse_empty(source.count, self.options.allow_empty)
        return source

    def _columns(self, source: Source, old: Table | None) -> list[Column]:
        stamps = define_audit_columns(self.job.db.values, self.name, None)
        source.refuse_audit_names([audit.ROW_ID, *(column.name for column in stamps)])
        comments = {column.name: column.comment for column in old.columns} if old else {}
        selected = self.job.db.statements.within_a_row(source.columns, stamps)
        return [replace(column, comment=comments.get(column.name)) for column in (*selected, *stamps)]

    def _dependents(self, old: Table, columns: list[Column]) -> list[Dependent]:
        """Return what the new table must keep. What cannot be rebuilt allows no change of columns."""
        dependents = self.job.db.catalog.dependents(old)
        if _shape(old.columns) == _shape(columns):
            return dependents
        dependents = [dependent for dependent in dependents if not dependent.survives_a_swap]
        if broken := [dependent.label for dependent in dependents if dependent.rebuild is None]:
            raise DefinitionError(
                f"the SELECT changes the table's columns, which would break {', '.join(broken)}. "
                "Drop that first, or keep the columns as they are."
            )
        return dependents

    def _rows(self, source: Source, columns: list[Column]) -> Rows:
        values, stamps = self.job.db.values, self.job.run_stamps
        written = {
            c.name: values.cast(stamps[c.name], c.type) if c.name in stamps else values.column(c, "s") for c in columns
        }
        return source.rows("Write the new table", written | {audit.ROW_ID: values.new_row_id()})

    def _count(self, old: Table | None) -> int | None:
        if old is None:
            return 0
        return self.job.db.catalog.count("Count the old rows", old.name) if self.job.count_target else None


def _shape(columns: Sequence[Column]) -> dict[str, str]:
    return {column.name: column.type.sql for column in columns if column.name != audit.ROW_ID}
