"""An append has no key, so where ranges overlap it tells new rows from loaded ones by their values."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft.actions.watermark.window import Window
from airflow_etl_craft.errors import DataError, rows_of
from airflow_etl_craft.publishing.scratch import Kept
from airflow_etl_craft.schema import Column
from airflow_etl_craft.tables.difference import unmatched
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.warehouses.base.hashing import key_digest
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, Changes, Rows, all_of, one_if

_IS_OWN = "_etl_is_own"  # whether an earlier try of this run added the stored row


def is_told_by_its_value(window: Window, source_columns: Collection[Column]) -> bool:
    """Tell whether the table's own values show which rows lie in the window. A managed source may restamp a row."""
    return window.scale.column in source_columns and not (window.since and window.since.mark_is_a_stamp)


def for_an_append(window: Window, source_columns: Collection[Column]) -> Window:
    """Where the values do not show it, compare all the rows unless those in the window are certain to be new."""
    if is_told_by_its_value(window, source_columns):
        return window
    restamped = bool(window.since and window.since.restamped)
    if window.skips_start and not (restamped or window.history.following):
        return window
    # Rows of its own range that the source has restamped now lie beyond it.
    return replace(window, start=None, skips_start=False, limit=None if window.upstream.ledgers else window.limit)


@dataclass(frozen=True, kw_only=True)
class Overlap:
    fit: Fit
    window: Window
    watermark: Column | None  # the table's, if it shows which rows lie in the window
    columns: Sequence[Column]  # by which rows are compared
    identified_by: Sequence[Column]

    @classmethod
    def of(cls, fit: Fit, window: Window, identified_by: Sequence[str]) -> Overlap:
        stored = next(
            (
                stored
                for stored, selected in fit.pairs.items()
                if selected.name.lower() == window.scale.column.name.lower()
            ),
            None,
        )
        is_told = stored is not None and is_told_by_its_value(window, [window.scale.column])
        return cls(
            fit=fit,
            window=window,
            watermark=stored if is_told else None,
            columns=[column for column in fit.columns if is_told or column != stored],
            identified_by=fit.pick(identified_by, "identified_by"),
        )

    def loaded(self, own: str) -> str:
        """Spell the condition for the stored rows that the SELECT's may be. `own` is that for this run's."""
        if self.watermark and self.watermark not in self.fit.added:
            return self.window.covers(self.fit.target.values.column(self.watermark))
        return own if self.window.skips_start else EVERY_ROW

    def changes(self, loaded: str, own: str) -> Changes:
        """Add the rows that are not among those that meet `loaded`, and replace this run's that have changed."""
        fit, values, scratch = self.fit, self.fit.target.values, self.fit.source.scratch
        listed = f"{values.columns(fit.columns)}, {LOCATOR}, {one_if(own)} AS {_IS_OWN}"
        stored = scratch.keep(
            "Read the loaded rows in the range", f"SELECT {listed} FROM {fit.stored_rows(loaded)} AS s"
        )
        beyond, within = self._split(stored)
        new, gone = self._cancel(within, stored, self.columns)
        replaced = self._earlier_forms(gone, new, f"{_IS_OWN} = 1") if self.window.history.repeats else None
        if replaced and replaced.count:
            gone = scratch.keep("Keep other runs' rows", f"SELECT * FROM {gone.name} AS s WHERE {_IS_OWN} = 0")
        new = self._without_those_that_only_look_new(new, gone)
        written = fit.writable({c.name: values.column(c, "s") for c in fit.columns}) | fit.target.stamps(new=True)
        return Changes(
            deletes=(Rows("Remove this run's changed rows", replaced.name, replaced.count),) if replaced else (),
            inserts=(
                replace(beyond, values=written),
                Rows("Insert the late rows", new.name, new.count, values=written),
            ),
        )

    def _split(self, stored: Kept) -> tuple[Rows, Kept]:
        """Most rows lie beyond all that are loaded, and need no comparing."""
        fit, values, rows = self.fit, self.fit.target.values, self.fit.source.count or 0
        if not self.watermark or self.watermark in fit.added:
            return Rows("Insert the rows", fit.relation(), 0), Kept(fit.relation(), rows)
        value = values.column(self.watermark, "s")
        is_within = f"{value} <= (SELECT MAX({values.column(self.watermark)}) FROM {stored.name})"
        query = f"SELECT {values.columns(fit.columns)} FROM {fit.relation()} AS s WHERE {is_within}"
        within = fit.source.scratch.keep("Find the rows that may be loaded", query, None, fit.columns)
        return Rows("Insert the rows", fit.relation(), rows - within.count, f"NOT COALESCE({is_within}, FALSE)"), within

    def _cancel(self, new: Kept, gone: Kept, by: Sequence[Column]) -> tuple[Kept, Kept]:
        """Return the rows of each side that the other lacks. Stored ones matter only while new ones are left."""
        if not (new.count and gone.count):
            return new, gone
        scratch, listed = self.fit.source.scratch, self.fit.target.values.columns(self.fit.columns)
        still_new = unmatched(scratch, "Leave out the loaded rows", new.name, gone.name, by, listed)
        if not (still_new.count and gone.count - (new.count - still_new.count)):
            return still_new, replace(gone, count=0)
        listed += f", {LOCATOR}, {_IS_OWN}"
        return still_new, unmatched(
            scratch, "Find the rows that the source lacks", gone.name, new.name, by, listed, _IS_OWN
        )

    def _without_those_that_only_look_new(self, new: Kept, gone: Kept) -> Kept:
        """A loaded row may have had another load time, or no value yet in a column that has since been added."""
        by = list(self.columns)
        while new.count and gone.count and by != (by := self._filled_in(gone, self._steady(by))):
            new, gone = self._cancel(new, gone, by)
        if self.identified_by:
            return self._cancel(new, gone, self._likenesses[0])[0]
        # Taking a merged table's rows by their stamps is asking for each of their changes.
        logs_changes = self.window.upstream.are_merged and not self.watermark
        changed = None if logs_changes else self._earlier_forms(gone, new, EVERY_ROW)
        if changed and changed.count:
            raise DataError(
                f"the source seems to have changed {rows_of(changed.count)} that earlier runs loaded, which an append "
                "would add again. Clear those runs to replace the rows, or name the columns that identify a row in "
                "identified_by to leave them as they are, or load the table with a merge."
            )
        return new

    def _steady(self, columns: Sequence[Column]) -> list[Column]:
        unsteady = {name.lower() for name in self.fit.source.select.columns_from_no_row()}
        return [column for column in columns if column == self.watermark or column.name.lower() not in unsteady]

    def _filled_in(self, rows: Kept, columns: Sequence[Column]) -> list[Column]:
        db = self.fit.target.db
        counted = "".join(f", COUNT({db.values.column(column)})" for column in columns)
        [(_, *counts)] = db.session.ask(f"SELECT COUNT(*){counted} FROM {rows.name} AS s", "Look for empty columns")
        return [column for column, count in zip(columns, counts, strict=True) if count]

    @property
    def _likenesses(self) -> list[list[Column]]:
        """List the sets of columns in which two rows agree if one is the other, changed."""
        mark = [self.watermark] if self.watermark and self.watermark not in self.fit.added else []
        if self.identified_by:
            return [list(dict.fromkeys([*mark, *self.identified_by]))]
        others = [column for column in self._steady(self.columns) if column not in (*mark, *self.fit.added)]
        return [[*mark, *others[:1]], *([[*mark, *others[1:]]] if len(others) > 2 else [])]

    def _earlier_forms(self, gone: Kept, new: Kept, where: str) -> Kept | None:
        """Find the stored rows that the source lacks, but for which it has a new row that is much the same."""
        if not (new.count and gone.count):
            return None
        values, scratch = self.fit.target.values, self.fit.source.scratch
        digests = [key_digest(values, columns, "s") for columns in self._likenesses]
        # One scratch table for each, since some warehouses cannot name one twice in a query
        theirs = (
            scratch.keep("List the new rows", f"SELECT {digest} AS _etl_like FROM {new.name} AS s")
            for digest in digests
        )
        alike = " OR ".join(
            f"{ours} IN (SELECT _etl_like FROM {t.name})" for ours, t in zip(digests, theirs, strict=True)
        )
        return scratch.keep(
            "Find the changed rows", f"SELECT {LOCATOR} FROM {gone.name} AS s WHERE {all_of(where, f'({alike})')}"
        )
