"""What every action does around its own work: lock, try, start again after a lost race, count."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from airflow_etl_craft.audit import TaskRun
from airflow_etl_craft.dialects.base import Dialect
from airflow_etl_craft.dialects.writes import Claim
from airflow_etl_craft.errors import ConflictError
from airflow_etl_craft.ownership import Ownership
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import TableName

MOST_ATTEMPTS = 20


@dataclass(frozen=True)
class Job:
    """Where an action works, and for whom."""

    db: Dialect
    conn_id: str
    table: TableName
    run: TaskRun
    owner: Ownership
    database: str | None = None
    count_target: bool = True


@dataclass
class Action(ABC):
    name: ClassVar[str]

    job: Job
    # How many rows a dry run would have added to the table, less those it would have removed.
    growth: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self.db = self.job.db
        self.values = self.db.values
        self.log = self.db.session.log
        self.dry_run = self.db.session.control.dry_run

    @abstractmethod
    def apply(self) -> Result:
        """Do the work. It runs under the lock, and its writes land together or not at all."""

    @property
    def claim(self) -> Claim:
        return self.job.owner.claim

    def start_again(self) -> None:
        """Forget what a failed attempt left behind."""
        return

    def execute(self) -> Result:
        try:
            self.db.recover(self.job.table, self.job.run.id)
            return self._attempt_until_one_lands()
        finally:
            self.db.finish()

    def _attempt_until_one_lands(self) -> Result:
        for attempt in range(1, MOST_ATTEMPTS + 1):
            try:
                return self._attempt()
            except ConflictError as conflict:
                self.log.info("Attempt %d wrote nothing: %s", attempt, conflict)
                last = conflict
            self.db.session.control.back_off(attempt + 1, longest=10)
            self.start_again()
        raise ConflictError(
            f"lost to other writers {MOST_ATTEMPTS} times. Retry later, or run fewer at once. Last: {last}"
        ) from last

    def _attempt(self) -> Result:
        run = self.job.run
        with self.db.attempt(self.job.table, self.claim):
            self.db.introduce(f"{run.dag_id}.{run.task_id} {run.run_id}")
            result = self.apply()
            if not self.job.count_target:
                result.target_rows = None
            elif result.target_rows is None:
                counted = self.db.count("Count the table", self.job.table)
                result.target_rows = counted + (self.growth if self.dry_run else 0)
        result.action, result.table, result.dry_run = str(self.name), str(self.job.table), self.dry_run
        return result
