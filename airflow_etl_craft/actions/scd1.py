"""SCD1: update changed rows in place, and insert new keys."""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_etl_craft.actions.compare import Comparison
from airflow_etl_craft.actions.keys import Key
from airflow_etl_craft.actions.merge import Merge
from airflow_etl_craft.actions.verdicts import Judged, Verdict
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.writes import Changes
from airflow_etl_craft.result import Result


@dataclass(kw_only=True)
class Scd1Merge(Merge):
    name = ActionName.SCD1_MERGE

    def comparison(self) -> Comparison:
        if not self.sequence:
            return self.plain_comparison()
        sequence = Key(self.db, self.sequence)
        return replace(self.plain_comparison(), stale=f"{sequence.exact('t')[0]} > {sequence.exact('s')[0]}")

    def changes(self, judged: Judged) -> tuple[Changes, Result]:
        updates = judged.rows("Update changed rows", self.written_values(new=False), Verdict.CHANGED, Verdict.DELETED)
        inserts = judged.rows("Insert new keys", self.written_values(new=True), Verdict.NEW, Verdict.NEW_BUT_DELETED)
        return Changes(updates=(updates,), inserts=(inserts,)), Result(
            inserted_rows=judged.count(Verdict.NEW),
            updated_rows=judged.count(Verdict.CHANGED),
            deleted_rows=judged.count(Verdict.DELETED, Verdict.NEW_BUT_DELETED),
            stale_rows=judged.count(Verdict.STALE),
        )
