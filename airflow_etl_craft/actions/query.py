"""The user's SELECT on its way to a table: fitted to it, narrowed to a watermark's range, and checked."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from airflow_etl_craft.actions.order.stages import Inputs
from airflow_etl_craft.actions.watermark.window import Window
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan, Written
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.checks import RowChecks, fit_checks, owner_checks
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.rejects import Rejects
from airflow_etl_craft.tables.screening import Screening
from airflow_etl_craft.tables.widening import find_widenings, widened


@dataclass(frozen=True)
class Query:
    fit: Fit
    inputs: Inputs
    window: Window | None = None
    rejects: Rejects | None = None
    taken: int | None = None  # how many rows the SELECT gave, where some may since have been left out
    is_known_to_read_target: bool | None = None

    def staged(self) -> Query:
        return replace(self, fit=self.fit.staged())

    def within(self, window: Window) -> Query:
        return replace(self, window=window, fit=replace(self.fit, source=window.narrowing(self.fit.source)))

    def screened(self, publisher: Publisher, screening: Screening, key: Key | None = None) -> Query:
        """Run the user's checks, and set aside the rows that they reject."""
        source = self.fit.source.staged() if self.window else self.fit.source
        window = self.window and self.window.having_seen(source)
        screened = screening.apply(source, key)
        query = Query(replace(self.fit, source=screened.accepted), self.inputs, window, taken=screened.rows)
        if not screened.rejected:
            return query
        job, prefix = self.fit.target.job, self.fit.target.table.audit_prefix
        rejects = Rejects.of(publisher, job, screened.rejected, screening.reject_table, prefix)
        query = query._apart_from_the_rejected() if rejects.count else query
        if self.window and window and rejects.count:
            window = window.having_accepted(query.fit.source, self.window)
            rejects = rejects.without_known(window.history.other_runs, source.select.columns_from_no_row())
        screening.refuse_too_many(rejects.count, screened.rows or 0)
        return replace(query, window=window, rejects=rejects)

    def _apart_from_the_rejected(self) -> Query:
        """Copy the accepted rows if they are to be converted, or the planner might convert a rejected one first."""
        source = self.fit.source
        if all(stored.type.sql == selected.type.sql for stored, selected in self.fit.pairs.items()):
            return self
        copy = source.scratch.keep("Keep the accepted rows", f"SELECT * FROM {source.relation} AS s", None, source.held)
        return replace(self, fit=replace(self.fit, source=source.holding(copy)))

    def widened(self, publisher: Publisher) -> Query:
        fit, writes = find_widenings(self.fit)
        # Some warehouses tell what a SELECT reads by its locks, which changing the table would confuse.
        reads_target = replace(self, fit=fit).reads_target() if writes and fit.target.has_rows() else None
        return replace(self, fit=widened(publisher, fit, writes), is_known_to_read_target=reads_target)

    def checked(self) -> Query:
        """Refuse rows that the table cannot hold, or that are not the writer's. Finding out stages them."""
        checks = RowChecks(self.fit.target.db, [*fit_checks(self.fit), *owner_checks(self.fit)])
        if not checks.need_a_stage:
            return self
        staged = self.staged()
        checks.enforce(staged.fit.source, staged.fit)
        return staged

    def reads_target(self) -> bool:
        assert self.fit.source.stage, "some warehouses can tell only once the SELECT has run"
        if self.is_known_to_read_target is not None:
            return self.is_known_to_read_target
        catalog, name = self.fit.target.db.catalog, self.fit.target.table.name
        return str(name) in self.inputs.origins or bool(catalog.reads(self.inputs.select, [name], name))

    def for_a_refresh(self) -> Query:
        """Refuse a SELECT that may skip the rows that a full refresh removes. Finding out stages it."""
        target, sole_table = self.fit.target, self.inputs.select.sole_table()
        picks_rows_to_keep = sole_table and target.db.catalog.resolve(sole_table) == target.table.name
        if picks_rows_to_keep or not target.has_rows():
            return self
        if (staged := self.staged()).reads_target():
            raise DefinitionError(
                "the SELECT reads the rows that full_refresh would remove, so whatever it skips as loaded would be "
                "lost. Leave that filter out when refreshing, as with {% if not params.full_refresh %}."
            )
        return staged

    def completing(self, plan: Plan, repeated: Collection[str] = ()) -> Plan:
        """Add the rejected rows and the watermark to a plan. `repeated` lists other task runs that it replaces."""
        if not (self.window or self.rejects):
            return plan

        def conclude(written: Written) -> Result:
            result = plan.conclude(written)
            assert isinstance(result, Result), "only a plan for unstaged rows is corrected"
            rejected = self.rejects.count if self.rejects else None
            # The rest were loaded or rejected by an earlier run, or deleted since.
            known = (self.taken or 0) - (rejected or 0) - (self.fit.source.count or 0)
            bounds = self.window.bounds if self.window else {}
            result = replace(result, source_rows=self.taken, rejected_rows=rejected, **bounds)
            return result.plus(unchanged_rows=known) if known else result

        assert plan.record
        record = self.window.noted_in(plan.record) if self.window else plan.record
        completed = replace(plan, conclude=conclude, record=record)
        return self.rejects.added_to(completed, repeated) if self.rejects else completed
