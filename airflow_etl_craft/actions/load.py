"""The steps that overwrite, append and the merges all take before each plans its own writes."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from airflow_etl_craft import audit
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.loading import take_turn
from airflow_etl_craft.actions.options import LoadOptions
from airflow_etl_craft.actions.order.stages import Inputs
from airflow_etl_craft.actions.query import Query
from airflow_etl_craft.actions.setup import Setup
from airflow_etl_craft.actions.watermark.deleted import without_deleted_rows
from airflow_etl_craft.actions.watermark.window import Window
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan
from airflow_etl_craft.result import Result
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.fit import Drift, Fit
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.managed_source import without_stamps
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.tables.target import Target


@dataclass(frozen=True)
class Load(Action):
    select: Select
    options: LoadOptions

    @abstractmethod
    def plan_rows(self, publisher: Publisher, query: Query) -> Plan:
        """Plan the writes. It starts with `admit`, and calls `in_turn` once the rows have passed its own checks."""

    def guarded(self, target: Target) -> str:
        """Spell the rows that the plan depends on."""
        return target.own

    @property
    def merge_key(self) -> Sequence[str]:
        return ()

    @property
    def effective_at(self) -> datetime | None:
        return None

    @property
    def texts(self) -> Sequence[str]:
        """List the options that may name a managed source's stamps."""
        return self.options.screening.texts

    def execute(self) -> Result:
        if not self.job.db.session.control.dry_run and (setup := self._setup()):
            setup.execute()
        return super().execute()

    def _setup(self) -> Setup | None:
        job, options = self.job, self.options.create_if_missing
        is_needed = options and not job.db.catalog.tables_among([job.table.name], beside=job.table)
        return Setup(job, self.select, options) if options and is_needed else None

    def plan(self, publisher: Publisher) -> Plan:
        job, action = self.job, ActionName(self.name)
        if publisher.dry_run and (setup := self._setup()):
            source = Source.describe(publisher.scratch, self.select, job.table)
            target = Target.of(job, publisher.rehearse(setup.definition(source)))
        else:
            target = Target.open(job, action, self.merge_key)
            source = Source.describe(publisher.scratch, self.select, job.table)
        watermark, own = self.options.watermark.column if self.options.watermark else None, target.business_columns
        source = without_stamps(source, job, target.audit.names, own=own, named_in=self.texts, watermark=watermark)
        fit = Fit.of_rows(source, target, self.options.schema_evolution, complete=action is not ActionName.APPEND_TABLE)
        query = Query(fit, Inputs.of(job, self.select, builds=action in audit.BUILDS))
        return publisher.guarding(target.table, self.guarded(target), lambda: self.plan_rows(publisher, query))

    def admit(self, publisher: Publisher, query: Query, key: Key | None = None) -> Query:
        """Choose the rows to load, and make room for them."""
        options = self.options
        if options.watermark:  # which no other load may move between now and the commit
            past = take_turn(publisher, query.fit.target, self.effective_at)
            window = Window.find(
                past, publisher.recorder, query.fit.source, options.watermark, refreshes=options.full_refresh
            )
            query = query.within(self.adjusted(window, query))
        query = (query.for_a_refresh() if options.full_refresh else query).screened(publisher, options.screening, key)
        return query.widened(publisher) if Drift.WIDEN in options.schema_evolution else query

    def adjusted(self, window: Window, query: Query) -> Window:
        return window

    def in_turn(self, publisher: Publisher, query: Query) -> tuple[Query, Past]:
        """Wait until no other load of the same rows can land."""
        if not query.window:
            past = take_turn(publisher, query.fit.target, self.effective_at)
            return replace(query, fit=query.fit.after(past)), past
        past = query.window.history.past
        past = replace(past, target=past.target.having(query.fit.target.table))
        fit = query.fit.after(past)
        fit = fit if self.options.full_refresh else without_deleted_rows(fit, past, query.window)
        return replace(query, fit=fit), past
