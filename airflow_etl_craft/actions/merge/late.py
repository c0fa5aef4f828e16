"""Judging again what a late merge would write, by what later loads said of each key."""

from dataclasses import replace

from airflow_etl_craft.actions.merge.compare import Comparison
from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.order import mentions
from airflow_etl_craft.actions.order.mentions import BORN, FIRST_AT, LAST_AT
from airflow_etl_craft.actions.verdicts import DELETE_FLAG, HASH, VERDICT, Judged, Verdict, among, first_match
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, NO_ROW, one_if

# A column of the rows that have been judged again: when a later run deleted the key, if none has returned it since
DELETED_AT = "_etl_deleted_at"
_IS_NEW = among(Verdict.NEW, Verdict.NEW_BUT_DELETED)


def for_a_late_load(comparison: Comparison) -> Comparison:
    """Keep more of each row that differs, for `judge_again`."""
    merge = comparison.merge
    stored = merge.target.audit.of("t")
    facts = {
        "_etl_is_newer": merge.judge.is_newer or NO_ROW,
        "_etl_was_live": stored.is_not_deleted,
        "_etl_may_fill_a_blank": _may_fill_a_blank(merge),
        "_etl_has_the_values": " AND ".join(comparison.same_values) or EVERY_ROW,
    }
    carried = {name: one_if(condition) for name, condition in facts.items()}
    comparison = replace(comparison, carried={**comparison.carried, BORN: stored.create_date, **carried})
    if merge.feed:
        return comparison
    # A refresh removes the rows that it does not leave to later runs, so it writes even those that are the same.
    return replace(comparison, stale=None, was_live=NO_ROW if merge.options.full_refresh else comparison.was_live)


def judge_again(comparison: Comparison, judged: Judged) -> Judged:
    merge, judge = comparison.merge, comparison.merge.judge
    if not judged.counts.total():
        return judged
    answers = judge.later.look_up(judged.relation, merge.fit.columns)
    if _may_fill_a_blank(merge) != NO_ROW:
        _refuse_to_guess_at_blanks(merge, answers)
    cases = _for_a_feed(merge) if merge.feed else _for_a_snapshot(merge)
    deleted_at = FIRST_AT
    if merge.feed:
        deleted_at = f"CASE WHEN {_IS_NEW} AND NOT ({merge.follows_deletion(LAST_AT)}) THEN {LAST_AT} END"
    kept = [merge.values.columns(merge.fit.columns), LOCATOR, HASH, *comparison.carried]
    kept += [DELETE_FLAG] * bool(merge.delete_when)
    verdict = first_match(cases, f"s.{VERDICT}")
    return judge.keep(
        "Give way to later runs",
        f"SELECT {', '.join(kept)}, {deleted_at} AS {DELETED_AT},\n  {verdict} AS {VERDICT}\nFROM {answers} AS s",
    )


def _may_fill_a_blank(merge: MergeContext) -> str:
    """A later run that had a NULL with preserve_target, or lacked a column, would have kept this run's value."""
    past, values = merge.judge.past, merge.values
    if any(load.task_run_id == merge.target.job.run.id for load in past.rivals):  # it has had its say
        return NO_ROW
    blank = {name for load in past.later for name in load.details.blank}
    pairs = (
        (values.column(c, "s"), values.column(c, "t"), c.type)
        for c in merge.others
        if c.name in blank and c not in merge.absent
    )
    return (
        " OR ".join(f"{values.is_filled(new)} AND {values.differs(new, old, of)}" for new, old, of in pairs) or NO_ROW
    )


def _refuse_to_guess_at_blanks(merge: MergeContext, answers: str) -> None:
    unsure = f"_etl_may_fill_a_blank = 1 AND {mentions.WAS_RETURNED} AND NOT ({mentions.WAS_ERASED})"
    if keys := merge.key.sample(answers, unsure):
        raise DefinitionError(
            f"later runs have loaded some of these keys ({keys}), perhaps with a gap that would have kept this run's "
            "value, so preserve_target and keep_missing need the runs in order. "
            "Pass allow_stale=True, and then clear the later runs."
        )


def _for_a_snapshot(merge: MergeContext) -> list[tuple[str | None, Verdict]]:
    judge, refreshes = merge.judge, merge.options.full_refresh
    is_settled = judge.is_settled("_etl_is_newer = 1", "_etl_was_live = 1")
    if merge.target.audit.has_history:
        return [
            (f"{is_settled} OR {mentions.IS_MENTIONED}", Verdict.STALE),
            (judge.is_undecided, Verdict.UNDECIDED),
            (EVERY_ROW if refreshes else None, Verdict.NEW),
        ]
    # If later runs only deleted the key, its flagged row holds the values of the last run that returned it.
    is_new = EVERY_ROW if refreshes else among(Verdict.NEW)
    is_deleted = f"({mentions.IS_MENTIONED} OR _etl_is_newer = 1)"
    return [
        (is_settled, Verdict.STALE),
        (judge.is_undecided and mentions.IS_MENTIONED, Verdict.STALE),
        (judge.is_undecided, Verdict.UNDECIDED),
        (f"{is_new} AND {mentions.IS_MENTIONED}", Verdict.NEW_BUT_DELETED),
        (is_new, Verdict.NEW),
        (
            f"{is_deleted} AND _etl_was_live = 0 AND (_etl_has_the_values = 1 OR NOT ({mentions.IS_MENTIONED}))",
            Verdict.STALE,
        ),
        (f"{mentions.IS_MENTIONED} AND _etl_was_live = 1", Verdict.DELETED),
    ]


def _for_a_feed(merge: MergeContext) -> list[tuple[str | None, Verdict]]:
    """A feed's own order decides among its rows. Only later deletes and refreshes have a say."""
    cases = [
        (f"{mentions.WAS_ERASED} AND {_IS_NEW}", Verdict.STALE),
        (_IS_NEW if merge.judge.later.unknown else None, Verdict.UNDECIDED),
    ]
    if merge.target.audit.has_history:  # where the deletions are laid out with the versions
        return cases
    was_deleted = f"{mentions.IS_MENTIONED} AND NOT ({mentions.WAS_ERASED} OR {merge.follows_deletion(LAST_AT)})"
    return [
        *cases,
        (f"{was_deleted} AND {_IS_NEW}", Verdict.NEW_BUT_DELETED),
        (f"{was_deleted} AND _etl_was_live = 0", Verdict.STALE),
    ]
