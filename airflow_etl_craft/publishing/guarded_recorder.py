"""Keeping the ledger in step with a load that has no transaction.

The entry is written first, as pending, and serves as a lock: of two loads that each write one and then look for the
other's, at least one sees it. The load's own statement fails unless its entry is still pending, so a load that seems
dead can be revoked, and then settled by looking at the table.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from airflow_etl_craft.errors import ConflictError, LoadError, LockTimeoutError
from airflow_etl_craft.ledger.book import IS_SETTLED, Ledger
from airflow_etl_craft.ledger.entry import Entry, State
from airflow_etl_craft.ledger.witnesses import Witnesses
from airflow_etl_craft.publishing.plan import Claim, Record
from airflow_etl_craft.publishing.recorder import Recorder
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import ROW_ID, Table
from airflow_etl_craft.warehouses.base import GuardedStatements, Warehouse
from airflow_etl_craft.warehouses.base.protection import ROWS_CHANGED
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, all_of

# A pending load that has sent nothing for this long is taken for dead. If it is not, it starts again.
_SECONDS_OF_SILENCE = 5
_NO_TABLE = "no table"


def state_of_rows(db: Warehouse, table: Table) -> str:
    """Spell an aggregate that changes with every write, since each adds or removes a row_id or moves an update_date."""
    assert isinstance(db.protection, GuardedStatements)
    versions = [column for name in (ROW_ID, "update_date") if (column := table.stamp(name))] or table.columns[:1]
    return db.protection.checksum([db.values.column(column) for column in versions])


class GuardedRecorder(Recorder):
    def __init__(self, ledger: Ledger, claim: Claim, sender: str, *, has_ledger: bool) -> None:
        super().__init__(ledger, claim, has_ledger=has_ledger)
        assert isinstance(self.db.protection, GuardedStatements)
        self._server, self._sender = self.db.protection, sender
        self._known = ""  # the condition for settled entries that the plan was made without

    def read(self, last_of_each: str | None = None, besides: str | None = None) -> list[Entry]:
        entries = super().read(last_of_each, besides)
        if not self._known:
            self._known = self._newer_than(entries)
        return entries

    def _newer_than(self, entries: Sequence[Entry]) -> str:
        # Each load that lands has read the one before it, and has a later time.
        times = [entry.loaded_at for entry in entries if entry.state != State.IDLE]
        later = f"loaded_at > {self.ledger.spell(max(times))}" if times else EVERY_ROW
        return all_of(self.lanes, f"state = {self.ledger.spell(State.LANDED)}", later)

    def fence(self, entry: Entry) -> str:
        """Spell a condition that fails its statement unless the entry is pending."""
        pending = all_of(self.ledger.only(entry), f"state = {self.ledger.spell(State.PENDING)}")
        holds = self._server.true_or_fail("COUNT(*) > 0", ROWS_CHANGED)
        return f"(SELECT {holds} FROM {self.db.values.table(self.ledger.loads.name)} WHERE {pending})"

    def open(self, record: Record, forecast: Result | None, *, stamps: bool) -> None:
        super().open(record, forecast, stamps=stamps)
        entry, spell = record.entry, self.ledger.spell
        # Another DAG's where may overlap this one unseen. The guard on the rows tells, once that load has landed.
        rivals = f"({self.lanes} OR dag_id <> {spell(entry.dag_id)})" if entry.details.scope else self.lanes
        others = f"load_id <> {entry.load_id} AND (NOT ({IS_SETTLED}) AND {rivals} OR {self._known})"
        while found := self.ledger.read(others):
            # The earlier of two pending loads goes on, so that they do not both give way.
            if any(other.state == State.LANDED or _place(other) < _place(entry) for other in found):
                self._withdraw()
                self._outwait(found)
                raise ConflictError("another load of the same rows got there first.")
            self._outwait(found)

    def close(self, record: Record, result: Result, *, stamped: bool) -> None:
        if record.entry.state == State.IDLE:
            self.ledger.add(self._completed(record, result, stamped=False))
        elif self.pending:
            with suppress(LoadError):  # the rows have landed, and the next load can settle the entry
                super().close(record, result, stamped=stamped)
        else:
            self.open(record, result, stamps=False)
            entry = self._completed(record, result, stamped=False)
            self._undo(record.undoes)
            if not self.ledger.settle(entry, f"state = {self.ledger.spell(State.PENDING)}"):
                raise ConflictError("another load took this one for dead.")
            self.pending = None
            if entry.details.key:
                with suppress(ConflictError):
                    self.ledger.prune(entry.loaded_at)

    def abandon(self, error: Exception, commit: Callable[[], object]) -> None:
        if self.pending:
            with suppress(LoadError):
                if isinstance(error, ConflictError):
                    self._withdraw()
                else:
                    self._revoke(self.pending)

    def _withdraw(self) -> None:
        entry, self.pending = self.pending, None
        assert entry
        self.ledger.remove(entry)

    def _as_pending(self, record: Record, forecast: Result | None, *, stamps: bool) -> Entry:
        entry = super()._as_pending(record, forecast, stamps=stamps)
        is_told_by_its_stamps = entry.details.witness and entry.details.witness.time
        before = None
        if entry.changed_rows and not is_told_by_its_stamps:
            before = self._checksum(self.db.catalog.describe(self.ledger.table))
        return replace(entry, details=replace(entry.details, sender=self._sender, before=before))

    def _checksum(self, table: Table | None) -> str:
        if not table:
            return _NO_TABLE
        [(state,)] = self.db.session.ask(
            f"SELECT {state_of_rows(self.db, table)} FROM {self.db.values.table(table.name)}"
        )
        return f"rows {state}"

    def _has_landed(self, entry: Entry, witnesses: Witnesses) -> bool:
        if entry.details.before:
            return self._checksum(witnesses.table) != entry.details.before
        return bool(entry.details.witness and witnesses.include(entry.details.witness))

    def _settle_all(self, entries: Sequence[Entry]) -> None:
        self._outwait(entries)
        raise ConflictError("another load of the same rows was still pending.")

    def _outwait(self, entries: Sequence[Entry]) -> None:
        """Wait until each entry is settled or gone. Settle those whose loads have fallen silent."""
        control = self.db.session.control
        deadline = time.monotonic() + max(control.lock_timeout, 2 * _SECONDS_OF_SILENCE)
        for entry in entries:
            heard, sender = time.monotonic(), entry.details.sender or ""
            is_an_earlier_try = sender < self._sender and sender.split("_")[:-1] == self._sender.split("_")[:-1]
            while self.ledger.read(f"{self.ledger.only(entry)} AND NOT ({IS_SETTLED})"):
                if self._is_sending(entry):
                    heard = time.monotonic()
                elif is_an_earlier_try or time.monotonic() - heard > _SECONDS_OF_SILENCE:
                    self._revoke(entry)
                    continue
                if time.monotonic() > deadline:
                    raise LockTimeoutError
                control.back_off(3, longest=1)

    def _is_sending(self, entry: Entry) -> bool:
        sender = entry.details.sender or ""
        running = self._server.running_statements(sender[:-1], before=f"{sender}0")
        return len(running) > (sender == self._sender)  # this question is one of our own statements

    def _revoke(self, entry: Entry) -> None:
        unsettled = f"{self.ledger.only(entry)} AND NOT ({IS_SETTLED})"
        revoked = self.ledger.update("Revoke a pending load", {"state": self.ledger.spell(State.REVOKED)}, unsettled)
        if revoked and not self._is_sending(entry):
            self._settle(entry)


def _place(entry: Entry) -> tuple[object, int]:
    return entry.loaded_at, entry.load_id
