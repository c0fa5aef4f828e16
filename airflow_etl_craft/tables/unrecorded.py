"""Loads that left rows in the table but have no entry: those from before the ledger, or from under another name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from airflow_etl_craft import audit
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.ledger.book import among
from airflow_etl_craft.ledger.entry import Entry, State
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.values import in_utc
from airflow_etl_craft.warehouses.base.writes import all_of


def cannot_tell(what: str) -> DefinitionError:
    return DefinitionError(
        f"later runs have loaded this table, and the ledger does not say {what}: they may be more than 90 days old, or "
        "from before it. Leave this run as it is, or pass allow_stale=True and then clear the later runs in order."
    )


@dataclass(frozen=True)
class Unrecorded:
    """How late they were, by the rows' stamps."""

    run_time: datetime | None = None  # of this DAG's runs; the beginning of time if there are some of unknown date
    effective_at: datetime | None = None

    @classmethod
    def found_by(cls, entry: Entry, dag_id: str) -> Unrecorded:
        return cls(entry.unrecorded_run_time if entry.dag_id == dag_id else None, entry.unrecorded_effective_at)

    @classmethod
    def latest_of(cls, several: Sequence[Unrecorded]) -> Unrecorded:
        return cls(_latest(one.run_time for one in several), _latest(one.effective_at for one in several))

    @classmethod
    def find(cls, target: Target, lost: Sequence[int], *, has_ledger: bool) -> Unrecorded:
        if "task_run_id" not in target.audit or not target.has_rows():
            return cls()
        values, stamps, ledger = target.values, target.audit, target.job.ledger
        where = all_of(target.own, f"{stamps.pipeline_id} <> {values.literal(audit.ADOPTED)}")
        if has_ledger:
            stands = f"state = {ledger.spell(State.LANDED)} AND NOT ({among('load_id', lost)})"
            where += f" AND {target.task_run} NOT IN ({ledger.task_runs(stands)})"
        rows = f"FROM {values.table(target.table.name)} WHERE {where}"
        return cls(_latest_run(target, rows), _latest_effective_at(target, rows) if stamps.has_history else None)


def _latest_run(target: Target, rows: str) -> datetime | None:
    stamps, glance = target.audit, target.db.catalog.glance
    rows += f" AND {stamps.pipeline_id} = {target.values.literal(target.job.run.dag_id)}"
    if "run_date" in stamps:
        [(latest,)] = glance(f"SELECT MAX({stamps.in_utc('run_date')}) {rows}", "Date the earlier loads")
        return latest and in_utc(latest)
    run_ids = glance(f"SELECT DISTINCT {stamps.pipeline_run_id} {rows}", "Date the earlier loads")
    return _latest(_time_in(run_id) for (run_id,) in run_ids)


def was_built_by_a_later_run(job: Job, name: TableName) -> str | None:
    """Return the run whose id a table's rows have, if that shows it to be a later one."""
    table = job.db.catalog.describe(name)
    if not (table and audit.audit_names(table)):
        return None
    stamps = Target.of(job, table).audit
    of_this_dag = f"{stamps.pipeline_id} = {job.run_stamps['pipeline_id']}"
    query = f"SELECT {stamps.pipeline_run_id} FROM {job.db.values.table(name)} WHERE {of_this_dag} LIMIT 1"
    found = job.db.catalog.glance(query, "Date the stage")
    return next((run_id for (run_id,) in found if _time_in(run_id) > job.run.data_time), None)


def _time_in(run_id: str) -> datetime:
    """Read the time in an id that Airflow gave a scheduled or backfilled run. A manual run's is not its data time."""
    kind, _, time = run_id.partition("__")
    try:
        found = datetime.fromisoformat(time)
    except ValueError:
        return audit.BEGINNING_OF_TIME
    return found if kind in ("scheduled", "backfill") and found.tzinfo else audit.BEGINNING_OF_TIME


def _latest_effective_at(target: Target, rows: str) -> datetime | None:
    """A version that starts or ends at the time of some load was given no effective_at."""
    stamps, glance = target.audit, target.db.catalog.glance
    times = ", ".join(map(stamps.in_utc, ("valid_from", "valid_to", "create_date", "update_date")))
    last_few = f"SELECT DISTINCT {times} {rows} ORDER BY 4 DESC LIMIT 10000"
    found = glance(last_few, "Date the earlier versions")
    load_times = {time for row in found for time in row[2:]}
    return _latest(in_utc(time) for row in found for time in row[:2] if time and time not in load_times)


def _latest(times: Iterable[datetime | None]) -> datetime | None:
    return max(filter(None, times), default=None)
