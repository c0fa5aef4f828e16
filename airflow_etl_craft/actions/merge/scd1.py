"""SCD1: update changed rows in place, and insert new keys."""

from __future__ import annotations

from dataclasses import replace

from airflow_etl_craft.actions.merge.base import Merge
from airflow_etl_craft.actions.merge.compare import Comparison
from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.merge.feed import DELETED_BY_TASK
from airflow_etl_craft.actions.verdicts import Judged, Verdict
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import POINTS_IN_TIME, Column
from airflow_etl_craft.warehouses.base.writes import NO_ROW, Changes


class Scd1Merge(Merge):
    name = ActionName.SCD1_MERGE

    def comparison(self, merge: MergeContext) -> Comparison:
        if not (feed := merge.feed):
            return Comparison.by_key(merge)
        stays_deleted = f"t.{DELETED_BY_TASK} AND NOT ({feed.is_newer} AND {_follows_the_delete(merge, feed.sequence)})"
        return replace(
            Comparison.by_key(merge),
            stale=f"({feed.stored_row_wins} OR {stays_deleted})",
            source_columns=feed.ranking_columns,
            stored_columns=feed.ranking_columns | {DELETED_BY_TASK: feed.flagged_by_task},
        )

    def changes(self, merge: MergeContext, judged: Judged) -> tuple[Changes, Result]:
        updates = judged.rows("Update changed rows", merge.written_values(new=False), Verdict.CHANGED, Verdict.DELETED)
        inserts = judged.rows("Insert new keys", merge.written_values(new=True), Verdict.NEW, Verdict.NEW_BUT_DELETED)
        return Changes(updates=(updates,), inserts=(inserts,)), Result(
            inserted_rows=judged.count(Verdict.NEW),
            updated_rows=judged.count(Verdict.CHANGED),
            deleted_rows=judged.count(Verdict.DELETED, Verdict.NEW_BUT_DELETED),
            stale_rows=judged.count(Verdict.STALE),
        )


def _follows_the_delete(merge: MergeContext, sequence: Column) -> str:
    """Spell the condition that a source row is later than the run that deleted its key."""
    if sequence.type.kind not in POINTS_IN_TIME:
        return f"NOT COALESCE({merge.judge.is_newer or NO_ROW}, FALSE)"
    stored = merge.target.audit.of("t")
    dated = merge.values.convert(merge.values.column(sequence, "s"), sequence.type, stored.column("run_date").type)
    return f"{dated} > {stored.run_date}"
