"""Checking a merge's rows after its writes, where a trigger may have interfered or no lock has kept merges apart."""

from dataclasses import replace

from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.errors import DefinitionError, LoadError, intercepted, listed
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.writes import LOCATOR


def refuse_rows_that_did_not_land(publisher: Publisher, merge: MergeContext, relation: str, where: str) -> None:
    """Look in the table for the rows of a relation that meet `where`, which have just been written."""
    target = merge.target
    if publisher.dry_run or (publisher.holds_locks and not target.table.intercepted):
        return
    target = replace(target, table=replace(target.table, columns=(*target.table.columns, *merge.fit.added)))
    if keys := _keys_without_one_row(merge.key, target, relation, where):
        if publisher.holds_locks:
            raise intercepted(f"hid or changed keys that the next load would then add again ({keys})")
        raise LoadError(
            f"the merge committed, but these keys do not have one live row each: {keys}. The server let "
            "two writers race. Hard-delete those keys and load them again."
        )
    if target.table.intercepted and target.audit.has_history and not merge.feed and merge.hashed:
        _refuse_altered_versions(merge, target, relation, where)


def _keys_without_one_row(key: Key, target: Target, relation: str, where: str) -> str:
    landed = (
        f"(SELECT s.*, t.{LOCATOR}, {target.audit.of('t').is_live} AS _etl_live\n"
        f"FROM ({key.grouped(relation, where)}) AS s\nLEFT JOIN {target.view()} AS t ON {key.match('t', 's')})"
    )
    return key.sample(landed, having=f"COUNT({LOCATOR}) = 0 OR COUNT(CASE WHEN _etl_live THEN 1 END) > 1")


def _refuse_altered_versions(merge: MergeContext, target: Target, relation: str, where: str) -> None:
    """A version that a trigger has altered differs from its source, so every later run would add another."""
    values = merge.values
    differ = (values.differs(values.column(c, "s"), values.column(c, "t"), c.type) for c in merge.hashed)
    altered = (f"COUNT(CASE WHEN {condition} THEN 1 END)" for condition in differ)
    both = f"{relation} AS s JOIN {target.view(target.audit.is_live)} AS t ON {merge.key.match('t', 's')}"
    [counts] = target.db.session.ask(
        f"SELECT {', '.join(altered)} FROM {both} WHERE {where}", "Look for altered values"
    )
    if names := [column.name for column, count in zip(merge.hashed, counts, strict=True) if count]:
        raise DefinitionError(
            f"a trigger changes {listed(names)}, so every run would add a version. "
            "Leave that out of merge_compare_columns, or give the SELECT the trigger's values."
        )
