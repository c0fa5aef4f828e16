"""Drop: remove the table that this run created, unless another run has re-created it or a view reads it."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import DropTable, Plan
from airflow_etl_craft.publishing.publisher import LedgerUse
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.target import Target


@dataclass(frozen=True)
class Drop(Action):
    name = ActionName.DROP_TABLE
    ledger_use = LedgerUse.READS

    def plan(self, publisher: Publisher) -> Plan:
        catalog, log = self.job.db.catalog, self.job.db.session.log
        table = catalog.describe(self.job.table)
        if table is None:
            log.info("The table is gone already")
            return Plan.reporting(Result(target_rows=0))
        if self._belongs_to_another_run(Target.of(self.job, table)):
            log.warning("Another run has re-created %s since this run did, so it stays", table.name)
            return Plan.reporting(Result())
        if views := [dependent.label for dependent in catalog.dependents(table) if dependent.is_view]:
            raise DefinitionError(f"dropping the table would break {', '.join(views)}. Drop that first.")
        dropped = catalog.count("Count the rows", table.name) if self.job.count_target else None
        return Plan.reporting(Result(deleted_rows=dropped), DropTable(table))

    def _belongs_to_another_run(self, target: Target) -> bool:
        if "pipeline_id" not in target.audit:
            return True
        others = (
            target.values.differs(target.audit.spell(name), self.job.run_stamps[name], target.audit.column(name).type)
            for name in ("pipeline_id", "pipeline_run_id")
        )
        return target.has_rows(" OR ".join(others))
