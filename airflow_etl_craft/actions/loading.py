"""What the actions that run a SELECT into a table have in common."""

from collections.abc import Callable, Sequence
from datetime import datetime

from airflow_etl_craft.actions.order import mentions
from airflow_etl_craft.actions.order.mentions import BORN, Mentioned
from airflow_etl_craft.errors import refuse_empty
from airflow_etl_craft.ledger.entry import Entry
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan, Record, ReplaceRows, Written
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.renames import refuse_if_renamed
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.tables.unrecorded import cannot_tell
from airflow_etl_craft.warehouses.base.writes import Rows, with_columns


def take_turn(publisher: Publisher, target: Target, effective_at: datetime | None = None) -> Past:
    """Wait until no other load of the same rows can land, and learn what those before this one did."""
    publisher.wait_to_write()
    past = Past.read(publisher.recorder, target, effective_at)
    if not any(map(past.is_own, past.entries)):
        refuse_if_renamed(target)
    return past


def why_not_insert_directly(publisher: Publisher, fit: Fit) -> str | None:
    """Say why the SELECT's rows must be staged before they are inserted, if they must."""
    reasons = (
        (publisher.dry_run, "a dry run makes no insert to count them by"),
        (not publisher.can_roll_back, "the write cannot be taken back"),
        (bool(fit.added), "the table gets new columns first"),
        (not fit.target.tells_new_rows_by_time, "the table has keys or triggers"),
        (fit.target.db.tuning.inserts_from_a_stage, "this warehouse inserts quicker from a stage"),
    )
    return next((reason for applies, reason in reasons if applies), None)


def plan_to_replace(
    publisher: Publisher,
    past: Past,
    fit: Fit,
    replacing: Callable[[Rows], ReplaceRows],
    record: Record,
    outlasting: Sequence[Entry],
    *,
    allow_empty: bool,
) -> Plan:
    """Plan to put the SELECT's rows in the place of some others. `outlasting` is as for `without_stale_rows`."""
    if outlasting or why_not_insert_directly(publisher, fit):
        fit = fit.staged()
        refuse_empty(fit.source.count, allow_empty)
    kept = without_stale_rows(fit, past, outlasting)
    rows = kept.source.rows("Insert the rows", kept.writable(kept.converted) | fit.target.stamps(new=True))

    def conclude(written: Written) -> Result:
        selected = written.inserted if fit.source.count is None else fit.source.count
        refuse_empty(selected, allow_empty)
        stale = selected - (rows.count or 0) if outlasting else None
        return Result(
            source_rows=selected, inserted_rows=written.inserted, deleted_rows=written.removed, stale_rows=stale
        )

    return Plan([*fit.new_columns, replacing(rows)], conclude, record)


def without_stale_rows(fit: Fit, past: Past, outlasting: Sequence[Entry]) -> Fit:
    """Leave out the staged rows that some later loads removed or replaced."""
    if not outlasting:
        return fit
    scratch, values = fit.source.scratch, fit.target.values
    later = Mentioned(past, scratch, outlasting)
    if later.unknown:
        raise cannot_tell("which rows they removed")
    unborn = {BORN: values.cast("NULL", values.type(values.time_type))}
    answers = later.look_up(with_columns(fit.relation(), unborn), fit.columns)
    query = f"SELECT {values.columns(fit.held)} FROM {answers} AS s WHERE NOT ({mentions.IS_MENTIONED})"
    return fit.holding(scratch.keep("Leave out what later runs settled", query))


def plan_to_give_way(past: Past, record: Record) -> Plan:
    """Plan to leave the table to a later run."""
    past.target.db.session.log.warning(
        "A later run has replaced these rows, so the table is left alone. To overrule it, pass allow_stale=True."
    )
    result = Result(stale_rows=past.target.count("Count the rows that stay"), superseded=True)
    return Plan.reporting(result, record=record.idle())
