"""SCD2 by a sequence column: one version for each key and value, slotted into history wherever it falls."""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_etl_craft.actions.compare import Comparison
from airflow_etl_craft.actions.keys import Key
from airflow_etl_craft.actions.merge import Merge
from airflow_etl_craft.actions.verdicts import FLAG, HASH, TURN, VERDICT, Judged, Verdict
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.writes import EVERY_ROW, LOCATOR, Changes
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import POINTS_IN_TIME

_WRITTEN = f"s.{VERDICT} >= {Verdict.NEW}"


@dataclass(kw_only=True)
class Scd2FeedMerge(Merge):
    name = ActionName.SCD2_MERGE

    def comparison(self) -> Comparison:
        [sequence] = self.sequence
        if sequence.type.kind not in POINTS_IN_TIME:
            raise DefinitionError(
                f"sequence_column {sequence.name!r} is {sequence.type.sql}, but it becomes valid_from. "
                "Use a date or a timestamp."
            )
        valid_from = self.target.table["valid_from"].type
        starts = self.values.convert(f"s.{self.values.quote(sequence.name)}", sequence.type, valid_from)
        return replace(
            self.plain_comparison(),
            match_on=Key(self.db, list(dict.fromkeys([*self.key.columns, sequence]))),
            stale=None,
            extras={TURN: f"COALESCE(t.valid_from, {starts})"},
        )

    def changes(self, judged: Judged) -> tuple[Changes, Result]:
        timeline = self.rules.judge("Lay out each key's history", self._intervals(self._versions(judged)))
        interval = {"valid_to": "s._etl_to", "active_flag": "CASE WHEN s._etl_to IS NULL THEN 'Y' ELSE 'N' END"}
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
            stale_rows=0,
        )

    def _versions(self, judged: Judged) -> str:
        """Spell the rows to be written together with every stored version of their keys.

        `_etl_limit` is the latest that a version may end: a delete's interval is empty, and a version
        that a delete task closed keeps the gap after it.
        """
        touched, _ = self.db.scratch("List the keys that change", self.key.grouped(judged.relation, _WRITTEN))
        names = [self.values.quote(column.name) for column in self.fit.columns]
        keys = {self.values.quote(column.name) for column in self.key.columns}
        flag = f"s.{FLAG}" if self.delete_when else "'N'"
        off_limits = self.rules.off_limits or "1 = 0"
        return (
            f"SELECT {', '.join(f's.{name}' for name in names)}, s.{HASH}, {flag} AS {FLAG}, s.{LOCATOR},\n"
            f"  s.{VERDICT}, s.{TURN}, CASE WHEN {flag} = 'Y' THEN s.{TURN} END AS _etl_limit, NULL AS _etl_was\n"
            f"FROM {judged.relation} AS s WHERE {_WRITTEN}\nUNION ALL\n"
            f"SELECT {', '.join(f't.{name}' if name in keys else 'NULL' for name in names)}, NULL, NULL, t.{LOCATOR},\n"
            f"  CASE WHEN {off_limits} THEN {Verdict.OFF_LIMITS.sql} ELSE {Verdict.NEIGHBOUR.sql} END,\n"
            "  valid_from, CASE WHEN delete_flag = 'Y' THEN valid_to END, valid_to\n"
            f"FROM {touched} AS s JOIN {self.target.view(self.stored(EVERY_ROW))} AS t ON {self.key.match('t', 's')}"
        )

    def _intervals(self, versions: str) -> str:
        """End each version where the next starts, and keep the rows that need writing."""
        # A correction sorts straight after the stored copy that it replaces.
        order = f"{TURN}, _etl_was IS NULL, _etl_was, {VERDICT} DESC"
        following = (
            f"SELECT s.*, LEAD({TURN}) OVER w AS _etl_next, LEAD({LOCATOR}) OVER w AS _etl_next_locator\n"
            f"FROM ({versions}) AS s\nWINDOW w AS (PARTITION BY {', '.join(self.key.exact('s'))} ORDER BY {order})"
        )
        ends = "CASE WHEN _etl_limit IS NULL OR _etl_next < _etl_limit THEN _etl_next ELSE _etl_limit END"
        moved = self.values.differs(ends, "_etl_was", self.target.table["valid_to"].type)
        incoming = f"{VERDICT} BETWEEN {Verdict.NEW} AND {Verdict.DELETED}"
        superseded = f"COALESCE(_etl_next_locator = {LOCATOR}, FALSE)"
        return (
            f"SELECT s.*, {ends} AS _etl_to\nFROM ({following}) AS s\nWHERE {incoming} OR {moved} AND NOT {superseded}"
        )
