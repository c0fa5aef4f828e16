"""What both publishers do: let an action plan, land the plan, start again after a lost race, and count."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import ClassVar, assert_never

from airflow_etl_craft.audit import TaskRun
from airflow_etl_craft.errors import ConflictError, refuse_empty
from airflow_etl_craft.publishing.plan import (
    AddColumns,
    AdoptTable,
    ChangeRows,
    Claim,
    CreateTable,
    DropTable,
    Plan,
    ReplaceRows,
    ReplaceTable,
    Write,
    Written,
)
from airflow_etl_craft.publishing.scratch import Scratch
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Table, TableName
from airflow_etl_craft.warehouses.base import Warehouse
from airflow_etl_craft.warehouses.base.writes import Statement

MOST_ATTEMPTS = 20


class Publisher(ABC):
    """Lands one load. While it plans, an action uses `scratch`, `guarding` and `wait_to_write`."""

    # Whether writes can be looked at, and taken back, before anyone else sees them
    can_roll_back: ClassVar[bool]
    # Whether other loads of the same rows wait for this one, and do not race it
    holds_locks: ClassVar[bool]

    scratch: Scratch

    def __init__(self, db: Warehouse, table: TableName, run: TaskRun, claim: Claim, *, count_target: bool) -> None:
        self.db = db
        self.table = table
        self.run = run
        self.claim = claim
        self.count_target = count_target
        self.control = db.session.control
        self.dry_run = self.control.dry_run
        self._cleanups: list[str] = []

    @abstractmethod
    def guarding(self, table: Table, where: str, make_plan: Callable[[], Plan]) -> Plan:
        """Have a plan made from the rows that meet `where`, such that it lands only if no load changes them first."""

    @abstractmethod
    def wait_to_write(self) -> None:
        """Wait until no writer whose rows may overlap is writing. Their SELECTs may run side by side until then."""

    @abstractmethod
    def _attempt(self) -> AbstractContextManager[None]:
        """Make what is written inside land whole, unless it raises."""

    @abstractmethod
    def _replace_rows(self, write: ReplaceRows, guard: str | None) -> Written:
        """Remove some rows and insert others."""

    @abstractmethod
    def _change_rows(self, write: ChangeRows, guard: str | None) -> Written:
        """Delete, update and insert single rows."""

    @contextmanager
    def _all_attempts(self) -> Iterator[None]:
        """Prepare for the first attempt, and tidy up after the last."""
        yield

    def publish(self, make_plan: Callable[[], Plan]) -> Result:
        with self._all_attempts():
            for number in range(1, MOST_ATTEMPTS + 1):
                try:
                    return self._try_once(make_plan)
                except ConflictError as conflict:
                    self.control.log.info("Attempt %d wrote nothing: %s", number, conflict)
                    last = conflict
                self.control.back_off(number + 1, longest=10)
        raise ConflictError(
            f"lost to other writers {MOST_ATTEMPTS} times. Retry later, or run fewer at once. Last: {last}"
        ) from last

    def _try_once(self, make_plan: Callable[[], Plan]) -> Result:
        try:
            with self._attempt():
                outcome: Result | Plan = make_plan()
                while isinstance(plan := outcome, Plan):
                    written = Written()
                    for write in plan.writes:  # only the last one writes rows
                        written = self._land(write, plan.guard)
                    outcome = plan.conclude(written)
                assert isinstance(outcome, Result)
                return replace(outcome, target_rows=self._table_rows(outcome, written), dry_run=self.dry_run)
        finally:
            while self._cleanups:
                self.db.session.tidy(self._cleanups.pop())

    def _table_rows(self, result: Result, written: Written) -> int | None:
        if not self.count_target:
            return None
        if result.target_rows is not None:  # the action knows that there is no table to count
            return result.target_rows
        if written.table_rows is not None:
            return written.table_rows
        unsent = written.inserted - written.removed if self.dry_run else 0
        return self.db.catalog.count("Count the table", self.table) + unsent

    def _land(self, write: Write, guard: str | None) -> Written:
        statements = self.db.statements
        if not (self.can_roll_back or self.dry_run):
            self._stop_unless_wanted()
        match write:
            case CreateTable(new):
                self._send(statements.create_schema(new.name))
                self._send(statements.create_table(new))
                return Written(table_rows=0)
            case ReplaceTable():
                return self._replace_table(write)
            case DropTable(table):
                self._send(statements.drop_table(table))
                return Written(table_rows=0)
            case AddColumns(table, columns):
                self._send(statements.add_columns(table.name, columns))
                return Written()
            case AdoptTable(table, columns, lookups, values, where):
                self._send(statements.extend(table, columns, lookups))
                return Written(restamped=self._send(statements.restamp("Fill the audit columns", table, values, where)))
            case ReplaceRows():
                return self._replace_rows(write, guard)
            case ChangeRows():
                return self._change_rows(replace(write, changes=write.changes.without_empty()), guard)
        assert_never(write)

    def _replace_table(self, write: ReplaceTable) -> Written:
        replacement, statements = write.replacement, self.db.statements
        if not replacement.old:
            self._send(statements.create_schema(replacement.new.name))
        self.db.tuning.for_a_lasting_table(replacement.new.name)
        built = self._send(statements.build_replacement(replacement))
        inserted = replacement.rows.count or built or 0
        refuse_empty(inserted, write.allow_empty)
        self._send(statements.swap_in(replacement))
        return Written(inserted=inserted, table_rows=inserted)

    def _rows_to_remove(self, write: ReplaceRows) -> int:
        return self.db.catalog.count("Count the rows to remove", write.table.name, write.where)

    def _stop_unless_wanted(self) -> None:
        """Airflow takes seconds to pass on a clear or a mark, so ask it before what cannot be taken back."""
        if not self.control.still_wanted():
            self.control.stop.set()

    def _send(self, statements: Iterable[Statement]) -> int | None:
        """Send writes, and return the rows that they count. A dry run only logs them, and returns None."""
        count = 0
        for statement in statements:
            if self.dry_run:
                self.db.session.show(f"{statement.step} (dry run: not sent)", statement)
                continue
            if statement.cleanup:
                self._cleanups.append(statement.cleanup)
            if statement.commits:
                self._stop_unless_wanted()
            reply = self.db.session.run(statement)
            count += (reply.count or 0) if statement.counted else 0
        return None if self.dry_run else count
