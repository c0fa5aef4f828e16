"""Overwrite: replace the writer's rows, and keep the table."""

from dataclasses import dataclass
from functools import partial

from airflow_etl_craft.actions.load import Load
from airflow_etl_craft.actions.loading import plan_to_give_way, plan_to_replace
from airflow_etl_craft.actions.options import OverwriteOptions
from airflow_etl_craft.actions.order.rebuilding import gives_way, loads_that_outlast
from airflow_etl_craft.actions.query import Query
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW


@dataclass(frozen=True)
class Overwrite(Load):
    name = ActionName.OVERWRITE_TABLE
    options: OverwriteOptions

    def plan_rows(self, publisher: Publisher, query: Query) -> Plan:
        query, past = self.in_turn(publisher, self.admit(publisher, query).checked())
        return query.completing(self._plan(publisher, query, past))

    def _plan(self, publisher: Publisher, query: Query, past: Past) -> Plan:
        options, recipe = self.options, query.inputs.recipe
        target, record = past.target, query.inputs.noted_in(past.record(self.name))
        if gives_way(past, recipe, options.allow_stale):
            return plan_to_give_way(past, record)
        target.refuse_clearing_others()
        outlasting = loads_that_outlast(past, recipe, options.allow_stale)
        # What a later run replaced under an overlapping where stays as it left it.
        scopes = (self.job.owner.scope_of(load.details.scope, target.table) for load in outlasting if load.is_a_build)
        whens = "".join(f" WHEN {scope} THEN 1" for scope in dict.fromkeys(scopes))
        replacing = partial(target.replacing, f"CASE{whens} ELSE 0 END = 0" if whens else EVERY_ROW)
        return plan_to_replace(
            publisher, past, query.fit, replacing, record, outlasting, allow_empty=options.allow_empty
        )
