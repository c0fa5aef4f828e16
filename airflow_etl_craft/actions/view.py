"""Create view: make or replace a view, unless that would roll it back to an older run's."""

from dataclasses import dataclass

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.order.rebuilding import gives_way
from airflow_etl_craft.actions.order.stages import Inputs
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan, ReplaceView
from airflow_etl_craft.publishing.publisher import LedgerUse
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Table
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.origins import named_by
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.writes import NewView


@dataclass(frozen=True)
class CreateView(Action):
    name = ActionName.CREATE_VIEW
    ledger_use = LedgerUse.STARTS
    select: Select
    allow_stale: bool | None

    def plan(self, publisher: Publisher) -> Plan:
        job, catalog = self.job, self.job.db.catalog
        exists = catalog.view_text(job.table) is not None
        if not exists and catalog.describe(job.table):
            raise DefinitionError("that name belongs to a table, whose rows would be lost. Drop it, or choose another.")
        if job.table in named_by(job.db, self.select.text):
            raise DefinitionError("the SELECT reads this very view, which would never end. Choose another name.")
        columns = Source.describe(publisher.scratch, self.select, job.table).returned
        # A view holds no rows, so it is nothing to it whose rows its tables hold.
        inputs = Inputs(self.select, stages=(), origins=())
        past = Past.read(publisher.recorder, Target.of(job, Table(job.table, ())), exists=exists)
        record = inputs.noted_in(past.record(self.name))
        if gives_way(past, inputs.recipe, self.allow_stale):
            job.db.session.log.warning("A later run has replaced the view. To overrule it, pass allow_stale=True.")
            return Plan.reporting(Result(superseded=True), record=record.idle())
        return Plan.reporting(Result(), ReplaceView(NewView(job.table, self.select, columns, exists)), record=record)
