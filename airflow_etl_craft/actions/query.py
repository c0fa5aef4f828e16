"""The user's SELECT on its way to a table: fitted to it, narrowed to a watermark's range, and checked."""

from __future__ import annotations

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


@dataclass(frozen=True)
class Query:
    fit: Fit
    inputs: Inputs
    window: Window | None = None
    rejects: Rejects | None = None
    taken: int | None = None  # how many rows the SELECT gave, where some may since have been left out

    def staged(self) -> Query:
        return replace(self, fit=self.fit.staged())

    def within(self, window: Window) -> Query:
        return replace(self, window=window, fit=replace(self.fit, source=window.narrowing(self.fit.source)))

    def screened(self, publisher: Publisher, screening: Screening, key: Key | None = None) -> Query:
        """Run the user's checks, and set aside the rows that they reject."""
        target, source = self.fit.target, self.fit.source.staged() if self.window else self.fit.source
        window = self.window and self.window.having_seen(source)
        screened = screening.apply(source, key)
        rejects = None
        if screened.rejected:
            rejects = Rejects.of(
                publisher, target.job, screened.rejected, screening.reject_table, target.table.audit_prefix
            )
            if self.window and window and rejects.count:
                window = window.having_accepted(screened.accepted, self.window)
                rejects = rejects.without_known(window.history.other_runs, source.select.columns_from_no_row())
            screening.refuse_too_many(rejects.count, screened.rows or 0)
        return Query(replace(self.fit, source=screened.accepted), self.inputs, window, rejects, screened.rows)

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
            result = replace(
                result, source_rows=self.taken, rejected_rows=rejected, **(self.window.bounds if self.window else {})
            )
            return result.plus(unchanged_rows=known) if known else result

        assert plan.record
        completed = replace(
            plan, conclude=conclude, record=self.window.noted_in(plan.record) if self.window else plan.record
        )
        return self.rejects.added_to(completed, repeated) if self.rejects else completed
