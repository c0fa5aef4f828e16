"""delete_missing: the writer's live keys that a full snapshot lacks."""

from dataclasses import replace

from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.verdicts import Verdict
from airflow_etl_craft.errors import DataError
from airflow_etl_craft.publishing.scratch import Kept
from airflow_etl_craft.result import Result
from airflow_etl_craft.warehouses.base.writes import LOCATOR, Changes


def with_missing_keys(
    merge: MergeContext, unmet: Kept | None, changes: Changes, result: Result
) -> tuple[Changes, Result]:
    """Also flag the live rows among those whose locators are in `unmet`."""
    if not (unmet and unmet.count):
        return changes, result
    live = merge.target.audit.is_live
    found = f"{unmet.name} AS s\nJOIN {merge.target.view(live)} AS t ON t.{LOCATOR} = s.{LOCATOR}"
    found += f"\nWHERE {merge.is_not_spared('s._etl_digest')}"
    missing = merge.judge.deletable("Find the missing keys", found)
    refuse_too_many(merge, missing.count(Verdict.DELETED), live)
    counted = result.plus(deleted_rows=missing.count(Verdict.DELETED), stale_rows=missing.count(Verdict.STALE))
    return replace(changes, updates=(*changes.updates, merge.judge.flagging(missing))), counted


def refuse_too_many(merge: MergeContext, gone: int, is_live: str) -> None:
    if gone and (most := merge.options.max_missing) < 1:
        # Another session may have removed rows since they were found.
        live = max(gone, merge.target.count("Count the live rows", is_live))
        if gone / live > most:
            raise DataError(
                f"the SELECT lacks {gone:,} of {live:,} live keys ({gone / live:.0%}), more than "
                f"max_missing={most:g} allows. Check the source, or raise max_missing."
            )
