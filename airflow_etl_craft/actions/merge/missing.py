"""delete_missing: the writer's live keys that a full snapshot lacks."""

from __future__ import annotations

from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.verdicts import Judged, Verdict
from airflow_etl_craft.errors import DataError
from airflow_etl_craft.warehouses.base.writes import LOCATOR


def judge_missing_keys(merge: MergeContext, matched: str) -> Judged:
    """Judge the live rows whose locators the query `matched` does not return. Refuse to delete too many."""
    target, most = merge.target, merge.options.max_missing
    unseen = (
        f"{target.view(target.audit.is_live)} AS t\n"
        f"LEFT JOIN {target.db.tuning.computed_once(matched)} AS s ON s.{LOCATOR} = t.{LOCATOR}\n"
        f"WHERE s.{LOCATOR} IS NULL"
    )
    missing = merge.judge.deletable("Find the missing keys", unseen)
    if gone := missing.count(Verdict.DELETED):
        # Another session may have removed rows since they were found.
        live = max(gone, target.count("Count the live rows", target.audit.is_live))
        if gone / live > most:
            raise DataError(
                f"the SELECT lacks {gone:,} of {live:,} live keys ({gone / live:.0%}), more than "
                f"max_missing={most:g} allows. Check the source, or raise max_missing."
            )
    return missing
