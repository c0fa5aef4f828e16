"""Where a load works, and for whom."""

import shlex
from dataclasses import dataclass, field
from functools import cached_property

from airflow_etl_craft.audit import TaskRun
from airflow_etl_craft.ledger.book import Ledger
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.tables.ownership import Ownership
from airflow_etl_craft.tables.pipeline import Pipeline
from airflow_etl_craft.warehouses.base import Warehouse


@dataclass(frozen=True)
class Job:
    db: Warehouse
    conn_id: str
    table: TableName
    run: TaskRun
    owner: Ownership
    database: str | None = None
    count_target: bool = True
    announces_changes: bool = False  # whether an asset event depends on its changing rows
    pipeline: Pipeline = field(default_factory=Pipeline)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.db, self.table, self.adopt_command())

    def ledger_of(self, table: TableName) -> Ledger:
        return Ledger(self.db, table)

    def adopt_command(self, *options: str) -> str:
        command = ["airflow", "etl-craft", "adopt", "--conn-id", self.conn_id, "--table", str(self.table), *options]
        return shlex.join([*command, *(["--database", self.database] if self.database else [])])

    @property
    def run_stamps(self) -> dict[str, str]:
        """Spell the audit columns that every table has."""
        texts = {
            "pipeline_run_id": self.run.run_id,
            "pipeline_id": self.run.dag_id,
            "task_run_id": self.run.id + self.owner.mark,
        }
        return {name: self.db.values.literal(text) for name, text in texts.items()}
