"""Where a load works, and for whom."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_etl_craft.audit import TaskRun
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.tables.ownership import Ownership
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

    @property
    def run_stamps(self) -> dict[str, str]:
        """Spell the audit columns that every table has."""
        texts = {
            "pipeline_run_id": self.run.run_id,
            "pipeline_id": self.run.dag_id,
            "task_run_id": self.run.id + self.owner.mark,
        }
        return {name: self.db.values.literal(text) for name, text in texts.items()}
