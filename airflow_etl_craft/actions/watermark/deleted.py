"""Reading a row again, where ranges overlap, must not undo a delete that followed its load."""

from airflow_etl_craft.actions.order.mentions import BORN, LAST_AT, Mentioned
from airflow_etl_craft.actions.watermark.scale import Point
from airflow_etl_craft.actions.watermark.window import Window
from airflow_etl_craft.ledger.entry import Entry
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.warehouses.base.writes import with_columns


def without_deleted_rows(fit: Fit, past: Past, window: Window) -> Fit:
    deletes = _deletes_of_covered_rows(window)
    if not (deletes and fit.source.count):
        return fit
    values, scratch = fit.target.values, fit.source.scratch
    said = Mentioned(past, scratch, [load for load, _ in reversed(deletes)])
    watermark = next((stored for stored, c in fit.pairs.items() if c == window.scale.column), window.scale.column)
    whens = "".join(
        f"\n  WHEN {LAST_AT} >= {said.spell_time(load)} THEN {values.column(watermark)} <= {window.scale.spell(mark)}"
        for load, mark in sorted(deletes, key=lambda delete: said.time_of(delete[0]), reverse=True)
    )
    unborn = {BORN: values.cast("NULL", values.type(values.time_type))}
    answers = said.look_up(with_columns(fit.relation(), unborn), fit.columns)
    query = f"SELECT {values.columns(fit.held)} FROM {answers} AS s\nWHERE NOT (CASE{whens}\n  ELSE 1 = 0 END)"
    return fit.holding(scratch.keep("Leave out what has been deleted since", query, None, fit.held))


def _deletes_of_covered_rows(window: Window) -> list[tuple[Entry, Point]]:
    """List the deletes that may have met a row of the window, the last first, each with the watermark at the time."""
    found: list[tuple[Entry, Point]] = []
    waiting: list[Entry] = []
    for load in window.history.earlier():
        if load.is_a_delete:
            waiting += [load] if load.details.exceptions else []
            continue
        mark = window.scale.read(load.details.mark)
        if mark is None or (window.start is not None and (mark < window.start or window.skips_start)):
            break
        found += [(delete, mark) for delete in waiting]
        waiting.clear()
    return found
