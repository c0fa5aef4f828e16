"""SCD2: close the active version of a changed key, and insert its successor."""

from dataclasses import replace

from airflow_etl_craft.actions.merge.base import Merge
from airflow_etl_craft.actions.merge.compare import Comparison
from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.merge.scd2_slot import slot_in
from airflow_etl_craft.actions.verdicts import CHANGED_AT, HASH, VERDICT, Judged, Verdict, among
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan
from airflow_etl_craft.result import Result
from airflow_etl_craft.warehouses.base.writes import LOCATOR, NO_ROW, Changes


class Scd2Merge(Merge):
    name = ActionName.SCD2_MERGE

    def comparison(self, merge: MergeContext) -> Comparison:
        active = merge.target.audit.is_live
        return replace(Comparison.by_key(merge), candidates=active, carried={CHANGED_AT: merge.judge.changed_at})

    def compare(self, publisher: Publisher, merge: MergeContext) -> Plan:
        return slot_in(merge, dates) if (dates := merge.slot) else super().compare(publisher, merge)

    def opening_stamps(self, merge: MergeContext) -> dict[str, str]:
        return {"active_flag": "'Y'", "valid_from": merge.judge.time} | (
            {"origin": merge.origin} if merge.origin else {}
        )

    def changes(self, merge: MergeContext, judged: Judged) -> tuple[Changes, Result]:
        is_first = among(Verdict.NEW)
        if judged.count(Verdict.NEW) and (placed := _place_returning_keys(merge, judged)):
            judged, is_first = placed, f"{is_first} AND s._etl_ended IS NULL"
        if judged.count(Verdict.CHANGED):
            merge.target.refuse_one_row_per_key(merge.key.columns)
        origin = merge.origin and f"CASE WHEN {is_first} THEN {merge.origin} END"
        successor = merge.written_values(new=True, origin=origin, active_flag="'Y'", valid_from=f"s.{CHANGED_AT}")
        closed = judged.rows("Close changed versions", merge.judge.closing(), Verdict.CHANGED)
        opened = judged.rows("Insert new versions", successor, Verdict.NEW, Verdict.CHANGED)
        result = Result(inserted_rows=opened.count, updated_rows=closed.count, stale_rows=judged.count(Verdict.STALE))
        return Changes(updates=(closed,), inserts=(opened,)), result


def _place_returning_keys(merge: MergeContext, judged: Judged) -> Judged | None:
    """A key with no active version may have been deleted by a later run, or after this load's time.

    In the first case its row is stale. In the second, its new version starts when the last one ended.
    """
    key, judge, stored = merge.key, merge.judge, merge.target.audit.of("t")
    is_newer = judge.is_newer or NO_ROW
    in_the_way = f"{stored.active_flag} = 'N'"
    if not merge.origin or merge.options.full_refresh:  # otherwise any version shows that the new one is not the first
        in_the_way += f" AND ({stored.valid_to} > {judge.time} OR {is_newer})"
    returning = (
        f"(SELECT {', '.join(key.names('s'))}, {stored.valid_to} AS _etl_ended,\n"
        f"  CASE WHEN {is_newer} THEN 1 ELSE 0 END AS _etl_stale\n"
        f"FROM {judged.relation} AS s\nJOIN {merge.fit.stored_rows(in_the_way)} AS t ON {key.match('t', 's')}\n"
        f"WHERE {among(Verdict.NEW)})"
    )
    summary = ["MAX(_etl_ended) AS _etl_ended", "MAX(_etl_stale) AS _etl_stale"]
    history = judge.scratch.keep("Look up returning keys", key.grouped(returning, also=summary))
    if not history.count:
        return None
    each_key = merge.target.db.tuning.computed_once(f"SELECT * FROM {history.name}")
    return judge.keep(
        "Place returning keys",
        f"SELECT {merge.values.columns(merge.fit.columns, 's')}, s.{LOCATOR}, s.{HASH}, h._etl_ended,\n"
        f"  {merge.values.later(f's.{CHANGED_AT}', 'h._etl_ended')} AS {CHANGED_AT},\n"
        f"  CASE WHEN h._etl_stale = 1 THEN {Verdict.STALE.sql} ELSE s.{VERDICT} END AS {VERDICT}\n"
        f"FROM {judged.relation} AS s\nLEFT JOIN {each_key} AS h ON {key.match('h', 's')}",
    )
