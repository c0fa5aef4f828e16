"""keep_missing in a snapshot's history: a version takes the columns that the SELECT lacks from the one before it."""

from collections.abc import Sequence

from airflow_etl_craft.actions.merge.source import MergeSource
from airflow_etl_craft.actions.order.dates import Dates
from airflow_etl_craft.schema import Column
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, all_of


def absent_columns(fit: Fit) -> list[Column]:
    """List the columns that the SELECT lacks, apart from those in which each row gets a value of its own."""
    return [column for column in fit.missing if fit.target.values.constant_default(column) and not column.invisible]


def with_inherited_values(source: MergeSource, past: Past, absent: Sequence[Column]) -> Fit:
    """The one before is the version that holds at the load's time, or else the last that was deleted."""
    fit, key, values, t = source.fit.staged(), source.key, source.values, source.target.audit.of("t")
    dates = Dates(past, past.effective_at) if past.effective_at else None
    holds, has_started = (dates.holds, dates.has_started) if dates else (source.target.audit.is_live, EVERY_ROW)
    place = f"ROW_NUMBER() OVER (PARTITION BY {', '.join(key.groups('t'))} ORDER BY {t.valid_from} DESC)"
    flagged = fit.stored_rows(all_of(has_started, f"{source.target.audit.delete_flag} = 'Y'"))
    versions = f"SELECT {values.columns([*key.columns, *absent], 't')}, {place} AS _etl_place FROM {flagged} AS t"
    deleted = fit.source.scratch.keep(
        "Find the deleted versions", f"SELECT * FROM ({versions}) AS s WHERE _etl_place = 1"
    )
    inherited = "".join(
        f",\n  CASE WHEN t.{LOCATOR} IS NOT NULL THEN {values.column(column, 't')}"
        f" WHEN d._etl_place = 1 THEN {values.column(column, 'd')}"
        f" ELSE {values.constant_default(column)} END AS {values.column(column)}"
        for column in absent
    )
    query = (
        f"SELECT {values.columns(fit.held, 's')}{inherited}\nFROM {fit.relation()} AS s\n"
        f"LEFT JOIN {fit.stored_rows(holds)} AS t ON {key.match('t', 's')}\n"
        f"LEFT JOIN {deleted.name} AS d ON {key.match('d', 's')}"
    )
    return fit.holding(
        fit.source.scratch.keep("Carry values forward", query, None, [*fit.held, *absent]), [*fit.columns, *absent]
    )
