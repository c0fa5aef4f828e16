"""Telling other DAGs that a table has been loaded."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow.sdk import Asset, AssetAlias

from airflow_etl_craft.result import Result
from airflow_etl_craft.sqltext import name_parts

if TYPE_CHECKING:
    from airflow_etl_craft.tables.job import Job


def table_loaded(conn_id: str, table: str) -> AssetAlias:
    """Return a schedule for a DAG that should run whenever an operator loads this table.

    Name the table as ``schema.name``, or as the loading task names it. No connection is opened.
    """
    name = ".".join(part if quoted else part.lower() for part, quoted in name_parts(table))
    return AssetAlias(quote(f"{conn_id}/{name}"))


def announce(task: Any, job: Job, result: Result, outlet_events: Any, *, is_silent: bool) -> None:
    """Attach the counts to the task's outlets and to the table's own asset, or silence them all."""
    if is_silent:
        task.outlets = []
        return
    counts = result.as_dict()
    for outlet in task.outlets:
        if isinstance(outlet, Asset):
            outlet_events[outlet].extra = counts | outlet_events[outlet].extra
    if task.announce == "never":
        return
    asset = Asset(job.db.catalog.uri(job.table))
    # An outlet for this very table goes out through the aliases instead, so that it makes one event.
    for declared in [outlet for outlet in task.outlets if isinstance(outlet, Asset) and outlet.uri == asset.uri]:
        asset, counts = declared, outlet_events[declared].extra
        task.outlets = [outlet for outlet in task.outlets if outlet is not declared]
    # Only a run knows the URI, which is what aliases are for. A new list: the DAG's task keeps its own.
    aliases = {alias.name: alias for alias in (table_loaded(job.conn_id, n) for n in (task.table, str(job.table)))}
    task.outlets = [*task.outlets, *aliases.values()]
    for alias in aliases.values():
        outlet_events[alias].add(asset, extra=counts)
