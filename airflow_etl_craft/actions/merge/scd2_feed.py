"""SCD2 by a sequence column: one version for each key and value, slotted into history wherever it falls."""

from collections.abc import Iterable
from dataclasses import replace

from airflow_etl_craft.actions.merge.base import Merge
from airflow_etl_craft.actions.merge.compare import Comparison
from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.merge.feed import DELETED_BY_TASK, Feed
from airflow_etl_craft.actions.merge.source import MergeSource
from airflow_etl_craft.actions.order.mentions import FIRST_AT, Mentioned
from airflow_etl_craft.actions.verdicts import CHANGED_AT, DELETE_FLAG, HASH, VERDICT, Judged, Verdict
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import POINTS_IN_TIME
from airflow_etl_craft.tables.audit_columns import AuditColumns
from airflow_etl_craft.tables.checks import RowCheck, conversion_checks
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, NO_ROW, Changes

_IS_WRITTEN = f"s.{VERDICT} >= {Verdict.NEW}"


class Scd2FeedMerge(Merge):
    name = ActionName.SCD2_MERGE

    def own_checks(self, source: MergeSource) -> Iterable[RowCheck]:
        sequence = _feed(source).sequence
        if sequence.type.kind not in POINTS_IN_TIME:
            raise DefinitionError(
                f"sequence_column {sequence.name!r} is {sequence.type.sql}, but it becomes valid_from. "
                "Use a date or a timestamp."
            )
        return conversion_checks(self.job.db, source.fit.pairs[sequence], source.target.audit.column("valid_from"))

    def comparison(self, merge: MergeContext) -> Comparison:
        feed, plain, audit = _feed(merge), Comparison.by_key(merge), merge.target.audit
        sequence, stored = feed.sequence, audit.of("t")
        starts = merge.values.convert(
            merge.values.column(sequence, "s"), sequence.type, audit.column("valid_from").type
        )
        by_task = f"({feed.flagged_by_task} OR {audit.delete_flag} = 'Y' AND {audit.valid_to} > {audit.valid_from})"
        return replace(
            plain,
            match_on=Key(self.job.db, list(dict.fromkeys([*merge.key.columns, sequence]))),
            stale=feed.stored_row_wins,
            # A delete task ends a version. It does not change what the feed said.
            was_live=f"({plain.was_live} OR t.{DELETED_BY_TASK})",
            carried={
                CHANGED_AT: f"COALESCE({stored.valid_from}, {starts})",
                "_etl_stays_empty": f"CASE WHEN t.{DELETED_BY_TASK} AND {_never_held(stored)} THEN 1 ELSE 0 END",
            },
            source_columns=feed.ranking_columns,
            stored_columns=feed.ranking_columns | {DELETED_BY_TASK: by_task},
        )

    def changes(self, merge: MergeContext, judged: Judged) -> tuple[Changes, Result]:
        timeline = merge.judge.keep("Lay out each key's history", _intervals(merge, _events(merge, judged)))
        interval = {
            "valid_to": "s._etl_to",
            "active_flag": "CASE WHEN s._etl_to IS NULL THEN 'Y' ELSE 'N' END",
            "delete_flag": "s._etl_deleted",
        }
        if merge.target.audit.origin:  # a key's first version may be another one now
            interval |= {"valid_from": f"s.{CHANGED_AT}", "origin": "s._etl_new_origin"}
        moved = merge.target.stamps(new=False, **interval)
        corrected = merge.written_values(new=False, **interval)
        inserted = merge.written_values(new=True, **(interval | {"valid_from": f"s.{CHANGED_AT}"}))
        changes = Changes(
            updates=(
                timeline.rows("Repair neighbouring intervals", moved, Verdict.NEIGHBOUR),
                timeline.rows("Correct stored versions", corrected, Verdict.CHANGED, Verdict.DELETED),
            ),
            inserts=(timeline.rows("Insert new versions", inserted, Verdict.NEW, Verdict.NEW_BUT_DELETED),),
        )
        return changes, Result(
            inserted_rows=timeline.count(Verdict.NEW),
            updated_rows=timeline.count(Verdict.CHANGED, Verdict.NEIGHBOUR),
            deleted_rows=timeline.count(Verdict.DELETED, Verdict.NEW_BUT_DELETED),
            stale_rows=judged.count(Verdict.STALE),
        )


def _feed(merge: MergeSource) -> Feed:
    assert merge.feed, "this merge is chosen by its sequence_column"
    return merge.feed


def _never_held(version: AuditColumns) -> str:
    """Spell the condition that a version was deleted as soon as it started, as the feed's own deletes are."""
    return f"({version.delete_flag} = 'Y' AND {version.valid_to} = {version.valid_from})"


def _events(merge: MergeContext, judged: Judged) -> str:
    """Spell the start of each row to be written, and the start and end of each stored version of its key.

    An end is an event of its own, so that a deletion or a gap stays when a late row is slotted in before it.
    DELETE_FLAG is 'Y' on the start of a version that never held, and on the end of one that a task deleted.
    """
    values, key, t = merge.values, merge.key, merge.target.audit.of("t")
    touched = merge.judge.scratch.keep("List the keys that change", key.grouped(judged.relation, _IS_WRITTEN))
    only_keys = ", ".join(values.column(c, "t") if c in key.columns else "NULL" for c in merge.fit.columns)
    flag = f"s.{DELETE_FLAG}" if merge.delete_when else "'N'"
    no_time = values.cast("NULL", t.column("valid_from").type)
    others = merge.judge.is_another_writers or NO_ROW
    return (
        f"SELECT {values.columns(merge.fit.columns, 's')}, s.{HASH}, s.{LOCATOR}, s.{VERDICT},\n"
        f"  0 AS _etl_is_end, s.{CHANGED_AT},\n"
        f"  CASE WHEN s._etl_stays_empty = 1 THEN 'Y' ELSE {flag} END AS {DELETE_FLAG},\n"
        f"  NULL AS _etl_ended, NULL AS _etl_was_deleted, {no_time} AS _etl_origin\n"
        f"FROM {judged.relation} AS s WHERE {_IS_WRITTEN}\nUNION ALL\n"
        f"SELECT {only_keys}, NULL, t.{LOCATOR},\n"
        f"  CASE WHEN {others} THEN {Verdict.ANOTHER_WRITERS.sql} ELSE {Verdict.NEIGHBOUR.sql} END,\n"
        f"  _etl_is_end, CASE _etl_is_end WHEN 1 THEN {t.valid_to} ELSE {t.valid_from} END,\n"
        f"  CASE WHEN {_never_held(t)} OR _etl_is_end = 1 AND {t.delete_flag} = 'Y' THEN 'Y' ELSE 'N' END,\n"
        f"  {t.valid_to}, {t.delete_flag}, {t.origin or no_time}\n"
        f"FROM {touched.name} AS s\n"
        f"JOIN {merge.fit.stored_rows(merge.unless_refreshing(EVERY_ROW))} AS t ON {key.match('t', 's')}\n"
        "CROSS JOIN (SELECT 0 AS _etl_is_end UNION ALL SELECT 1) AS e\n"
        f"WHERE _etl_is_end = 0 OR {t.valid_to} > {t.valid_from}"
    ) + "".join(
        f"\nUNION ALL\nSELECT {only_keys}, NULL, NULL, {Verdict.NEIGHBOUR.sql},\n"
        f"  1, {FIRST_AT}, 'Y', NULL, NULL, NULL\nFROM {found} AS t"
        for found in _later_deletions(merge, judged)
    )


def _later_deletions(merge: MergeContext, judged: Judged) -> Iterable[str]:
    """Spell relations of the times at which later runs deleted the keys that change, with or without a row to flag."""
    soft = [load for load in merge.judge.later.loads if not load.details.erases]
    listed = f"(SELECT {merge.values.columns(merge.fit.columns)} FROM {judged.relation} AS s WHERE {_IS_WRITTEN})"
    return Mentioned(merge.judge.past, merge.judge.scratch, soft).each(listed, merge.fit.columns) if soft else ()


def _intervals(merge: MergeContext, events: str) -> str:
    """End each version at its key's next event, and keep the rows that need writing."""
    deletion = f"CASE WHEN _etl_is_end = 1 AND {DELETE_FLAG} = 'Y' THEN 1 ELSE 0 END"
    # An end comes before any start at the same time, and a correction straight after the copy that it replaces.
    order = f"{CHANGED_AT}, _etl_is_end DESC, {deletion} DESC, _etl_ended IS NULL, _etl_ended, {VERDICT} DESC"
    per_key, time = f"PARTITION BY {', '.join(merge.key.groups('s'))}", merge.target.audit.column("valid_to").type
    origin, new_origin = merge.origin or f"MAX(_etl_origin) OVER ({per_key})", "_etl_origin"
    if merge.target.audit.origin:
        is_first = f"{CHANGED_AT} = MIN(CASE WHEN _etl_is_end = 0 THEN {CHANGED_AT} END) OVER ({per_key})"
        new_origin = f"CASE WHEN {is_first} AND {DELETE_FLAG} = 'N' AND {origin} < {CHANGED_AT} THEN {origin} END"
    ended = (
        f"SELECT s.*, {new_origin} AS _etl_new_origin,\n"
        f"  CASE WHEN {DELETE_FLAG} = 'Y' THEN {CHANGED_AT} ELSE LEAD({CHANGED_AT}) OVER w END AS _etl_to,\n"
        f"  CASE WHEN {DELETE_FLAG} = 'Y' OR LEAD({deletion}) OVER w = 1 THEN 'Y' ELSE 'N' END AS _etl_deleted,\n"
        f"  LEAD(CASE WHEN _etl_is_end = 0 THEN {LOCATOR} END) OVER w AS _etl_next_locator\n"
        f"FROM ({events}) AS s\nWINDOW w AS ({per_key} ORDER BY {order})"
    )
    new_and_old = (("_etl_to", "_etl_ended"), ("_etl_new_origin", "_etl_origin"))
    moved = " OR ".join(merge.values.differs(new, old, time) for new, old in new_and_old)
    incoming = f"{VERDICT} BETWEEN {Verdict.NEW} AND {Verdict.DELETED}"
    superseded = f"COALESCE(_etl_next_locator = {LOCATOR}, FALSE)"
    return (
        f"SELECT * FROM ({ended}) AS s\nWHERE {incoming}\n"
        f"  OR _etl_is_end = 0 AND NOT {superseded} AND ({moved} OR _etl_deleted <> _etl_was_deleted)"
    )
