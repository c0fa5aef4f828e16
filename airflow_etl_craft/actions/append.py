"""Append: add the rows as this task run's batch, in the place of any batch that it added before."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.loading import Query, plan_to_replace
from airflow_etl_craft.actions.options import AppendOptions
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import rows_of
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, all_of


@dataclass(frozen=True)
class Append(Action):
    name = ActionName.APPEND_TABLE
    query: Query
    options: AppendOptions

    def plan(self, publisher: Publisher) -> Plan:
        target = Target.open(self.job, self.name)
        fit = self.query.fitted(publisher, target, evolve=self.options.schema_evolution, complete=False)
        replaced = EVERY_ROW if self.options.full_refresh else self._own_batch(target)
        return publisher.guarding(
            target.table, all_of(target.own, replaced), lambda: self._plan(publisher, fit, replaced)
        )

    def _own_batch(self, target: Target) -> str:
        # Twelve digits of an ownership mark may follow the id.
        return f"{target.audit.task_run_id} BETWEEN '{self.job.run.id}' AND '{self.job.run.id}999999999999'"

    def _plan(self, publisher: Publisher, fit: Fit, replaced: str) -> Plan:
        if self.options.full_refresh:
            fit = self.query.fit_for_a_refresh(fit)
        elif fit.target.has_rows(replaced):
            fit = fit.staged()
            if self.query.reads_target(fit):
                return self._keep(fit, replaced)
        return plan_to_replace(publisher, fit, replaced, self.options.checks, allow_empty=True)

    def _keep(self, fit: Fit, batch: str) -> Plan:
        """A SELECT that skips what the table holds would skip this batch, so its rows cannot replace it."""
        kept = fit.target.count("Count the earlier batch", batch)
        self.job.db.session.log.warning(
            "This task run has already added %s, and its SELECT reads the table. They stay, and nothing is added. "
            "To load them again, first delete the rows WHERE %s",
            rows_of(kept),
            batch,
        )
        return Plan.reporting(Result(source_rows=fit.source.count, unchanged_rows=kept))
