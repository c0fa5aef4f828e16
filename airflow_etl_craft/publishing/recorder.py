"""Keeping the ledger in step with a load that runs in a transaction."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from airflow_etl_craft.errors import LoadError
from airflow_etl_craft.ledger.book import IS_SETTLED, Ledger, among
from airflow_etl_craft.ledger.entry import UNSETTLED, Entry, State
from airflow_etl_craft.ledger.witnesses import Witnesses
from airflow_etl_craft.publishing.plan import Claim, Record
from airflow_etl_craft.result import Result
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW


class Recorder:
    """Serves one attempt. The entry is written last, unless a statement is about to land the load by itself."""

    def __init__(self, ledger: Ledger, claim: Claim, *, has_ledger: bool) -> None:
        self.ledger = ledger
        self.db = ledger.db
        self.has_ledger = has_ledger  # a dry run does not make it
        # The entries of loads that may have written some of the same rows
        self.lanes = f"lane IN ('', '{claim.lane}')" if claim.lane else EVERY_ROW
        self.pending: Entry | None = None

    def read(self, last_of_each: str | None = None, besides: str | None = None) -> list[Entry]:
        """Return entries of the claimed rows, as `Ledger.read` does, having settled any whose outcome is unknown."""
        if not self.has_ledger:
            return []
        entries = self.ledger.read(
            self.lanes, last_of_each=last_of_each, besides=besides and f"{besides} OR NOT ({IS_SETTLED})"
        )
        unsettled = [entry for entry in entries if entry.state in UNSETTLED]
        if unsettled and not self.db.session.control.dry_run:
            self._settle_all(unsettled)
            return self.read(last_of_each, besides)
        return [entry for entry in entries if entry not in unsettled]

    def open(self, record: Record, forecast: Result | None, *, stamps: bool) -> None:
        """Write the entry ahead of the load. `stamps` says whether the load may write any row."""
        record.check()
        self._write(record, self._as_pending(record, forecast, stamps=stamps))

    def close(self, record: Record, result: Result, *, stamped: bool) -> None:
        """Record the load, whose writes are done."""
        if not self.pending:
            record.check()
        entry = self._completed(record, result, stamped=stamped)
        if self.pending:
            self._confirm(entry, record.undoes)
        else:
            self._undo(record.undoes)
            self._write(record, entry)
        if entry.details.key:
            self.ledger.prune(entry.loaded_at)

    def abandon(self, error: Exception, commit: Callable[[], object]) -> None:
        """Settle the entry of a load that has failed, if that can still be done. Otherwise the next load will."""
        if self.pending:
            with suppress(LoadError):
                self._settle(self.pending)
                commit()

    def _as_pending(self, record: Record, forecast: Result | None, *, stamps: bool) -> Entry:
        entry = _with_counts(record.entry, forecast)
        witness = record.witnesses.of(entry) if stamps else None
        details = replace(entry.details, witness=witness, undoes=record.undoes)
        return replace(entry, state=State.PENDING, details=details)

    def _completed(self, record: Record, result: Result, *, stamped: bool) -> Entry:
        entry, witness = _with_counts(record.entry, result), record.entry.details.witness
        if stamped:
            witness = record.witnesses.of(entry)
        elif entry.changed_rows or not witness:
            witness = record.witnesses.newest()
        return replace(entry, details=replace(entry.details, witness=witness))

    def _write(self, record: Record, entry: Entry) -> None:
        self.ledger.add(entry)
        self.pending = entry if entry.state == State.PENDING else None
        for rows in record.keys:
            if rows.count != 0:
                self.ledger.add_keys(entry, rows)

    def _undo(self, load_ids: Sequence[int]) -> None:
        if load_ids:
            self.ledger.undo(among("load_id", load_ids))

    def _confirm(self, entry: Entry, undoes: Sequence[int]) -> None:
        self._undo(undoes)
        if not self.ledger.settle(entry):  # a load that could not see this one running has taken it for dead
            self.ledger.add(replace(entry, keeps_keys=False))
        self.pending = None

    def _settle_all(self, entries: Sequence[Entry]) -> None:
        for entry in entries:  # their loads are over, or this one would not have the lock
            self._settle(entry)

    def _settle(self, entry: Entry) -> None:
        """Look in the table for a load that can no longer write, and confirm or remove its entry."""
        # A view shows no stamps. Whoever settles its entry is about to replace it, or to leave it to a later run.
        is_a_view = self.db.catalog.view_text(self.ledger.table) is not None
        table = None if is_a_view else self.db.catalog.describe(self.ledger.table)
        if table and self._has_landed(entry, Witnesses(self.db, table)):
            details = replace(entry.details, undoes=(), sender=None, before=None)
            self._confirm(replace(entry, state=State.LANDED, details=details), entry.details.undoes)
        else:
            self.ledger.remove(entry)

    def _has_landed(self, entry: Entry, witnesses: Witnesses) -> bool:
        witness = entry.details.witness
        return witnesses.include(witness) if witness else witnesses.newest() is None


def _with_counts(entry: Entry, result: Result | None) -> Entry:
    counted = replace(entry, counts=result.counts if result else {})
    return replace(counted, owes_event=entry.owes_event and counted.changed_rows)
