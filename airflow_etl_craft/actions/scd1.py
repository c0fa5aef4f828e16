"""SCD1: update changed rows in place, and insert new keys."""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_etl_craft.actions.compare import Comparison
from airflow_etl_craft.actions.feed import DELETED_BY_TASK
from airflow_etl_craft.actions.merge import Merge
from airflow_etl_craft.actions.verdicts import Judged, Verdict
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.writes import Changes
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import POINTS_IN_TIME, Column


@dataclass(kw_only=True)
class Scd1Merge(Merge):
    name = ActionName.SCD1_MERGE

    def comparison(self) -> Comparison:
        if not (feed := self.feed):
            return self.plain_comparison()
        stays_deleted = f"t.{DELETED_BY_TASK} AND NOT ({feed.is_newer} AND {self._follows_the_delete(feed.sequence)})"
        return replace(
            self.plain_comparison(),
            stale=f"({feed.stored_row_wins} OR {stays_deleted})",
            source_columns=feed.ranking_columns,
            stored_columns=feed.ranking_columns | {DELETED_BY_TASK: feed.flagged_by_task},
        )

    def _follows_the_delete(self, sequence: Column) -> str:
        """Spell the condition that a source row is later than the run that deleted its key."""
        if sequence.type.kind not in POINTS_IN_TIME:
            return f"NOT COALESCE({self.rules.stale or '1 = 0'}, FALSE)"
        run_date = self.target.table["run_date"].type
        return f"{self.values.convert(f's.{self.values.quote(sequence.name)}', sequence.type, run_date)} > t.run_date"

    def changes(self, judged: Judged) -> tuple[Changes, Result]:
        updates = judged.rows("Update changed rows", self.written_values(new=False), Verdict.CHANGED, Verdict.DELETED)
        inserts = judged.rows("Insert new keys", self.written_values(new=True), Verdict.NEW, Verdict.NEW_BUT_DELETED)
        return Changes(updates=(updates,), inserts=(inserts,)), Result(
            inserted_rows=judged.count(Verdict.NEW),
            updated_rows=judged.count(Verdict.CHANGED),
            deleted_rows=judged.count(Verdict.DELETED, Verdict.NEW_BUT_DELETED),
            stale_rows=judged.count(Verdict.STALE),
        )
