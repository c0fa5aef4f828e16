"""Bringing first_valid_from to the keys that the table had before it was given, or given another value."""

from dataclasses import replace
from datetime import datetime

from airflow_etl_craft import audit
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import AddColumns, ExtendTable
from airflow_etl_craft.schema import Column
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, one_if, with_columns


def backdated(publisher: Publisher, past: Past, fit: Fit, key: Key, origin: datetime) -> tuple[Past, Fit]:
    """Return both as they are once the table has the column that keeps each first version's real start."""
    target = past.target
    merges = [load for load in past.entries if past.is_own(load) and not load.is_a_delete]
    has_column = target.table.get(audit.FIRST_SEEN)
    if has_column and merges and merges[-1].details.first_valid_from == origin.isoformat():
        return past, fit
    stamps, starts = target.audit, target.audit.column("valid_from")
    new = [*fit.added, *([] if has_column else [Column(audit.FIRST_SEEN, starts.type)])]
    if target.has_rows():
        spelled = stamps.moment(origin, "valid_from")
        firsts = publisher.scratch.keep("Find each key's first version", _firsts_to_move(fit, key, spelled))
        moved = {audit.FIRST_SEEN: stamps.valid_from, starts.name: spelled}
        publisher.prepare(
            ExtendTable(target.table, new, (), moved, f"{stamps.row_id} IN (SELECT _etl_row FROM {firsts.name})")
        )
    elif new:
        publisher.prepare(AddColumns(target.table, new))
    if publisher.dry_run:
        return past, fit
    target = target.having(replace(target.table, columns=(*target.table.columns, *new)))
    return replace(past, target=target), replace(fit, target=target, added=())


def _firsts_to_move(fit: Fit, key: Key, origin: str) -> str:
    s = fit.target.audit.of("s")
    in_order = f"{s.valid_from}, {s.valid_to} IS NULL, {s.valid_to}"
    ever_held = f"({s.valid_to} IS NULL OR {s.valid_to} > {s.valid_from} OR {s.is_not_deleted})"
    shown = fit.target.values.column(s.column("valid_from"), "s")
    facts = {
        "_etl_place": f"ROW_NUMBER() OVER (PARTITION BY {', '.join(key.groups('s'))} ORDER BY {in_order})",
        "_etl_moves": one_if(f"{ever_held} AND {s.valid_from} > {origin} AND {shown} <> {origin}"),
    }
    versions = with_columns(fit.stored_rows(EVERY_ROW), facts)
    return f"SELECT {s.row_id} AS _etl_row FROM {versions} AS s WHERE _etl_place = 1 AND _etl_moves = 1"
