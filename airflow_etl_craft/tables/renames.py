"""A default writer id holds the task's name, so renaming the task would strand its rows and load them again."""

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.tables.target import Target


def refuse_if_renamed(target: Target) -> None:
    """Refuse a default writer id that is new to the table, beside that of a task which the DAG has lost."""
    job, values = target.job, target.values
    if not (job.owner.default_id and job.owner.column) or target.has_rows():
        return
    writer = values.column(target.table[job.owner.column])
    of_this_dag = f"{target.audit.pipeline_id} = {job.run_stamps['pipeline_id']}"
    query = (
        f"SELECT DISTINCT {writer} FROM {values.table(target.table.name)} WHERE {of_this_dag} AND {writer} IS NOT NULL"
    )
    for (old,) in sorted(job.db.catalog.glance(query, "List the table's writers")):
        task_id = old.removeprefix(f"{job.run.dag_id}.")
        if task_id != old and not job.pipeline.has_task(task_id) and old not in job.pipeline.writer_ids():
            raise DefinitionError(
                f"the table has rows of task {task_id!r}, which the DAG no longer has, and none of this one. "
                f"If this is that task, give it those rows with shared={{'writer_id': {old!r}}}. "
                f"If it is a new one, say so with shared={{'writer_id': {job.owner.default_id!r}}}."
            )
