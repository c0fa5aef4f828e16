"""A watermark on a managed table's stamps, which tell when a load started and not when it committed.

So each load notes how many loads those tables had, and the latest one's time. If the next load counts more up to that
time, one has committed since with an earlier stamp.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from airflow_etl_craft import audit
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.ledger.book import IS_SETTLED, Ledger
from airflow_etl_craft.ledger.entry import Details
from airflow_etl_craft.schema import Column
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.origins import stamped_by
from airflow_etl_craft.warehouses.base.values import in_utc

_REPLACED_ROWS = f"deleted_rows > 0 AND action IN ('{ActionName.APPEND_TABLE}', '{ActionName.OVERWRITE_TABLE}')"


@dataclass(frozen=True)
class Since:
    """What the tables' loads have done since an earlier load looked."""

    first: datetime | None  # the earliest stamp that they have written
    restamped: bool  # whether they have replaced rows, which then look new
    mark_is_a_stamp: bool  # if so, all the rows that have it were committed together


@dataclass(frozen=True)
class Upstream:
    ledgers: Sequence[Ledger] = ()
    are_merged: bool = False  # whether rows there change in place
    loads: int = 0
    latest: datetime | None = None

    @classmethod
    def look_at(cls, job: Job, select: Select, watermark: Column) -> Upstream:
        """Call it before the SELECT runs."""
        tables = stamped_by(job, select, watermark)
        ledgers = [ledger for table in tables if not (ledger := job.ledger_of(table.name)).missing_tables()]
        settled_at = f"CASE WHEN {IS_SETTLED} THEN loaded_at END"
        found = [ledger.summary(f"COUNT({settled_at})", ledger.in_utc(f"MAX({settled_at})")) for ledger in ledgers]
        latest = max((in_utc(time) for _, time in found if time), default=None)
        are_merged = any("run_date" in audit.audit_names(table) for table in tables)
        return cls(ledgers, are_merged, sum(count for count, _ in found), latest)

    def since(self, looked: Details, mark: datetime) -> Since | None:
        """Return None if a load has committed with a stamp from before that look, or may have."""
        until = datetime.fromisoformat(looked.last_source_load) if looked.last_source_load else audit.BEGINNING_OF_TIME
        found = []
        for ledger in self.ledgers:
            is_old = f"loaded_at <= {ledger.spell(until)}"
            counted = (
                f"{is_old} AND {IS_SETTLED}",
                is_old,
                f"NOT ({is_old}) AND {_REPLACED_ROWS}",
                f"loaded_at = {ledger.spell(mark)}",
            )
            first = ledger.in_utc(f"MIN(CASE WHEN NOT ({is_old}) THEN loaded_at END)")
            found.append(ledger.summary(first, *(f"COUNT(CASE WHEN {condition} THEN 1 END)" for condition in counted)))
        firsts, *counts = zip(*found, strict=True)
        settled, begun, replacing, at_the_mark = map(sum, counts)
        if not settled == begun == looked.source_loads:
            return None
        return Since(min(map(in_utc, filter(None, firsts)), default=None), replacing > 0, at_the_mark > 0)
