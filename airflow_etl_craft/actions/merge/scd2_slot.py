"""SCD2 for a date that is older than some already loaded, or that is being rewritten."""

from airflow_etl_craft.actions.merge.compare import Comparison, Outcome
from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.merge.missing import refuse_too_many
from airflow_etl_craft.actions.order import mentions
from airflow_etl_craft.actions.order.dates import Dates
from airflow_etl_craft.actions.order.pieces import SAYS, Mode, Says
from airflow_etl_craft.actions.order.sightings import sight
from airflow_etl_craft.actions.order.slotting import Slot
from airflow_etl_craft.actions.verdicts import HASH
from airflow_etl_craft.errors import DefinitionError, listed
from airflow_etl_craft.publishing.plan import Plan
from airflow_etl_craft.result import Result
from airflow_etl_craft.warehouses.base.hashing import key_digest
from airflow_etl_craft.warehouses.base.writes import NO_ROW


def slot_in(merge: MergeContext, dates: Dates) -> Plan:
    """Compare the source with the table as it stood on the date, and slot in what differs."""
    options, past = merge.options, merge.judge.past
    rewrites = dates.rewrites(options.rewrite_history)
    is_a_rerun = dates.is_a_rerun(options.rewrite_history)
    mode = Mode.ERASE if options.full_refresh and not is_a_rerun else Mode.REWRITE if rewrites else Mode.KEEP
    slot = Slot(
        judge=merge.judge,
        dates=dates,
        mode=mode,
        key=merge.key,
        columns=merge.fit.columns,
        added=merge.fit.added,
        hashed=merge.hashed,
        origin=merge.origin,
    )

    is_in_place = f"NOT COALESCE({dates.is_misplaced(merge.target.audit.of('t').valid_to)}, FALSE)"
    candidates = NO_ROW if mode is Mode.ERASE else dates.holds
    outcome = Comparison(merge=merge, match_on=merge.key, candidates=candidates, was_live=is_in_place, stale=None).run()
    differing = f"SELECT {merge.values.columns(merge.fit.columns)}, {HASH}, {Says.VALUES} AS {SAYS}"
    said = [f"{differing} FROM {outcome.differences.relation} AS s", *_said_of_absent_keys(merge, slot, outcome)]
    if is_a_rerun:
        result = Result(stale_rows=slot.count(said))
        merge.judge.warn_of_stale(result.stale_rows or 0)
        return Plan.reporting(outcome.counted(result), record=merge.inputs.noted_in(past.record(merge.action)).idle())

    _refuse_to_guess_at_kept_values(merge, outcome)
    merge.target.refuse_one_row_per_key(merge.key.columns)
    changes, result = slot.changes(said)
    if options.delete_missing and mode is not Mode.ERASE and result.deleted_rows:
        refuse_too_many(merge, slot.count(said[1:]), dates.holds)
    sighting = sight(past, merge.judge.scratch, merge.key, outcome.source, None, finds_unmet=False)
    record = merge.record(sighting, undoing=dates.earlier_loads if rewrites else ())
    return Plan.reporting(outcome.counted(result), *merge.writes(changes), record=record)


def _refuse_to_guess_at_kept_values(merge: MergeContext, outcome: Outcome) -> None:
    lacked = {name for load in merge.judge.past.later for name in load.details.blank}
    given = [column.name for column in merge.others if column.name in lacked and column not in merge.absent]
    if given and outcome.differences.counts.total() and not merge.options.allow_stale:
        raise DefinitionError(
            f"later dates were loaded without {listed(given)}, and would have kept this one's values, so keep_missing "
            "needs the dates in order. Pass allow_stale=True, and then clear the later runs with rewrite_history=True."
        )


def _said_of_absent_keys(merge: MergeContext, slot: Slot, outcome: Outcome) -> list[str]:
    dates, absent = slot.dates, merge.key.lacking_in(outcome.source)
    if slot.mode is Mode.ERASE:
        versions = dates.has_started
    elif merge.options.delete_missing:
        versions = f"{dates.holds} AND {merge.is_not_spared(key_digest(merge.values, merge.key.columns))}"
    elif slot.mode is Mode.REWRITE and not merge.options.watermark:  # with one, an absent row may have been purged
        return [slot.withdrawing(f"{slot.stored(dates.was_changed)} AS t\n{absent}", unless=mentions.IS_MENTIONED)]
    else:
        return []
    kept = merge.judge.scratch.keep(
        "Find the missing keys", slot.saying(Says.GONE, f"{slot.stored(versions)} AS t\n{absent}")
    )
    return [f"SELECT * FROM {kept.name}"]
