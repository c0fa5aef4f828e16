"""Overwrite: replace the writer's rows, and keep the table."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.loading import Query, plan_to_replace
from airflow_etl_craft.actions.options import OverwriteOptions
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW


@dataclass(frozen=True)
class Overwrite(Action):
    name = ActionName.OVERWRITE_TABLE
    query: Query
    options: OverwriteOptions

    def plan(self, publisher: Publisher) -> Plan:
        options, target = self.options, Target.open(self.job, self.name)
        fit = self.query.fitted(publisher, target, evolve=options.schema_evolution, complete=True)
        return publisher.guarding(
            target.table,
            target.own,
            lambda: plan_to_replace(publisher, fit, EVERY_ROW, options.checks, allow_empty=options.allow_empty),
        )
