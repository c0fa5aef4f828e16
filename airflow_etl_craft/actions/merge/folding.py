"""Filling in the values that a feed's row leaves to the row before it, be that in the batch or in the table.

A delete may carry only its key, preserve_target keeps what a NULL stands for, and keep_missing a whole column.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_etl_craft.actions.merge.feed import Feed
from airflow_etl_craft.actions.merge.source import MergeSource
from airflow_etl_craft.schema import Column
from airflow_etl_craft.sqltext import Order
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.keys import Key, Keyed
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, NO_ROW, one_if, with_columns

_IS_STORED = "_etl_is_stored"
_MOST_WINDOWS = 50  # in one SELECT


@dataclass(frozen=True)
class Folding:
    source: MergeSource
    feed: Feed
    absent: Sequence[Column]  # the columns that the SELECT lacks, and that versions pass on

    def fit(self) -> Fit:
        """Return the rows with their gaps filled."""
        fit, values = self.source.fit.staged(), self.source.values
        blank = self._blank_among(fit, self._blankable)
        if not (self.absent or blank):
            return fit
        if self.source.options.preserve_target:
            self._refuse_ties(fit)
        columns = [*fit.columns, *self.absent]
        rows = fit.relation({column.name: str(values.constant_default(column)) for column in self.absent})
        gaps = dict.fromkeys(self.absent, EVERY_ROW) | {column: self._is_a_gap(column) for column in blank}
        held = [*columns, *fit.source.unloaded]
        filled = self._filled(self._with_stored_rows(fit, rows, columns), gaps, held)
        return fit.holding(fit.source.scratch.keep("Carry values forward", filled, None, held), columns)

    def _refuse_ties(self, fit: Fit) -> None:
        """Every row counts, and not only a key's last, so no order may be left to chance."""
        versions = Key(self.source.key.db, [*self.source.key.columns, *self.feed.sequences])
        unsettled = Keyed(fit.relation(), fit.source.count or 0, keys=0)
        versions.one_row_each(fit.source.scratch, unsettled, fit.columns, self.feed.order)

    @property
    def _blankable(self) -> list[Column]:
        source, feed = self.source, self.feed
        if not (feed.delete_when or source.options.preserve_target):
            return []
        return [c for c in source.others if c not in feed.sequences and c.name.lower() not in feed.delete_words]

    def _is_a_gap(self, column: Column) -> str:
        is_null = f"NOT ({self.source.values.is_filled(self.source.values.column(column, 's'))})"
        return is_null if self.source.options.preserve_target else f"{is_null} AND {self.source.delete_when}"

    def _blank_among(self, fit: Fit, columns: Sequence[Column]) -> list[Column]:
        if not columns:
            return []
        counted = ", ".join(f"COUNT(CASE WHEN {self._is_a_gap(column)} THEN 1 END)" for column in columns)
        [counts] = fit.target.db.session.ask(f"SELECT {counted} FROM {fit.relation()} AS s", "Look for NULLs")
        return [column for column, count in zip(columns, counts, strict=True) if count]

    def _with_stored_rows(self, fit: Fit, rows: str, columns: Sequence[Column]) -> str:
        """Spell the batch and its keys' stored rows, each with its place among them."""
        source, values, key = self.source, self.source.values, self.source.key
        keys = fit.source.scratch.keep("List the keys", key.grouped(fit.relation()))
        stored = fit.stored_rows(NO_ROW if source.options.full_refresh else EVERY_ROW)
        no_stamps = "".join(f", {values.cast('NULL', column.type)}" for column in fit.source.unloaded)
        both = (
            f"(SELECT {values.columns([*columns, *fit.source.unloaded], 's')}, 0 AS {_IS_STORED} FROM {rows} AS s\n"
            f"UNION ALL\nSELECT {values.columns(columns, 't')}{no_stamps}, 1\n"
            f"FROM {keys.name} AS s JOIN {stored} AS t ON {key.match('t', 's')})"
        )
        ranked, ties = (order.backwards.spelled for order in (Order(self.feed.ranking), self.feed.order))
        in_order = f"{ranked}, {_IS_STORED} DESC" + f", {ties}" * (ties != ranked)
        place = f"ROW_NUMBER() OVER (PARTITION BY {', '.join(key.groups('s'))} ORDER BY {in_order})"
        return with_columns(both, {"_etl_place": place})

    def _filled(self, rows: str, gaps: dict[Column, str], held: Sequence[Column]) -> str:
        """A row with a value starts a stretch, and the gaps that follow take that value."""
        values, key = self.source.values, ", ".join(self.source.key.groups("s"))
        stretches, firsts, filled = {}, {}, {column.name: values.column(column, "s") for column in held}
        for number, (column, is_a_gap) in enumerate(gaps.items()):
            stretch, first = f"_etl_stretch_{number}", f"_etl_value_{number}"
            has_a_value = f"1 - {one_if(f'{_IS_STORED} = 0 AND {is_a_gap}')}"
            stretches[stretch] = f"SUM({has_a_value}) OVER (PARTITION BY {key} ORDER BY _etl_place)"
            firsts[first] = (
                f"FIRST_VALUE({filled[column.name]}) OVER (PARTITION BY {key}, {stretch} ORDER BY _etl_place)"
            )
            filled[column.name] = first
        for windows in (list(stretches.items()), list(firsts.items())):
            for start in range(0, len(windows), _MOST_WINDOWS):
                rows = with_columns(rows, dict(windows[start : start + _MOST_WINDOWS]))
        return values.select(filled, rows, f"{_IS_STORED} = 0")
