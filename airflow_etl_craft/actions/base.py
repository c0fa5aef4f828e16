"""An action reads, checks and returns a plan. It writes nothing itself: a publisher lands the plan."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.ledger import format
from airflow_etl_craft.publishing import Publisher, publisher_for
from airflow_etl_craft.publishing.plan import Claim, Plan
from airflow_etl_craft.publishing.publisher import LedgerUse
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.job import Job


@dataclass(frozen=True)
class Action(ABC):
    name: ClassVar[str]
    ledger_use: ClassVar[LedgerUse] = LedgerUse.WRITES

    job: Job

    @property
    def claim(self) -> Claim:
        return self.job.owner.claim

    @abstractmethod
    def plan(self, publisher: Publisher) -> Plan:
        """Decide what to write. It is called again, from the start, whenever an attempt loses a race."""

    def execute(self) -> Result:
        job = self.job
        if job.table.name.lower() in (format.LOADS, format.KEYS):
            raise DefinitionError("that is the ledger, which only loads of other tables write. Choose another name.")
        publisher = publisher_for(job.db)(job.ledger, job.run, self.claim, count_target=job.count_target)
        result = publisher.publish(lambda: self.plan(publisher), self.ledger_use)
        return replace(result, action=str(self.name), table=str(job.table))
