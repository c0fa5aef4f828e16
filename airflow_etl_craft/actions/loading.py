"""What overwrite, append and the merges share: they load a SELECT into a table that exists."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from airflow_etl_craft.errors import DefinitionError, refuse_empty
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan, Written
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.checks import RowChecks, fit_checks, owner_checks, user_checks
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW


@dataclass(frozen=True)
class Query:
    """The user's SELECT, and what the DAG knows about it."""

    select: Select
    # Lists the tables that tasks upstream build from the target. To read one of them is to read the target.
    built_from_target: Callable[[], Sequence[TableName]] = tuple

    def fitted(self, publisher: Publisher, target: Target, *, evolve: bool, complete: bool) -> Fit:
        source = Source.describe(publisher.scratch, self.select, target.table.name)
        return Fit.of_rows(source, target, evolve=evolve, complete=complete)

    def reads_target(self, staged: Fit) -> bool:
        assert staged.source.stage, "some warehouses can tell only once the SELECT has run"
        catalog, name = staged.target.db.catalog, staged.target.table.name
        return any(catalog.reads(self.select, table, name) for table in (name, *self.built_from_target()))

    def fit_for_a_refresh(self, fit: Fit) -> Fit:
        """Refuse a SELECT that may skip the rows that a full refresh removes. Finding out stages it."""
        target, sole_table = fit.target, self.select.sole_table()
        picks_rows_to_keep = sole_table and target.db.catalog.resolve(sole_table) == target.table.name
        if picks_rows_to_keep or not target.has_rows():
            return fit
        if self.reads_target(staged := fit.staged()):
            raise DefinitionError(
                "the SELECT reads the rows that full_refresh would remove, so whatever it skips as loaded would be "
                "lost. Leave that filter out when refreshing, as with {% if not params.full_refresh %}."
            )
        return staged


def why_not_insert_directly(publisher: Publisher, fit: Fit) -> str | None:
    """Say why the SELECT's rows must be staged before they are inserted, if they must."""
    reasons = (
        (publisher.dry_run, "a dry run makes no insert to count them by"),
        (not publisher.can_roll_back, "the write cannot be taken back"),
        (bool(fit.added), "the table gets new columns first"),
        (not fit.target.tells_new_rows_by_time, "the table has keys or triggers"),
        (fit.target.db.tuning.inserts_from_a_stage, "this warehouse inserts quicker from a stage"),
    )
    return next((reason for applies, reason in reasons if applies), None)


def plan_to_replace(
    publisher: Publisher, fit: Fit, where: str, checks: Mapping[str, str], *, allow_empty: bool
) -> Plan:
    """Plan to put the SELECT's rows in the place of the writer's rows that meet `where`."""
    target = fit.target
    row_checks = RowChecks(target.db, [*user_checks(target.db, checks), *fit_checks(fit), *owner_checks(fit)])
    if row_checks.need_a_stage or why_not_insert_directly(publisher, fit):
        fit = fit.staged()
        row_checks.enforce(fit.source, fit)
        refuse_empty(fit.source.count, allow_empty)
    publisher.wait_to_write()
    if where == EVERY_ROW:
        target.refuse_clearing_others()
    rows = fit.source.rows("Insert the rows", fit.writable(fit.converted) | target.stamps(new=True))

    def conclude(written: Written) -> Result:
        selected = written.inserted if rows.count is None else rows.count
        refuse_empty(selected, allow_empty)
        return Result(source_rows=selected, inserted_rows=written.inserted, deleted_rows=written.removed)

    return Plan([*fit.new_columns, target.replacing(where, rows)], conclude)
