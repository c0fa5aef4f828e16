"""Which earlier batches an append replaces."""

from dataclasses import dataclass, replace
from typing import Literal

from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.ledger.witnesses import task_run_of
from airflow_etl_craft.tables.past import Past

_MOST_INSTANCES = 1024  # Airflow's default limit for a mapped task


@dataclass(frozen=True)
class Batch:
    """One that the DAG added for this run's date."""

    task_run_id: str
    task_id: str | None  # None if nothing tells
    map_index: int
    is_this_writers: bool = True


@dataclass(frozen=True)
class Replaced:
    own: set[str]  # the task runs that this one repeats
    lost: set[str]  # mapped instances that the task no longer has
    spans_writers: bool  # an instance's writer may have changed along with the list that it maps over

    @classmethod
    def find(cls, past: Past, renamed_from: str | Literal[False] | None, *, has_ledger: bool) -> Replaced:
        target, run, pipeline = past.target, past.target.job.run, past.target.job.pipeline
        batches = _recorded(past) if has_ledger else []
        names = [run.task_id, *([renamed_from] if renamed_from else [])]
        batches += _unrecorded(past, {run.id, *(batch.task_run_id for batch in batches)}, names)
        mine = [batch for batch in batches if batch.task_id in names]
        own = {run.id, *(batch.task_run_id for batch in mine if batch.map_index == run.map_index)}
        orphans = [b for b in batches if b not in mine and not (b.task_id and pipeline.has_task(b.task_id))]
        if orphans and renamed_from is None and not target.has_rows(target.written_by(own)):
            _refuse_if_renamed(past, orphans)
        instances = range(-1, 0) if run.map_index < 0 else range(pipeline.instances() or 2**31)
        lost = {batch.task_run_id for batch in mine if batch.map_index not in instances}
        if run.map_index >= 0:
            lost |= {batch.task_run_id for batch in mine if pipeline.writes_elsewhere(batch.map_index)}
        moved = (not batch.is_this_writers for batch in mine if batch.task_run_id in own | lost)
        return cls(own, lost, run.map_index >= 0 and any(moved))


def _recorded(past: Past) -> list[Batch]:
    run, ledger = past.target.job.run, past.target.job.ledger
    this_date = f"(run_id = {ledger.spell(run.run_id)} OR logical_date = {ledger.spell(run.logical_date)})"
    loads = ledger.read(f"dag_id = {ledger.spell(run.dag_id)} AND action = '{ActionName.APPEND_TABLE}' AND {this_date}")
    return [Batch(load.task_run_id, load.task_id, load.map_index, past.is_own(load)) for load in loads]


def _unrecorded(past: Past, known: set[str], names: list[str]) -> list[Batch]:
    """Find this run's batches from before the ledger by their stamps."""
    target, run, stamps = past.target, past.target.job.run, past.target.audit
    since = (load.loaded_at for load in past.rivals if load.unrecorded_run_time)
    if not (past.found.run_time or any(run.data_time <= time for time in since)):
        return []
    of_this_run = " AND ".join(
        f"{stamps.spell(n)} = {target.job.run_stamps[n]}" for n in ("pipeline_id", "pipeline_run_id")
    )
    query = f"SELECT DISTINCT {task_run_of(target.values, target.table)} FROM {target.values.table(target.table.name)}"
    found = {
        one for (one,) in target.db.catalog.glance(f"{query} WHERE {target.own} AND {of_this_run}", "Look for batches")
    }
    if not (unknown := found - known):
        return []
    tasks = {*names, *target.job.pipeline.task_ids()}
    runs = (replace(run, task_id=task_id, map_index=index) for task_id in tasks for index in range(-1, _MOST_INSTANCES))
    named = {one.id: Batch(one.id, one.task_id, one.map_index) for one in runs}
    return [named.get(one, Batch(one, None, -1)) for one in sorted(unknown)]


def _refuse_if_renamed(past: Past, orphans: list[Batch]) -> None:
    for task_id in dict.fromkeys(batch.task_id for batch in orphans):
        if past.target.has_rows(past.target.written_by([b.task_run_id for b in orphans if b.task_id == task_id])):
            task = f"task {task_id!r}" if task_id else "a task"
            raise DefinitionError(
                f"this run's batch was added by {task}, which the DAG no longer has. If this is that task, pass "
                f"renamed_from={task_id or '<its task id>'!r} to replace the batch. "
                "If it is a new one, pass renamed_from=False."
            )
