"""Setup: create the table, empty, ready for its writers."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_etl_craft import audit
from airflow_etl_craft.actions.load import SelectAction
from airflow_etl_craft.actions.target import audit_columns
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.writes import Claim
from airflow_etl_craft.ownership import Ownership
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Column, pick_column


@dataclass(kw_only=True)
class Setup(SelectAction):
    name = ActionName.SETUP_TABLE
    writer: ActionName
    merge_keys: Collection[Sequence[str]] = ()
    table_properties: Mapping[str, Any] = field(default_factory=dict)

    @property
    def claim(self) -> Claim:
        # As one more writer, it waits for other setups but not for a shared table's loads.
        return Claim(writer="setup")

    def apply(self) -> Result:
        if self.db.describe(self.job.table):
            self.log.info("The table exists, so it is left as it is")
            return Result()
        stamps = audit_columns(self.values, self.writer, self.job.owner.column)
        self.source.refuse_audit_names([audit.ROW_ID, *(column.name for column in stamps)])
        columns = [*self.db.widened(self.source.columns, beside=stamps), *stamps]
        searches = lookups(columns, self.writer, self.job.owner, self.merge_keys, among="the SELECT")
        self.db.create_schema(self.job.table)
        self.db.create_table(self.job.table, columns, searches, self.table_properties)
        return Result(target_rows=0)


def lookups(
    columns: list[Column], writer: ActionName, owner: Ownership, keys: Collection[Sequence[str]], among: str
) -> list[list[Column]]:
    """List the column sets by which later loads will search the table."""
    owned_by = owner.lookup_columns(columns)
    searches = [[*owned_by, *(pick_column(columns, n, argument="merge_key", among=among) for n in key)] for key in keys]
    if owned_by and not searches:
        searches.append(owned_by)
    if writer is ActionName.APPEND_TABLE:
        searches.append([column for column in columns if column.name == "task_run_id"])
    return [list(dict.fromkeys(search)) for search in searches]
