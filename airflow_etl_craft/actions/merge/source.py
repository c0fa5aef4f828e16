"""A merge's options, read against the columns that the SELECT and the table really have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft.actions.merge.feed import Feed
from airflow_etl_craft.actions.options import MergeOptions
from airflow_etl_craft.schema import Column, find_column
from airflow_etl_craft.sqltext import Condition, Order, SortTerm
from airflow_etl_craft.tables.checks import RowChecks
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base import Values
from airflow_etl_craft.warehouses.base.writes import NO_ROW


@dataclass(frozen=True)
class MergeSource:
    options: MergeOptions
    fit: Fit
    key: Key
    hashed: Sequence[Column]
    dedupe_order: Order
    feed: Feed | None

    @classmethod
    def read(cls, options: MergeOptions, fit: Fit) -> MergeSource:
        db = fit.target.db
        key = Key(db, fit.pick(options.merge_key, "merge_key"))
        hashed = [column for column in fit.columns if column not in key.columns]
        if options.merge_compare_columns is not None:
            hashed = fit.pick(options.merge_compare_columns, "merge_compare_columns")
        order, feed = _dedupe_order(options, fit), None
        if options.sequence_column:
            [sequence] = fit.pick([options.sequence_column], "sequence_column")
            deletes = options.delete_when and Condition.read(options.delete_when, db.sqlglot_dialect, "delete_when").sql
            feed = Feed(fit.target.audit, sequence, order, deletes)
        return cls(options, fit, key, hashed, order, feed)

    def checked(self, checks: RowChecks) -> MergeSource:
        """Stage the rows, and refuse any that break a rule."""
        fit = self.fit.staged()
        checks.enforce(fit.source, fit, Key(self.key.db, [fit.pairs[column] for column in self.key.columns]))
        return replace(self, fit=fit)

    @property
    def target(self) -> Target:
        return self.fit.target

    @property
    def values(self) -> Values:
        return self.fit.target.values

    @property
    def others(self) -> list[Column]:
        """The columns outside the key."""
        return [column for column in self.fit.columns if column not in self.key.columns]

    @property
    def order(self) -> Order:
        """The order that puts a key's winning row first."""
        return self.feed.order if self.feed else self.dedupe_order

    @property
    def delete_when(self) -> str | None:
        return self.feed.delete_when if self.feed else None

    def refuse_unsortable(self) -> None:
        """Try the order on no rows, or a mistake in it would stay hidden until a key repeats."""
        if self.order.terms:
            no_rows = f"(SELECT {self.values.columns(self.fit.columns)} FROM {self.fit.stored_rows(NO_ROW)} AS t)"
            step = "Try sequence_column and dedupe_order" if self.feed else "Try dedupe_order"
            self.target.db.catalog.glance(
                f"SELECT RANK() OVER (ORDER BY {self.order.spelled}) FROM {no_rows} AS s", step
            )


def _dedupe_order(options: MergeOptions, fit: Fit) -> Order:
    if not options.dedupe_order:
        return Order()

    def as_the_table_sorts(term: SortTerm) -> SortTerm:
        column = find_column(fit.columns, term.sql.strip("`"))
        return replace(term, sql=fit.target.values.sort_keys(term.sql, column.type)[0]) if column else term

    written = Order.read(", ".join(options.dedupe_order), fit.target.db.sqlglot_dialect)
    return Order(tuple(map(as_the_table_sorts, written.terms)))
