"""Publishing without transactions or locks.

The rows go in one statement, which fails if those that it was planned on have changed. The action then plans again.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from airflow_etl_craft.audit import ROW_ID, TaskRun
from airflow_etl_craft.errors import ConflictError, DataError, LockTimeoutError, WarehouseError
from airflow_etl_craft.publishing import one_merge
from airflow_etl_craft.publishing.plan import ChangeRows, Claim, Plan, ReplaceRows, Written
from airflow_etl_craft.publishing.publisher import Publisher
from airflow_etl_craft.publishing.scratch import OrdinaryTables
from airflow_etl_craft.schema import Table, TableName
from airflow_etl_craft.warehouses.base import GuardedStatements, Warehouse
from airflow_etl_craft.warehouses.base.names import digest
from airflow_etl_craft.warehouses.base.protection import ROWS_CHANGED
from airflow_etl_craft.warehouses.base.writes import Changes

_SECONDS_TO_DIE = 5  # the least time that a stopped statement is given to end


class GuardedPublisher(Publisher):
    can_roll_back = False
    holds_locks = False

    scratch: OrdinaryTables

    def __init__(self, db: Warehouse, table: TableName, run: TaskRun, claim: Claim, *, count_target: bool) -> None:
        super().__init__(db, table, run, claim, count_target=count_target)
        assert isinstance(db.protection, GuardedStatements)
        self._server = db.protection
        self._any_try = f"_etl_craft_{digest(table.schema, table.name, run.id)}"
        # Names sort by the server's clock, so that of two tries at once only the later stops the other.
        self._this_try = f"{self._any_try}_{self._server.clock():012x}{secrets.token_hex(4)}"
        self.scratch = OrdinaryTables(db, table, self._this_try)

    def guarding(self, table: Table, where: str, make_plan: Callable[[], Plan]) -> Plan:
        # Every write adds or removes a row_id, or moves an update_date.
        versions = [self.db.values.column(column) for name in (ROW_ID, "update_date") if (column := table.get(name))]
        state, rows = self._server.checksum(versions), f"FROM {self.db.values.table(table.name)} WHERE {where}"
        [(seen,)] = self.db.session.ask(f"SELECT {state} {rows}", "Note the state of the rows")
        guard = (
            f"(SELECT {self._server.true_or_fail(f'{state} = {self.db.values.literal(seen)}', ROWS_CHANGED)} {rows})"
        )
        try:
            return replace(make_plan(), guard=guard)
        except DataError:
            # Each statement reads its own snapshot, so a refusal stands only if the rows stood still.
            self.db.session.ask(f"SELECT {guard}")
            raise

    def wait_to_write(self) -> None:
        """Nothing waits: the loser of a race starts again."""

    @contextmanager
    def _all_attempts(self) -> Iterator[None]:
        self._server.check_target(self.table)
        self.db.session.comment = f"/* {self._this_try} */ "
        try:
            self._stop_earlier_tries()
            self._remove_their_scratch()
            yield
        finally:
            self.scratch.remove()

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        self.scratch.forget_stages_read_from_the_target()  # which an earlier attempt has seen change
        yield

    def _stop_earlier_tries(self) -> None:
        """A killed worker's statement runs on, and could commit after this try has."""
        deadline = time.monotonic() + max(self.control.lock_timeout, _SECONDS_TO_DIE)
        while running := self._server.running_statements(self._any_try, before=self._this_try):
            if time.monotonic() > deadline:
                raise LockTimeoutError(
                    f"query {running[0]} of an earlier try is still running, and could not be killed. "
                    "Kill it, or allow this user to kill its own queries, then run the task again."
                )
            for statement_id in running:
                with suppress(WarehouseError):  # it may have ended meanwhile, and the loop checks
                    self.db.session.step("Stop an earlier try's statement", self._server.stop_statement(statement_id))
            self.control.back_off(3, longest=1)

    def _remove_their_scratch(self) -> None:
        for name in self._server.tables_named(self._any_try, beside=self.scratch.home):
            if name < self._this_try:
                left_over = self.db.values.table(replace(self.scratch.home, name=name))
                with suppress(WarehouseError, ConflictError):  # that try may be removing it too
                    self.db.session.step("Remove an earlier try's scratch", f"DROP TABLE IF EXISTS {left_over}")

    def _replace_rows(self, write: ReplaceRows, guard: str | None) -> Written:
        assert guard, "rows must be planned under `guarding`"
        assert write.rows.count is not None, "rows must be staged"
        written = self._send([one_merge.replacing(self.db.values, write, guard)])
        return Written(write.rows.count, self._rows_to_remove(write) if written is None else written - write.rows.count)

    def _change_rows(self, write: ChangeRows, guard: str | None) -> Written:
        assert guard, "changes must be planned under `guarding`"
        if write.changes != Changes():
            self._send([one_merge.changing(self.db.values, write, guard)])
        return Written(write.changes.rows_inserted, write.changes.rows_deleted)
