"""SCD2: close the active version of a changed key, and insert its successor."""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_etl_craft.actions.compare import Comparison
from airflow_etl_craft.actions.merge import Merge
from airflow_etl_craft.actions.verdicts import HASH, TURN, VERDICT, Judged, Verdict, among
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.writes import LOCATOR, Changes
from airflow_etl_craft.result import Result


@dataclass(kw_only=True)
class Scd2Merge(Merge):
    name = ActionName.SCD2_MERGE

    def comparison(self) -> Comparison:
        return replace(self.plain_comparison(), candidates=self.target.live, extras={TURN: self.rules.turn})

    def opening_stamps(self) -> dict[str, str]:
        return {"active_flag": "'Y'", "valid_from": self.rules.time}

    def changes(self, judged: Judged) -> tuple[Changes, Result]:
        judged = self._mind_closed_history(judged)
        if judged.count(Verdict.CHANGED):
            self.target.refuse_one_row_per_key(self.key.columns)
        successor = self.written_values(new=True, active_flag="'Y'", valid_from=f"s.{TURN}")
        closed = judged.rows("Close changed versions", self.rules.closing(), Verdict.CHANGED)
        opened = judged.rows("Insert new versions", successor, Verdict.NEW, Verdict.CHANGED)
        result = Result(inserted_rows=opened.count, updated_rows=closed.count, stale_rows=judged.count(Verdict.STALE))
        return Changes(updates=(closed,), inserts=(opened,)), result

    def _mind_closed_history(self, judged: Judged) -> Judged:
        """A key with no active version may have been deleted by a later run, or after this load's time."""
        ends_later = f"valid_to > {self.rules.time}"
        stale = self.rules.stale or "1 = 0"
        in_the_way = f"active_flag = 'N' AND ({ends_later} OR {stale})"
        if not judged.count(Verdict.NEW):
            return judged
        keys = ", ".join(self.key.names("s"))
        returning = (
            f"(SELECT {keys}, valid_to, CASE WHEN {stale} THEN 1 ELSE 0 END AS _etl_stale\n"
            f"FROM {judged.relation} AS s\nJOIN {self.target.view(in_the_way)} AS t ON {self.key.match('t', 's')}\n"
            f"WHERE {among(Verdict.NEW)})"
        )
        summary = ["MAX(valid_to) AS _etl_ended", "MAX(_etl_stale) AS _etl_stale"]
        history, count = self.db.scratch("Look up returning keys", self.key.grouped(returning, also=summary))
        if not count:
            return judged
        kept = ", ".join(
            f"s.{name}" for name in (*(self.values.quote(c.name) for c in self.fit.columns), LOCATOR, HASH)
        )
        return self.rules.judge(
            "Place returning keys",
            f"SELECT {kept},\n  {self.values.later(f's.{TURN}', 'h._etl_ended')} AS {TURN},\n"
            f"  CASE WHEN h._etl_stale = 1 THEN {Verdict.STALE.sql} ELSE s.{VERDICT} END AS {VERDICT}\n"
            f"FROM {judged.relation} AS s\n"
            f"LEFT JOIN {self.db.fence(f'SELECT * FROM {history}')} AS h ON {self.key.match('h', 's')}",
        )
