"""Judging again what a late merge would write, by what later loads said of each key."""

from __future__ import annotations

from dataclasses import replace

from airflow_etl_craft.actions.merge.compare import Comparison
from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.order import mentions
from airflow_etl_craft.actions.order.mentions import BORN, FIRST_AT, LAST_AT
from airflow_etl_craft.actions.verdicts import DELETE_FLAG, HASH, VERDICT, Judged, Verdict, among, first_match
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, NO_ROW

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
        "_etl_has_the_values": " AND ".join(comparison.same_values) or EVERY_ROW,
    }
    carried = {name: f"CASE WHEN {condition} THEN 1 ELSE 0 END" for name, condition in facts.items()}
    comparison = replace(comparison, carried={**comparison.carried, BORN: stored.create_date, **carried})
    if merge.feed:
        return comparison
    # A refresh removes the rows that it does not leave to later runs, so it writes even those that are the same.
    return replace(comparison, stale=None, was_live=NO_ROW if merge.options.full_refresh else comparison.was_live)


def judge_again(comparison: Comparison, judged: Judged) -> Judged:
    merge, judge = comparison.merge, comparison.merge.judge
    if not judged.counts.total():
        return judged
    cases = _for_a_feed(merge) if merge.feed else _for_a_snapshot(merge)
    deleted_at = FIRST_AT
    if merge.feed:
        deleted_at = f"CASE WHEN {_IS_NEW} AND NOT ({merge.follows_deletion(LAST_AT)}) THEN {LAST_AT} END"
    kept = [merge.values.columns(merge.fit.columns), LOCATOR, HASH, *comparison.carried]
    kept += [DELETE_FLAG] * bool(merge.delete_when)
    return judge.keep(
        "Give way to later runs",
        f"SELECT {', '.join(kept)}, {deleted_at} AS {DELETED_AT},\n  {first_match(cases, f's.{VERDICT}')} AS {VERDICT}\n"
        f"FROM {judge.later.look_up(judged.relation, merge.fit.columns)} AS s",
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
