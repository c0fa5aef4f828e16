"""Append: add the rows as this task run's batch, in the place of any batch that it added before."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.loading import Query, plan_to_give_way, plan_to_replace, take_turn
from airflow_etl_craft.actions.options import AppendOptions
from airflow_etl_craft.actions.order.batches import Replaced
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import rows_of
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan, Record, ReplaceRows
from airflow_etl_craft.result import Result
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.tables.unrecorded import cannot_tell
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, Rows, all_of


@dataclass(frozen=True)
class Append(Action):
    name = ActionName.APPEND_TABLE
    select: Select
    options: AppendOptions

    def plan(self, publisher: Publisher) -> Plan:
        options, target = self.options, Target.open(self.job, self.name)
        query = Query.prepare(publisher, self.select, target, evolve=options.schema_evolution, complete=False)
        guarded = all_of(target.own, EVERY_ROW if options.full_refresh else target.written_by([self.job.run.id]))
        return publisher.guarding(target.table, guarded, lambda: self._plan(publisher, query))

    def _plan(self, publisher: Publisher, query: Query) -> Plan:
        options = self.options
        query = (query.for_a_refresh() if options.full_refresh else query).checked(options.checks)
        past = take_turn(publisher, query.fit.target)
        target, later = past.target, [] if options.allow_stale else past.later
        overruled = past.later if options.allow_stale and options.full_refresh else ()
        record = query.inputs.noted_in(
            past.record(self.name, undoing=overruled).with_details(erases=options.full_refresh)
        )
        if any(load.is_a_refresh and past.is_own(load) for load in later):
            return plan_to_give_way(past, record)
        if options.full_refresh:
            replacing = partial(target.replacing, self._refreshed(past))
        else:
            batches = Replaced.find(past, options.renamed_from, has_ledger=publisher.has_ledger)
            if target.has_rows(own := target.written_by(batches.own)) and (query := query.staged()).reads_target():
                return self._keep(query, own, record)
            replacing = partial(_replacing, target, batches)
        erasing = [load for load in later if load.details.erases]
        return plan_to_replace(publisher, past, query, replacing, record, erasing, allow_empty=True)

    def _refreshed(self, past: Past) -> str:
        """Spell the rows that a full refresh removes: all but those of later runs."""
        past.target.refuse_clearing_others()
        if self.options.allow_stale or not past.is_late:
            return EVERY_ROW
        if past.precedes_unrecorded_loads:
            raise cannot_tell("which batches are theirs")
        return f"NOT COALESCE({past.target.written_by({load.task_run_id for load in past.later})}, FALSE)"

    def _keep(self, query: Query, batch: str, record: Record) -> Plan:
        """A SELECT that skips what the table holds would skip this batch, so its rows cannot replace it."""
        kept = query.fit.target.count("Count the earlier batch", batch)
        self.job.db.session.log.warning(
            "This task run has already added %s, and its SELECT reads the table. They stay, and nothing is added. "
            "To load them again, first delete the rows WHERE %s",
            rows_of(kept),
            batch,
        )
        return Plan.reporting(Result(source_rows=query.fit.source.count, unchanged_rows=kept), record=record)


def _replacing(target: Target, batches: Replaced, rows: Rows) -> ReplaceRows:
    where = target.written_by(batches.own | batches.lost)
    write = target.replacing(where, rows)
    return replace(write, where=where) if batches.spans_writers else write
