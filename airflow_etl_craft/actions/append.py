"""Append: add the rows as this task run's batch, in the place of any batch that it added before."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from airflow_etl_craft.actions.load import Load
from airflow_etl_craft.actions.loading import plan_to_give_way, plan_to_replace, without_stale_rows
from airflow_etl_craft.actions.options import AppendOptions
from airflow_etl_craft.actions.order.batches import Replaced
from airflow_etl_craft.actions.query import Query
from airflow_etl_craft.actions.watermark.overlap import Overlap, for_an_append
from airflow_etl_craft.actions.watermark.window import Window
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import rows_of
from airflow_etl_craft.ledger.entry import Entry
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import ChangeRows, Plan, Record, ReplaceRows
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.tables.unrecorded import cannot_tell
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, NO_ROW, Rows, all_of


@dataclass(frozen=True)
class Append(Load):
    name = ActionName.APPEND_TABLE
    options: AppendOptions

    def guarded(self, target: Target) -> str:
        reads_every_batch = self.options.full_refresh or self.options.watermark
        return all_of(target.own, EVERY_ROW if reads_every_batch else target.written_by([self.job.run.id]))

    def adjusted(self, window: Window, query: Query) -> Window:
        return for_an_append(window, query.fit.source.columns)

    def plan_rows(self, publisher: Publisher, query: Query) -> Plan:
        options = self.options
        query, past = self.in_turn(publisher, self.admit(publisher, query).checked())
        target, later = past.target, [] if options.allow_stale else past.later
        overruled = past.later if options.allow_stale and options.full_refresh else ()
        record = query.inputs.noted_in(
            past.record(self.name, undoing=overruled).with_details(erases=options.full_refresh)
        )
        if any(load.is_a_refresh and past.is_own(load) for load in later):
            return query.completing(plan_to_give_way(past, record))
        erasing, repeated = [load for load in later if load.details.erases], set[str]()
        if query.window and (past.is_late or not options.full_refresh):
            return self._add_what_is_new(query, past, record, erasing)
        if options.full_refresh:
            replacing = partial(target.replacing, self._refreshed(past))
        else:
            batches = Replaced.find(past, options.renamed_from, has_ledger=publisher.has_ledger)
            if target.has_rows(own := target.written_by(batches.own)) and (query := query.staged()).reads_target():
                return self._keep(query, own, record)
            replacing, repeated = partial(_replacing, target, batches), batches.own | batches.lost
        plan = plan_to_replace(publisher, past, query.fit, replacing, record, erasing, allow_empty=True)
        return query.completing(plan, repeated)

    def _add_what_is_new(self, query: Query, past: Past, record: Record, erasing: Sequence[Entry]) -> Plan:
        """With a watermark, no row is removed for being absent: the source may have purged it."""
        assert query.window
        target, fit = past.target, without_stale_rows(query.fit, past, erasing)
        repeated = {self.job.run.id, *(load.task_run_id for load in query.window.history.repeats)}
        overlap, own = Overlap.of(fit, query.window, self.options.identified_by or ()), target.written_by(repeated)
        refreshed = self._refreshed(past) if self.options.full_refresh else NO_ROW
        changes = overlap.changes(all_of(overlap.loaded(own), self._is_this_tasks(past), f"NOT ({refreshed})"), own)
        if self.options.full_refresh:
            old = fit.source.scratch.keep(
                "Find the rows to refresh", f"SELECT {LOCATOR} FROM {target.view(refreshed)} AS s"
            )
            changes = replace(changes, deletes=(Rows("Remove the earlier rows", old.name, old.count),))
        result = Result(
            inserted_rows=changes.rows_inserted,
            deleted_rows=changes.rows_deleted,
            unchanged_rows=(fit.source.count or 0) - changes.rows_inserted,
            stale_rows=(query.fit.source.count or 0) - (fit.source.count or 0),
        )
        write = ChangeRows(target.table, target.own, changes, reloads=True)
        return query.completing(Plan.reporting(result, *fit.new_columns, write, record=record), repeated)

    def _is_this_tasks(self, past: Past) -> str:
        """Spell the condition that no other task of the DAG added a row. Theirs may be equal, and are other rows."""
        job, spell = self.job, self.job.ledger.spell
        others = ", ".join(map(spell, sorted(set(job.pipeline.task_ids()) - {job.run.task_id})))
        if not (others and past.entries):
            return EVERY_ROW
        theirs = job.ledger.task_runs(f"dag_id = {spell(job.run.dag_id)} AND task_id IN ({others})")
        return f"COALESCE({past.target.task_run}, '') NOT IN ({theirs})"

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
        return Plan.reporting(
            Result(source_rows=query.taken or query.fit.source.count, unchanged_rows=kept), record=record
        )


def _replacing(target: Target, batches: Replaced, rows: Rows) -> ReplaceRows:
    where = target.written_by(batches.own | batches.lost)
    write = target.replacing(where, rows)
    return replace(write, where=where) if batches.spans_writers else write
