"""One attempt at a merge: its options, read against the columns that the SELECT and the table really have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft.actions.merge.feed import Feed
from airflow_etl_craft.actions.options import MergeOptions
from airflow_etl_craft.actions.verdicts import DELETE_FLAG, HASH, Judge
from airflow_etl_craft.schema import Column, find_column
from airflow_etl_craft.sqltext import Condition, Order, SortTerm
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base import Values
from airflow_etl_craft.warehouses.base.writes import NO_ROW


@dataclass(frozen=True)
class MergeContext:
    options: MergeOptions
    fit: Fit
    key: Key
    hashed: Sequence[Column]
    dedupe_order: Order
    feed: Feed | None
    judge: Judge

    @classmethod
    def read(cls, options: MergeOptions, fit: Fit) -> MergeContext:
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
        judge = Judge(fit.target, fit.source.scratch, options.allow_stale, options.effective_at)
        return cls(options, fit, key, hashed, order, feed, judge)

    def staged(self) -> MergeContext:
        return replace(self, fit=self.fit.staged())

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

    def unless_refreshing(self, where: str) -> str:
        """Narrow a condition on stored rows to none, if a full refresh is about to remove them."""
        return NO_ROW if self.options.full_refresh else where

    def written_values(self, *, new: bool, **stamps: str) -> dict[str, str]:
        """Spell a judged row for the table."""
        columns = {
            column.name: self.values.column(column, "s") for column in (self.fit.columns if new else self.others)
        }
        judged = {"hash_key": f"s.{HASH}", "delete_flag": f"s.{DELETE_FLAG}" if self.delete_when else "'N'"}
        return self.fit.writable(columns) | self.target.stamps(new=new, **(judged | stamps))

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
