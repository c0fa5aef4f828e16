"""Drop: remove the table that this run created."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.target import run_stamps
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Table


@dataclass(kw_only=True)
class Drop(Action):
    name = ActionName.DROP_TABLE

    def apply(self) -> Result:
        table = self.db.describe(self.job.table)
        if table is None:
            self.log.info("The table is gone already")
            return Result(target_rows=0)
        if self._belongs_to_another_run(table):
            self.log.warning("Another run has re-created %s since this run did, so it stays", table.name)
            return Result()
        if views := [dependent.label for dependent in self.db.dependents(table) if dependent.is_view]:
            raise DefinitionError(f"dropping the table would break {', '.join(views)}. Drop that first.")
        dropped = self.db.count("Count the rows", table.name) if self.job.count_target else None
        self.db.drop_table(table)
        return Result(target_rows=0, deleted_rows=dropped)

    def _belongs_to_another_run(self, table: Table) -> bool:
        stamps = run_stamps(self.job)
        run = ("pipeline_id", "pipeline_run_id")
        if not all(table.get(name) for name in run):
            return True
        others = " OR ".join(self.values.differs(name, stamps[name], table[name].type) for name in run)
        return self.db.any_row(table.name, others)
