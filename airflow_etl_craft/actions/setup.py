"""Setup: create the table, empty and ready for its writers. Leave an existing one alone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from airflow_etl_craft import audit
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.options import SetupOptions
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Claim, CreateTable, Plan
from airflow_etl_craft.publishing.publisher import LedgerUse
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Column, Table, find_column, pick_column
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.audit_columns import define_audit_columns
from airflow_etl_craft.tables.managed_source import without_stamps
from airflow_etl_craft.tables.ownership import Ownership
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.warehouses.base.writes import NewTable


@dataclass(frozen=True)
class Setup(Action):
    name = ActionName.SETUP_TABLE
    ledger_use = LedgerUse.STARTS
    select: Select
    options: SetupOptions

    @property
    def claim(self) -> Claim:
        # As one more writer, it waits for other setups but not for a shared table's loads.
        return Claim(writer="setup")

    def plan(self, publisher: Publisher) -> Plan:
        job = self.job
        if job.db.catalog.describe(job.table):
            job.db.session.log.info("The table exists, so it is left as it is")
            return Plan.reporting(Result())
        return Plan.reporting(
            Result(), CreateTable(self.definition(Source.describe(publisher.scratch, self.select, job.table)))
        )

    def definition(self, source: Source) -> NewTable:
        job, options, writer, prefix = self.job, self.options, self.options.setup_for, self.options.audit_prefix or ""
        assert writer, "the operator has found it among the DAG's tasks"
        source = without_stamps(source, job, audit.COLUMNS_FOR[writer], watermark=options.watermark)
        stamps = define_audit_columns(job.db.values, writer, job.owner.column, prefix)
        source.refuse_beside(stamps, prefix)
        table = Table(
            job.table, (*job.db.statements.with_room_to_grow(source.columns, stamps), *stamps), chosen_prefix=prefix
        )
        searches = lookups(table, writer, job.owner, options.merge_keys, among="the SELECT")
        if writer is ActionName.APPEND_TABLE and (watermark := find_column(source.columns, options.watermark or "")):
            searches.append([table[watermark.name]])
        return NewTable(
            job.table, table.columns, options.table_properties, searches, writer in audit.MERGES, audit_prefix=prefix
        )


def lookups(
    table: Table, writer: ActionName, owner: Ownership, keys: Collection[Sequence[str]], among: str
) -> list[list[Column]]:
    """List the column sets by which later loads will search the table."""
    columns = list(table.columns)
    owned_by = owner.lookup_columns(columns)
    searches = [[*owned_by, *(pick_column(columns, n, argument="merge_key", among=among) for n in key)] for key in keys]
    if owned_by and not searches:
        searches.append(owned_by)
    if writer is ActionName.APPEND_TABLE:
        searches.append([table[table.stamp_name("task_run_id")]])
    return [list(dict.fromkeys(search)) for search in searches]
