"""The table that a load's rejected rows go to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from airflow_etl_craft import audit
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError, naming
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import AddColumns, CreateTable, Plan, ReplaceRows, SetAside, Write
from airflow_etl_craft.publishing.scratch import Kept
from airflow_etl_craft.schema import NUMBERS, Column, Kind, find_column, pick_column
from airflow_etl_craft.tables.audit_columns import define_audit_columns
from airflow_etl_craft.tables.checks import RowChecks, fit_checks
from airflow_etl_craft.tables.difference import unmatched
from airflow_etl_craft.tables.fit import Drift, Fit
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.ownership import Ownership
from airflow_etl_craft.tables.screening import REJECTED_FOR
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.tables.widening import find_widenings, widened
from airflow_etl_craft.warehouses.base.hashing import key_digest
from airflow_etl_craft.warehouses.base.writes import NewTable


@dataclass(frozen=True)
class Rejects:
    fit: Fit  # of the rejected rows to their table, which follows the SELECT as it drifts
    new: NewTable | None  # unless it exists

    @classmethod
    def of(cls, publisher: Publisher, job: Job, rows: Source, name: str | None, prefix: str) -> Rejects:
        db = job.db
        name = name or db.values.table(replace(job.table, name=f"{job.table.name}_rejected"))
        with naming("in reject_table", name):
            theirs = replace(job, table=db.catalog.resolve(name), owner=Ownership())
            if (table := db.catalog.describe(theirs.table)) is None:
                publisher.reserve(theirs.table)
                table = db.catalog.describe(theirs.table)  # another writer may have been first
            if theirs.table == job.table or (table and not (table.get(REJECTED_FOR) and audit.audit_names(table))):
                raise DefinitionError("that table is not for rejected rows. Name another in reject_table.")
            new = None
            if table is None:
                new = _definition(theirs, rows, prefix)
                table = new.as_made(db.values.type(db.values.row_id_type))
            fit = Fit.of_rows(rows, Target.of(theirs, table), {Drift.ADD}, complete=False)
            if rows.count and not new:
                fit = widened(publisher, *find_widenings(fit))
                RowChecks(db, list(fit_checks(fit))).enforce(rows, fit)
        return cls(fit, new)

    @property
    def count(self) -> int:
        return self.fit.source.count or 0

    def without_known(self, task_runs: str, ignored: Collection[str]) -> Rejects:
        """Leave out the rows that are there already, among those of the task runs that a query returns."""
        fit, values = self.fit, self.fit.target.values
        if self.new or not self.count:
            return self
        earlier = fit.stored_rows(f"{fit.target.task_run} IN ({task_runs})")
        by = [c for c in fit.columns if c not in fit.added and fit.pairs[c].name not in (REJECTED_FOR, *ignored)]
        step, listed = "Leave out rows rejected before", values.columns(fit.columns)
        kept = unmatched(fit.source.scratch, step, fit.relation(), earlier, by, listed)
        return replace(self, fit=fit.holding(kept))

    def keys(self, key: Key) -> Kept | None:
        """Keep the digests that the rejected rows' keys would have in the loaded table, as _etl_digest."""
        if not self.count:
            return None
        values, source = key.db.values, self.fit.source
        typed, spelled = [], {}
        for stored in key.columns:
            selected = pick_column(source.columns, stored.name, argument="merge_key", among="the SELECT")
            # A number and its text have one digest, so a key that was rejected for being no number need not convert.
            to = selected.type if stored.type.kind in (*NUMBERS, Kind.TEXT) else stored.type
            typed.append(replace(stored, type=to))
            spelled[stored.name] = values.convert(values.column(selected, "s"), selected.type, to)
        keys = f"({values.select(spelled, source.relation)})"
        query = f"SELECT DISTINCT {key_digest(values, typed, 's')} AS _etl_digest FROM {keys} AS s"
        return source.scratch.keep("List the rejected keys", query)

    def added_to(self, plan: Plan, repeated: Collection[str]) -> Plan:
        """Have a plan put these rows in the place of those that this task run, or some others, rejected before."""
        assert plan.record
        if plan.record.is_idle:
            return plan
        now = plan.record.entry.loaded_at
        # Where a change of definition commits, none may follow a row.
        definitions = [write for write in plan.writes if isinstance(write, AddColumns)]
        rows = [write for write in plan.writes if not isinstance(write, AddColumns)]
        return replace(plan, writes=[*definitions, *self._writes(now, repeated), *rows])

    def _writes(self, now: datetime, repeated: Collection[str]) -> Sequence[Write]:
        fit, target = self.fit, replace(self.fit.target, now=now)
        definitions: Sequence[Write] = [CreateTable(self.new)] if self.new else fit.new_columns
        earlier = target.written_by({target.job.run.id, *repeated})
        if not self.count and (self.new or not target.has_rows(earlier)):
            return definitions
        rows = fit.source.rows("Set the rejected rows aside", fit.converted | target.stamps(new=True))
        return [*definitions, SetAside(ReplaceRows(target.table, earlier, rows))]


def _definition(job: Job, rows: Source, prefix: str) -> NewTable:
    stamps = define_audit_columns(job.db.values, ActionName.APPEND_TABLE, None, prefix)
    stamps = [column for column in stamps if not find_column(rows.columns, column.name)]  # such as its own create_date
    columns: list[Column] = [*job.db.statements.with_room_to_grow(rows.columns, stamps), *stamps]
    lookup = [column for column in stamps if column.name == f"{prefix}task_run_id"]
    return NewTable(job.table, columns, lookups=[lookup], audit_prefix=prefix)
