"""Create: replace the table, shape and rows. If something hangs on the old one, refill that instead."""

from dataclasses import dataclass, replace

from airflow_etl_craft import audit
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.loading import plan_to_give_way, without_stale_rows
from airflow_etl_craft.actions.options import CreateOptions
from airflow_etl_craft.actions.order.rebuilding import gives_way, loads_that_outlast
from airflow_etl_craft.actions.order.stages import Inputs
from airflow_etl_craft.actions.query import Query
from airflow_etl_craft.actions.swap import Swap
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError, refuse_empty
from airflow_etl_craft.ledger.witnesses import Witnesses
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan
from airflow_etl_craft.publishing.publisher import LedgerUse
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Table
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.audit_columns import define_audit_columns
from airflow_etl_craft.tables.checks import RowChecks, reading_checks
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.managed_source import without_stamps
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.writes import NewTable, Rows


@dataclass(frozen=True)
class Create(Action):
    name = ActionName.CREATE_TABLE
    ledger_use = LedgerUse.STARTS
    select: Select
    options: CreateOptions

    def plan(self, publisher: Publisher) -> Plan:
        job, options = self.job, self.options
        old = job.db.catalog.describe(job.table)
        if old:
            job.owner.check_table(old)
            self._refuse_if_protected(old)
        source = Source.describe(publisher.scratch, self.select, job.table)
        source = without_stamps(source, job, audit.COLUMNS_FOR[self.name], named_in=options.screening.texts)
        inputs, new = Inputs.of(job, self.select, builds=True), self._definition(source, old)
        made = Table(job.table, tuple(new.columns), chosen_prefix=new.audit_prefix)
        past = Past.read(publisher.recorder, Target.of(job, old or made), exists=old is not None)
        record = inputs.noted_in(past.record(self.name))
        if gives_way(past, inputs.recipe, options.allow_stale):
            return plan_to_give_way(past, record)
        if old:
            past.target.refuse_clearing_others()
        swap = Swap.of(publisher, new, old)

        outlasting = loads_that_outlast(past, inputs.recipe, options.allow_stale)
        may_refuse = bool(inputs.stages) or not options.allow_empty
        must_stage = (
            swap.refills or bool(outlasting) or publisher.dry_run or (may_refuse and not publisher.can_roll_back)
        )
        as_selected = Fit(source, replace(past.target, table=made), {column: column for column in source.columns})
        query = Query(as_selected, inputs).screened(publisher, options.screening)
        query = self._checked(query, must_stage=must_stage)
        rows = self._rows(without_stale_rows(query.fit.after(past), past, outlasting).source, made)

        replaced, selected = self._count(old), query.fit.source.count
        plan = Plan(
            swap.writes(rows, allow_empty=options.allow_empty or bool(outlasting)),
            lambda done: Result(
                source_rows=selected or done.inserted, inserted_rows=done.inserted, deleted_rows=replaced
            ),
            replace(record, witnesses=Witnesses(job.db, made)),
        )
        return query.completing(plan)

    def _refuse_if_protected(self, old: Table) -> None:
        if self.options.keep_loaded and "create_date" in audit.audit_names(old):
            raise DefinitionError(
                "the table was made for appends or merges, so its rows may exist nowhere else. Name its action, "
                "or say that it is to be replaced: with 'action: CREATE_TABLE' in a file, or keep_loaded=False."
            )

    def _checked(self, query: Query, *, must_stage: bool) -> Query:
        db = self.job.db
        checks = RowChecks(db, list(reading_checks(db, query.fit.source.columns)))
        if must_stage or checks.need_a_stage or db.tuning.inserts_from_a_stage or query.fit.source.stage:
            query = query.staged()
            checks.enforce(query.fit.source)
            refuse_empty(query.fit.source.count, self.options.allow_empty)
        return query

    def _definition(self, source: Source, old: Table | None) -> NewTable:
        db, prefix = self.job.db, self.options.audit_prefix
        prefix = (old.audit_prefix if old else "") if prefix is None else prefix
        stamps = define_audit_columns(db.values, self.name, None, prefix)
        source.refuse_beside(stamps, prefix)
        comments = {column.name: column.comment for column in old.columns} if old else {}
        columns = [
            replace(c, comment=comments.get(c.name))
            for c in (*db.statements.within_a_row(source.columns, stamps), *stamps)
        ]
        return NewTable(self.job.table, columns, self.options.table_properties, audit_prefix=prefix)

    def _rows(self, source: Source, made: Table) -> Rows:
        values = self.job.db.values
        stamps = {made.stamp_name(name): value for name, value in self.job.run_stamps.items()}
        written = {
            c.name: values.cast(stamps[c.name], c.type) if c.name in stamps else values.column(c, "s")
            for c in made.columns
        }
        return source.rows("Write the new table", written | {made.row_id: values.new_row_id()})

    def _count(self, old: Table | None) -> int | None:
        if old is None:
            return 0
        return self.job.db.catalog.count("Count the old rows", old.name) if self.job.count_target else None
