"""SCD1: update changed rows in place, and insert new keys."""

from dataclasses import replace

from airflow_etl_craft.actions.merge.base import Merge
from airflow_etl_craft.actions.merge.compare import Comparison
from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.merge.feed import DELETED_BY_TASK
from airflow_etl_craft.actions.merge.late import DELETED_AT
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
        stamps = _stamps_of_a_later_delete(merge) if merge.judge.is_late else {}
        updated, inserted = (merge.written_values(new=new, **stamps) for new in (False, True))
        updates = judged.rows("Update changed rows", updated, Verdict.CHANGED, Verdict.DELETED)
        inserts = judged.rows("Insert new keys", inserted, Verdict.NEW, Verdict.NEW_BUT_DELETED)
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
    return merge.follows_deletion(merge.target.audit.of("t").run_date)


def _stamps_of_a_later_delete(merge: MergeContext) -> dict[str, str]:
    """Spell the flag and the date that a later run's delete would have left on a late row."""
    plain = merge.written_values(new=False)
    flag, run_date = (plain[merge.target.table.stamp_name(name)] for name in ("delete_flag", "run_date"))
    return {
        "delete_flag": f"CASE WHEN s.{DELETED_AT} IS NULL THEN {flag} ELSE 'Y' END",
        "run_date": f"COALESCE(s.{DELETED_AT}, {run_date})",
    }
