"""Setup: create the table, empty and ready for its writers. Leave an existing one alone."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_etl_craft import audit
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Claim, CreateTable, Plan
from airflow_etl_craft.publishing.publisher import LedgerUse
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Column, pick_column
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.audit_columns import define_audit_columns
from airflow_etl_craft.tables.ownership import Ownership
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.warehouses.base.writes import NewTable


@dataclass(frozen=True)
class Setup(Action):
    name = ActionName.SETUP_TABLE
    ledger_use = LedgerUse.STARTS
    select: Select
    writer: ActionName
    merge_keys: Collection[Sequence[str]]
    table_properties: Mapping[str, Any]

    @property
    def claim(self) -> Claim:
        # As one more writer, it waits for other setups but not for a shared table's loads.
        return Claim(writer="setup")

    def plan(self, publisher: Publisher) -> Plan:
        job, writer = self.job, self.writer
        if job.db.catalog.describe(job.table):
            job.db.session.log.info("The table exists, so it is left as it is")
            return Plan.reporting(Result())
        source = Source.describe(publisher.scratch, self.select, job.table)
        stamps = define_audit_columns(job.db.values, writer, job.owner.column)
        source.refuse_audit_names([audit.ROW_ID, *(column.name for column in stamps)])
        columns = [*job.db.statements.with_room_to_grow(source.columns, stamps), *stamps]
        searches = lookups(columns, writer, job.owner, self.merge_keys, among="the SELECT")
        new = NewTable(job.table, columns, self.table_properties, searches, writer in audit.MERGES)
        return Plan.reporting(Result(), CreateTable(new))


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
