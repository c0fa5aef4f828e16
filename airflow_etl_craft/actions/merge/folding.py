"""Filling in the values that a source row leaves to the row before it, be that in the batch or in the table.

A feed's delete may carry only its key, preserve_target keeps what a NULL stands for, and keep_missing a whole column.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_etl_craft.actions.merge.source import MergeSource
from airflow_etl_craft.schema import Column
from airflow_etl_craft.sqltext import Order
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.keys import Key, Keyed
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, one_if, with_columns

_IS_STORED = "_etl_is_stored"
_MOST_WINDOWS = 50  # in one SELECT


@dataclass(frozen=True)
class Folding:
    source: MergeSource
    stored: str  # the condition for stored rows that may pass their values on
    absent: Sequence[Column]

    def fit(self) -> Fit:
        """Return the rows with their gaps filled. Finding out stages them."""
        source = self.source
        absent = self.absent if source.target.audit.has_history else []  # an SCD1 row keeps what is not written
        may_be_blank = self._blankable
        if not (absent or may_be_blank):
            return source.fit
        fit = source.fit.staged()
        blank = self._blank_among(fit, may_be_blank)
        if not (absent or blank):
            return fit
        rows, columns = (
            fit.relation({c.name: str(source.values.constant_default(c)) for c in absent}),
            [*fit.columns, *absent],
        )
        if (
            source.feed and blank and source.options.preserve_target
        ):  # every row counts, so no tie may be left to chance
            versions = Key(source.key.db, [*source.key.columns, *source.feed.sequences])
            ties = Keyed(fit.relation(), fit.source.count or 0, 0)
            versions.one_row_each(fit.source.scratch, ties, fit.columns, source.feed.order)
        gaps = dict.fromkeys(absent, EVERY_ROW) | {column: self._is_a_gap(column) for column in blank}
        held = [*columns, *fit.source.unloaded]
        filled = self._filled(self._with_stored_rows(fit, rows, columns), gaps, held)
        return fit.holding(fit.source.scratch.keep("Carry values forward", filled, None, held), columns)

    @property
    def _blankable(self) -> list[Column]:
        source, feed = self.source, self.source.feed
        if not (feed and (feed.delete_when or source.options.preserve_target)):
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
        stamps, time = source.target.audit, values.type(values.time_type)
        no_time = values.cast("NULL", time)
        starts = stamps.of("t").valid_from if stamps.has_history else no_time
        no_stamps = "".join(f", {values.cast('NULL', column.type)}" for column in fit.source.unloaded)
        both = (
            f"(SELECT {values.columns([*columns, *fit.source.unloaded], 's')},\n"
            f"  0 AS {_IS_STORED}, {no_time} AS _etl_starts FROM {rows} AS s\n"
            f"UNION ALL\nSELECT {values.columns(columns, 't')}{no_stamps}, 1, {starts}\n"
            f"FROM {keys.name} AS s JOIN {fit.stored_rows(self.stored)} AS t ON {key.match('t', 's')})"
        )
        in_order = [Order(source.feed.ranking).backwards.spelled] if source.feed else []
        in_order += [
            f"{_IS_STORED} DESC",
            "_etl_starts",
            *([source.dedupe_order.backwards.spelled] if source.dedupe_order.terms else []),
        ]
        place = f"ROW_NUMBER() OVER (PARTITION BY {', '.join(key.groups('s'))} ORDER BY {', '.join(in_order)})"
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


def absent_columns(fit: Fit) -> list[Column]:
    """List the columns that the SELECT lacks, apart from those in which each row gets a value of its own."""
    return [column for column in fit.missing if fit.target.values.constant_default(column) and not column.invisible]
