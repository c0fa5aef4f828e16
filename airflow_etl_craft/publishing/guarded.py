"""Publishing without transactions or locks.

The rows go in one statement, which fails if those that it was planned on have changed. The action then plans again.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from airflow_etl_craft.audit import TaskRun
from airflow_etl_craft.errors import ConflictError, DataError, LockTimeoutError, WarehouseError
from airflow_etl_craft.ledger.book import Ledger
from airflow_etl_craft.publishing import one_merge
from airflow_etl_craft.publishing.guarded_recorder import GuardedRecorder, state_of_rows
from airflow_etl_craft.publishing.plan import ChangeRows, Claim, Plan, ReplaceRows, ReplaceTable, Written
from airflow_etl_craft.publishing.publisher import Publisher
from airflow_etl_craft.publishing.scratch import OrdinaryTables
from airflow_etl_craft.schema import Table, TableName
from airflow_etl_craft.warehouses.base import GuardedStatements
from airflow_etl_craft.warehouses.base.names import digest
from airflow_etl_craft.warehouses.base.protection import ROWS_CHANGED
from airflow_etl_craft.warehouses.base.writes import Changes, all_of

_SECONDS_TO_DIE = 5  # the least time that a stopped statement is given to end


class GuardedPublisher(Publisher):
    can_roll_back = False
    holds_locks = False

    scratch: OrdinaryTables
    recorder: GuardedRecorder

    def __init__(self, ledger: Ledger, run: TaskRun, claim: Claim, *, count_target: bool) -> None:
        super().__init__(ledger, run, claim, count_target=count_target)
        db, table = self.db, self.table
        assert isinstance(db.protection, GuardedStatements)
        self._server = db.protection
        self._any_try = f"_etl_craft_{digest(table.schema, table.name, run.id)}"
        # Names sort by the server's clock, so that of two tries at once only the later stops the other.
        self._this_try = f"{self._any_try}_{self._server.clock():012x}{secrets.token_hex(4)}"
        self.scratch = OrdinaryTables(db, table, self._this_try)

    def guarding(self, table: Table, where: str, make_plan: Callable[[], Plan]) -> Plan:
        guard = self._guard(table, where)
        try:
            return replace(make_plan(), guard=guard)
        except DataError:
            # Each statement reads its own snapshot, so a refusal stands only if the rows stood still.
            self.db.session.ask(f"SELECT {guard}")
            raise

    def _guard(self, table: Table, where: str) -> str:
        state, rows = state_of_rows(self.db, table), f"FROM {self.db.values.table(table.name)} WHERE {where}"
        [(seen,)] = self.db.session.ask(f"SELECT {state} {rows}", "Note the state of the rows")
        return f"(SELECT {self._server.true_or_fail(f'{state} = {self.db.values.literal(seen)}', ROWS_CHANGED)} {rows})"

    def reserve(self, table: TableName) -> None:
        """Nothing waits: the table format refuses a second creation, and any narrowing."""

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
        self.recorder = GuardedRecorder(self.ledger, self.claim, self._this_try, has_ledger=self.has_ledger)
        try:
            yield
        except Exception as error:
            self.recorder.abandon(error, commit=lambda: None)
            raise

    @contextmanager
    def _apart(self) -> Iterator[None]:
        yield  # as every statement does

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

    def _replace_table(self, write: ReplaceTable, plan: Plan) -> Written:
        rows = replace(write.replacement.rows, where=self._fenced(write.replacement.rows.where, plan))
        return super()._replace_table(replace(write, replacement=replace(write.replacement, rows=rows)), plan)

    def _replace_rows(self, write: ReplaceRows, plan: Plan) -> Written:
        assert plan.guard, "rows must be planned under `guarding`"
        assert write.rows.count is not None, "rows must be staged"
        written = Written(write.rows.count, self._rows_to_remove(write))
        self._open_entry(plan, written)
        self._send([one_merge.replacing(self.db.values, write, self._fenced(plan.guard, plan))])
        return written

    def _set_aside(self, write: ReplaceRows) -> None:
        statement = one_merge.replacing(self.db.values, write, self._guard(write.table, write.where))
        self._send([replace(statement, step=write.rows.step)])

    def _change_rows(self, write: ChangeRows, plan: Plan) -> Written:
        assert plan.guard, "changes must be planned under `guarding`"
        changes = write.changes
        written = Written(changes.rows_inserted, changes.rows_deleted, changes.rows_updated)
        if changes != Changes():
            self._open_entry(plan, written)
            self._send([one_merge.changing(self.db.values, write, self._fenced(plan.guard, plan))])
        return written

    def _fenced(self, condition: str, plan: Plan) -> str:
        return all_of(condition, self.recorder.fence(plan.record.entry)) if plan.record else condition
