"""With announce="changes", the ledger remembers a change until Airflow has announced it."""

from airflow_etl_craft.tables.job import Job


def is_owed(job: Job) -> bool:
    with job.ledger.visit():
        return job.ledger.count(_owing(job)) > 0


def settle(job: Job) -> None:
    """Call it once Airflow has recorded the task's success, and with it the event."""
    with job.ledger.visit():
        job.ledger.update("Note the announcement", {"owes_event": "0"}, f"{job.ledger.of_the_table} AND {_owing(job)}")


def _owing(job: Job) -> str:
    return f"lane = '{job.owner.claim.lane}' AND task_run_id = '{job.run.id}' AND owes_event = 1"
