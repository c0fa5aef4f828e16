"""Checking a merge's keys after its writes, where a trigger may have interfered or no lock has kept merges apart."""

from __future__ import annotations

from dataclasses import replace

from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.errors import LoadError, intercepted
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.warehouses.base.writes import LOCATOR


def refuse_keys_that_did_not_land(publisher: Publisher, merge: MergeContext, relation: str, where: str) -> None:
    """Each written key must be in the table, with one live row at most."""
    target, key = merge.target, merge.key
    if publisher.dry_run or (publisher.holds_locks and not target.table.intercepted):
        return
    stored = replace(target, table=replace(target.table, columns=(*target.table.columns, *merge.fit.added))).view()
    landed = (
        f"(SELECT s.*, t.{LOCATOR}, {target.audit.of('t').is_live} AS _etl_live\n"
        f"FROM ({key.grouped(relation, where)}) AS s\nLEFT JOIN {stored} AS t ON {key.match('t', 's')})"
    )
    if not (keys := key.sample(landed, having=f"COUNT({LOCATOR}) = 0 OR COUNT(CASE WHEN _etl_live THEN 1 END) > 1")):
        return
    if publisher.holds_locks:
        raise intercepted(f"hid or changed keys that the next load would then add again ({keys})")
    raise LoadError(
        f"the merge committed, but these keys do not have one live row each: {keys}. The server let "
        "two writers race. Hard-delete those keys and load them again."
    )
