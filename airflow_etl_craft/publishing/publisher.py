"""What both publishers do: let an action plan, land the plan, start again after a lost race, and count."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from enum import Enum, auto
from typing import ClassVar, assert_never

from airflow_etl_craft.audit import TaskRun, load_time
from airflow_etl_craft.errors import ConflictError, refuse_empty
from airflow_etl_craft.ledger.book import Ledger
from airflow_etl_craft.publishing.plan import (
    AddColumns,
    ChangeRows,
    Claim,
    CreateTable,
    Definition,
    DropTable,
    DropView,
    ExtendTable,
    Plan,
    Record,
    ReplaceRows,
    ReplaceTable,
    ReplaceView,
    SetAside,
    WidenColumn,
    Write,
    Written,
)
from airflow_etl_craft.publishing.recorder import Recorder
from airflow_etl_craft.publishing.scratch import Scratch
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Table, TableName
from airflow_etl_craft.warehouses.base.writes import NewTable, Statement

MOST_ATTEMPTS = 20


class LedgerUse(Enum):
    """What an action does if the schema has no ledger."""

    READS = auto()  # nothing
    WRITES = auto()  # makes it, if the schema is there
    STARTS = auto()  # makes the schema too
    SHARES = auto()  # makes it, and in any case grants it to the table's writers


class Publisher(ABC):
    """Lands one load. While it plans, an action uses `scratch`, `recorder` and the public methods."""

    # Whether writes can be looked at, and taken back, before anyone else sees them
    can_roll_back: ClassVar[bool]
    # Whether other loads of the same rows wait for this one, and do not race it
    holds_locks: ClassVar[bool]

    scratch: Scratch
    recorder: Recorder  # a new one for each attempt

    def __init__(self, ledger: Ledger, run: TaskRun, claim: Claim, *, count_target: bool) -> None:
        self.ledger = ledger
        self.db = db = ledger.db
        self.table = ledger.table
        self.run = run
        self.claim = claim
        self.count_target = count_target
        self.control = db.session.control
        self.dry_run = self.control.dry_run
        self.has_ledger = False
        self._started = load_time()
        self._cleanups: list[str] = []

    @abstractmethod
    def guarding(self, table: Table, where: str, make_plan: Callable[[], Plan]) -> Plan:
        """Have a plan made from the rows that meet `where`, such that it lands only if no load changes them first."""

    @abstractmethod
    def wait_to_write(self) -> None:
        """Wait until no writer whose rows may overlap is writing. Their SELECTs may run side by side until then."""

    @abstractmethod
    def reserve(self, table: TableName) -> None:
        """Keep other loads from making a table, or changing its types, until this attempt ends."""

    def prepare(self, write: Definition) -> None:
        """Land a change that loses nothing, and that the plan must be made on. A transaction can still take it back."""
        self._stop_if_final_and_unwanted()
        self._define(write)

    def rehearse(self, new: NewTable) -> Table:
        """Give a dry run an empty scratch table to read in the place of the one that it would make."""
        self.prepare(CreateTable(new))
        table = new.as_made(self.db.values.type(self.db.values.row_id_type))
        query = f"SELECT * FROM {self.db.values.no_rows(table.columns)} AS s"
        self.table = replace(
            new.name, stand_in=self.scratch.keep("Stand in for the table", query, None, table.columns).name
        )
        return replace(table, name=self.table)

    @abstractmethod
    def _set_aside(self, write: ReplaceRows) -> None:
        """Replace rows of another table."""

    @abstractmethod
    def _attempt(self) -> AbstractContextManager[None]:
        """Make what is written inside land whole, unless it raises."""

    @abstractmethod
    def _apart(self) -> AbstractContextManager[None]:
        """Make what is written inside land by itself, before the load starts."""

    @abstractmethod
    def _replace_rows(self, write: ReplaceRows, plan: Plan) -> Written:
        """Remove some rows and insert others."""

    @abstractmethod
    def _change_rows(self, write: ChangeRows, plan: Plan) -> Written:
        """Delete, update and insert single rows."""

    @contextmanager
    def _all_attempts(self) -> Iterator[None]:
        """Prepare for the first attempt, and tidy up after the last."""
        yield

    def publish(self, make_plan: Callable[[], Plan], ledger_use: LedgerUse) -> Result:
        with self._all_attempts():
            for number in range(1, MOST_ATTEMPTS + 1):
                try:
                    self.has_ledger = self.has_ledger or self._provide_ledger(ledger_use)
                    return self._try_once(make_plan)
                except ConflictError as conflict:
                    self.control.log.info("Attempt %d wrote nothing: %s", number, conflict)
                    last = conflict
                self.control.back_off(number + 1, longest=10)
        raise ConflictError(
            f"lost to other writers {MOST_ATTEMPTS} times. Retry later, or run fewer at once. Last: {last}"
        ) from last

    def _provide_ledger(self, use: LedgerUse) -> bool:
        """Make the ledger if it is missing and wanted. Tell whether it is there."""
        if not (self.ledger.missing_tables() or use is LedgerUse.SHARES):
            return True
        if use is LedgerUse.READS or not (use is LedgerUse.STARTS or self.db.catalog.has_schema(self.table)):
            return False
        with self._apart():
            missing = self.ledger.missing_tables()  # another load may have been first
            self._send(self.ledger.make(missing))
        return not (self.dry_run and missing)

    def _try_once(self, make_plan: Callable[[], Plan]) -> Result:
        try:
            with self._attempt():
                plan = make_plan()
                result, written = self._carry_out(plan)
                result = replace(result, target_rows=self._table_rows(result, written), dry_run=self.dry_run)
                if plan.record and not self.dry_run:
                    self._record(plan.record, result, written)
                return result
        finally:
            while self._cleanups:
                self.db.session.tidy(self._cleanups.pop())

    def _carry_out(self, plan: Plan) -> tuple[Result, Written]:
        written = Written()
        for write in plan.writes:  # only the last one writes rows
            written = self._land(write, plan)
        plan.verify()
        outcome = plan.conclude(written)
        return self._carry_out(outcome) if isinstance(outcome, Plan) else (outcome, written)

    def _record(self, record: Record, result: Result, written: Written) -> None:
        self.recorder.close(record, result, stamped=written.inserted + written.updated > 0)

    def _open_entry(self, plan: Plan, forecast: Written | None) -> None:
        """Record a load whose next statement lands it. `forecast` is what it will write, if that is known."""
        if plan.record and not self.dry_run:
            result = plan.conclude(forecast) if forecast else None
            assert not isinstance(result, Plan), "what lands by itself cannot be corrected"
            self.recorder.open(plan.record, result, stamps=not forecast or forecast.inserted + forecast.updated > 0)

    def _table_rows(self, result: Result, written: Written) -> int | None:
        if not self.count_target:
            return None
        if result.target_rows is not None:  # the action knows that there is no table to count
            return result.target_rows
        if written.table_rows is not None:
            return written.table_rows
        unsent = written.inserted - written.removed if self.dry_run else 0
        return self.db.catalog.count("Count the table", self.table) + unsent

    def _land(self, write: Write, plan: Plan) -> Written:
        self._stop_if_final_and_unwanted()
        match write:
            case ReplaceTable():
                return self._replace_table(write, plan)
            case ReplaceView(view):
                self._send(self.db.statements.create_schema(view.name))
                self._send(self.db.statements.replace_view(view), lambda: self._open_entry(plan, Written()))
            case ReplaceRows():
                return self._replace_rows(write, plan)
            case ChangeRows():
                return self._change_rows(replace(write, changes=write.changes.without_empty()), plan)
            case SetAside(rows) if self.dry_run:  # the table may not be there to look at
                self._send(self.db.statements.insert(rows.table, rows.rows))
            case SetAside(rows):
                self._set_aside(rows)
            case _:
                return self._define(write)
        return Written()

    def _define(self, write: Definition) -> Written:
        statements = self.db.statements
        match write:
            case CreateTable(new):
                self._send(statements.create_schema(new.name))
                self._send(statements.create_table(new))
                return self._start_afresh() if new.name == self.table else Written()
            case DropTable(table):
                self._send(statements.drop_table(table))
                return self._start_afresh()
            case DropView(name):
                self._send(statements.drop_view(name))
                return self._start_afresh()
            case AddColumns(table, columns):
                self._send(statements.add_columns(table.name, columns))
                return Written()
            case WidenColumn(table, column, to, labels):
                self._send(
                    statements.add_labels(table, column, labels) if labels else statements.widen(table, column, to)
                )
                return Written()
            case ExtendTable(table, columns, lookups, values, where):
                self._send(statements.extend(table, columns, lookups))
                return Written(restamped=self._send(statements.restamp("Fill the audit columns", table, values, where)))
        assert_never(write)

    def _replace_table(self, write: ReplaceTable, plan: Plan) -> Written:
        replacement, statements = write.replacement, self.db.statements
        if not replacement.old:
            self._send(statements.create_schema(replacement.new.name))
        self.db.tuning.for_a_lasting_table(replacement.new.name)
        known = replacement.rows.count
        forecast = None if known is None else Written(known)
        built = self._send(statements.build_replacement(replacement), lambda: self._open_entry(plan, forecast))
        inserted = known or built or 0
        refuse_empty(inserted, write.allow_empty)
        self._send(statements.swap_in(replacement), lambda: self._open_entry(plan, Written(inserted)))
        return Written(inserted=inserted, table_rows=inserted)

    def _start_afresh(self) -> Written:
        """Keep the loads of a table that is gone from having a say in its successor."""
        if self.has_ledger and not self.dry_run:
            self.ledger.undo(f"loaded_at < {self.ledger.spell(self._started)}")
        return Written(table_rows=0)

    def _rows_to_remove(self, write: ReplaceRows) -> int:
        return self.db.catalog.count("Count the rows to remove", write.table.name, write.where)

    def _stop_if_final_and_unwanted(self) -> None:
        if not (self.can_roll_back or self.dry_run):
            self._stop_unless_wanted()

    def _stop_unless_wanted(self) -> None:
        """Airflow takes seconds to pass on a clear or a mark, so ask it before what cannot be taken back."""
        if not self.control.still_wanted():
            self.control.stop.set()

    def _send(
        self, statements: Iterable[Statement], before_publishing: Callable[[], None] = lambda: None
    ) -> int | None:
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
            if statement.publishes:
                before_publishing()
            reply = self.db.session.run(statement)
            count += (reply.count or 0) if statement.counted else 0
        return None if self.dry_run else count
