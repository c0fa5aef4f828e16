"""Whether an older run's create or overwrite would roll the table back."""

from airflow_etl_craft.errors import DefinitionError, listed
from airflow_etl_craft.ledger.entry import Entry
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.pipeline import Downstream
from airflow_etl_craft.tables.unrecorded import cannot_tell


def gives_way(past: Past, recipe: str, allow_stale: bool | None) -> bool:
    """Tell whether the load must leave the table alone. With the newest load's recipe it reads live data, and runs."""
    newest, job = _newest(past), past.target.job
    if allow_stale or not (newest or past.precedes_unrecorded_loads):
        return False
    if allow_stale is False:
        return True
    if newest and newest.details.recipe == recipe:
        return False
    reading = _readers(job)
    if _is_a_stage(job, reading):
        return False
    if not newest:
        raise cannot_tell("what SELECT they ran")
    if readers := sorted({task_id for task_id, reads in reading if reads is None}):
        raise DefinitionError(
            f"the later run {newest.run_id!r} has loaded this table from another SELECT or other parameters, and "
            f"{listed(readers[:5])} downstream may need this run's rows. Pass allow_stale=True to write them, as for a "
            "staging table, or allow_stale=False to leave the table alone."
        )
    return True


def _readers(job: Job) -> list[tuple[str, bool | None]]:
    return [(task.task_id, _reads_the_table(job, task)) for task in job.pipeline.tasks_downstream()]


def _is_a_stage(job: Job, readers: list[tuple[str, bool | None]]) -> bool:
    return job.pipeline.drops_the_table() or any(reads for _, reads in readers)


def _reads_the_table(job: Job, task: Downstream) -> bool | None:
    """A SELECT may come out of a function, or reach the table through a view. Then the task's last load tells."""
    if task.names_this_table or not task.loads:
        return task.names_this_table
    ledger, spell = job.ledger_of(task.loads), job.ledger.spell
    of_the_task = f"dag_id = {spell(job.run.dag_id)} AND task_id = {spell(task.task_id)}"
    loads = [] if ledger.missing_tables() else ledger.read(of_the_task, last_of_each="task_id")
    return str(job.table) in loads[0].details.stages if loads else task.names_this_table


def loads_that_outlast(past: Past, recipe: str, allow_stale: bool | None) -> list[Entry]:
    """List the later loads that keep their effect on the rows of a load that runs: hard deletes, and other wheres."""
    newest, job = _newest(past), past.target.job
    if allow_stale or (newest and newest.details.recipe != recipe):
        return []
    later = past.later[past.later.index(newest) + 1 :] if newest else past.later
    erasing = [load for load in later if load.details.erases]
    if erasing and newest and _is_a_stage(job, _readers(job)):  # which is this run's own again
        erasing = []
    return [load for load in later if load in erasing or (load.is_a_build and not past.is_own(load))]


def reloaders_of_later_rows(past: Past) -> list[Entry]:
    """List the older builds whose rows stand for a later run's, having its recipe. A stage has none."""
    newest, job = _newest(past), past.target.job
    if not (newest and newest.is_a_build):
        return []
    same = [load for load in past.rivals if load.is_a_build and load.details.recipe == newest.details.recipe]
    older = [load for load in same if load not in past.later]
    return [] if older and _is_a_stage(job, _readers(job)) else older


def _newest(past: Past) -> Entry | None:
    return next((load for load in reversed(past.later) if past.is_own(load) and not load.is_a_delete), None)
