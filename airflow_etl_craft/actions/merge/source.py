"""A merge's options, read against the columns that the SELECT and the table really have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft.actions.merge.feed import Feed
from airflow_etl_craft.actions.options import MergeOptions
from airflow_etl_craft.schema import Column, find_column
from airflow_etl_craft.sqltext import Condition, Order, SortTerm
from airflow_etl_craft.tables.fit import Drift, Fit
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
            kept = fit.missing if Drift.KEEP_MISSING in options.schema_evolution else []
            hashed = fit.pick(
                [n for n in options.merge_compare_columns if not find_column(kept, n)], "merge_compare_columns"
            )
        order, feed = _dedupe_order(options, fit), None
        if options.sequence_columns:
            deletes = (
                Condition.read(options.delete_when, db.sqlglot_dialect, "delete_when") if options.delete_when else None
            )
            sequences = fit.pick(options.sequence_columns, "sequence_column")
            feed = Feed(fit.target.audit, sequences, order, deletes, fit.source.unloaded)
        return cls(options, fit, key, hashed, order, feed)

    @property
    def selected_key(self) -> Key:
        """The key in the SELECT's own names and types."""
        return Key(self.key.db, [self.fit.pairs[column] for column in self.key.columns])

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
            stamps = "".join(
                f", {self.values.cast('NULL', c.type)} AS {self.values.column(c)}" for c in self.fit.source.unloaded
            )
            no_rows = (
                f"(SELECT {self.values.columns(self.fit.columns)}{stamps} FROM {self.fit.stored_rows(NO_ROW)} AS t)"
            )
            step = "Try sequence_column and dedupe_order" if self.feed else "Try dedupe_order"
            self.target.db.catalog.glance(
                f"SELECT RANK() OVER (ORDER BY {self.order.spelled}) FROM {no_rows} AS s", step
            )


def _dedupe_order(options: MergeOptions, fit: Fit) -> Order:
    if not options.dedupe_order:
        # Where ranges overlap, a log of changes returns a key's old row beside its new one.
        watermark = (
            options.watermark and not options.sequence_columns and find_column(fit.held, options.watermark.column)
        )
        return Order((SortTerm(fit.target.values.column(watermark), descending=True),) if watermark else ())

    def as_the_table_sorts(term: SortTerm) -> SortTerm:
        column = find_column(fit.columns, term.sql.strip("`"))
        return replace(term, sql=fit.target.values.sort_keys(term.sql, column.type)[0]) if column else term

    written = Order.read(", ".join(options.dedupe_order), fit.target.db.sqlglot_dialect)
    return Order(tuple(map(as_the_table_sorts, written.terms)))
