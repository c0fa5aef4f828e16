"""SCD2 by a sequence column: one version for each key and value, slotted into history wherever it falls."""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_etl_craft.actions.compare import Comparison
from airflow_etl_craft.actions.feed import DELETED_BY_TASK
from airflow_etl_craft.actions.keys import Key
from airflow_etl_craft.actions.merge import Merge
from airflow_etl_craft.actions.verdicts import FLAG, HASH, TURN, VERDICT, Judged, Verdict
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.writes import EVERY_ROW, LOCATOR, Changes
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import POINTS_IN_TIME

_WRITTEN = f"s.{VERDICT} >= {Verdict.NEW}"
# A stored version that was deleted as soon as it started, as the feed's own deletes are
_NEVER_HELD = "(t.delete_flag = 'Y' AND t.valid_to = t.valid_from)"


@dataclass(kw_only=True)
class Scd2FeedMerge(Merge):
    name = ActionName.SCD2_MERGE

    def comparison(self) -> Comparison:
        assert self.feed
        feed, sequence = self.feed, self.feed.sequence
        if sequence.type.kind not in POINTS_IN_TIME:
            raise DefinitionError(
                f"sequence_column {sequence.name!r} is {sequence.type.sql}, but it becomes valid_from. "
                "Use a date or a timestamp."
            )
        valid_from = self.target.table["valid_from"]
        self.fit.refuse_misfit(self.fit.pairs[sequence], valid_from)
        starts = self.values.convert(f"s.{self.values.quote(sequence.name)}", sequence.type, valid_from.type)
        plain = self.plain_comparison()
        by_task = f"({feed.flagged_by_task} OR delete_flag = 'Y' AND valid_to > valid_from)"
        return replace(
            plain,
            match_on=Key(self.db, list(dict.fromkeys([*self.key.columns, sequence]))),
            stale=feed.stored_row_wins,
            # A delete task ends a version. It does not change what the feed said.
            was_live=f"({plain.was_live} OR t.{DELETED_BY_TASK})",
            extras={
                TURN: f"COALESCE(t.valid_from, {starts})",
                "_etl_stays_empty": f"CASE WHEN t.{DELETED_BY_TASK} AND {_NEVER_HELD} THEN 1 ELSE 0 END",
            },
            source_columns=feed.ranking_columns,
            stored_columns=feed.ranking_columns | {DELETED_BY_TASK: by_task},
        )

    def changes(self, judged: Judged) -> tuple[Changes, Result]:
        timeline = self.rules.judge("Lay out each key's history", self._intervals(self._events(judged)))
        interval = {
            "valid_to": "s._etl_to",
            "active_flag": "CASE WHEN s._etl_to IS NULL THEN 'Y' ELSE 'N' END",
            "delete_flag": "s._etl_deleted",
        }
        moved = self.target.stamps(new=False, **interval)
        corrected = self.written_values(new=False, **interval)
        inserted = self.written_values(new=True, valid_from=f"s.{TURN}", **interval)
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

    def _events(self, judged: Judged) -> str:
        """Spell the start of each row to be written, and the start and end of each stored version of its key.

        An end is an event of its own, so that a deletion or a gap stays when a late row is slotted in before it.
        FLAG is 'Y' on the start of a version that never held, and on the end of one that a task deleted.
        """
        touched, _ = self.db.scratch("List the keys that change", self.key.grouped(judged.relation, _WRITTEN))
        names = [self.values.quote(column.name) for column in self.fit.columns]
        keys = {self.values.quote(column.name) for column in self.key.columns}
        flag = f"s.{FLAG}" if self.delete_when else "'N'"
        off_limits = self.rules.off_limits or "1 = 0"
        return (
            f"SELECT {', '.join(f's.{name}' for name in names)}, s.{HASH}, s.{LOCATOR}, s.{VERDICT},\n"
            f"  0 AS _etl_is_end, s.{TURN}, CASE WHEN s._etl_stays_empty = 1 THEN 'Y' ELSE {flag} END AS {FLAG},\n"
            "  NULL AS _etl_ended, NULL AS _etl_was_deleted\n"
            f"FROM {judged.relation} AS s WHERE {_WRITTEN}\nUNION ALL\n"
            f"SELECT {', '.join(f't.{name}' if name in keys else 'NULL' for name in names)}, NULL, t.{LOCATOR},\n"
            f"  CASE WHEN {off_limits} THEN {Verdict.OFF_LIMITS.sql} ELSE {Verdict.NEIGHBOUR.sql} END,\n"
            "  _etl_is_end, CASE _etl_is_end WHEN 1 THEN t.valid_to ELSE t.valid_from END,\n"
            f"  CASE WHEN {_NEVER_HELD} OR _etl_is_end = 1 AND t.delete_flag = 'Y' THEN 'Y' ELSE 'N' END,\n"
            "  t.valid_to, t.delete_flag\n"
            f"FROM {touched} AS s\n"
            f"JOIN {self.fit.stored_rows(self.stored(EVERY_ROW))} AS t ON {self.key.match('t', 's')}\n"
            "CROSS JOIN (SELECT 0 AS _etl_is_end UNION ALL SELECT 1) AS e\n"
            "WHERE _etl_is_end = 0 OR t.valid_to > t.valid_from"
        )

    def _intervals(self, events: str) -> str:
        """End each version at its key's next event, and keep the rows that need writing."""
        # An end comes before any start at the same time, and a correction straight after the copy that it replaces.
        order = f"{TURN}, _etl_is_end DESC, _etl_ended IS NULL, _etl_ended, {VERDICT} DESC"
        deletion = f"CASE WHEN _etl_is_end = 1 AND {FLAG} = 'Y' THEN 1 ELSE 0 END"
        ended = (
            f"SELECT s.*,\n  CASE WHEN {FLAG} = 'Y' THEN {TURN} ELSE LEAD({TURN}) OVER w END AS _etl_to,\n"
            f"  CASE WHEN {FLAG} = 'Y' OR LEAD({deletion}) OVER w = 1 THEN 'Y' ELSE 'N' END AS _etl_deleted,\n"
            f"  LEAD(CASE WHEN _etl_is_end = 0 THEN {LOCATOR} END) OVER w AS _etl_next_locator\n"
            f"FROM ({events}) AS s\nWINDOW w AS (PARTITION BY {', '.join(self.key.groups('s'))} ORDER BY {order})"
        )
        moved = self.values.differs("_etl_to", "_etl_ended", self.target.table["valid_to"].type)
        incoming = f"{VERDICT} BETWEEN {Verdict.NEW} AND {Verdict.DELETED}"
        superseded = f"COALESCE(_etl_next_locator = {LOCATOR}, FALSE)"
        return (
            f"SELECT * FROM ({ended}) AS s\nWHERE {incoming}\n"
            f"  OR _etl_is_end = 0 AND NOT {superseded} AND ({moved} OR _etl_deleted <> _etl_was_deleted)"
        )
