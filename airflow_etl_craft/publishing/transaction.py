"""Publishing in one transaction, under locks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from airflow_etl_craft.audit import TaskRun
from airflow_etl_craft.errors import ConflictError, intercepted, rows_of
from airflow_etl_craft.ledger.book import Ledger
from airflow_etl_craft.publishing.foreign_keys import refuse_if_referred_to
from airflow_etl_craft.publishing.plan import ChangeRows, Claim, Plan, Record, ReplaceRows, Written
from airflow_etl_craft.publishing.publisher import Publisher
from airflow_etl_craft.publishing.recorder import Recorder
from airflow_etl_craft.publishing.scratch import TemporaryTables
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Table, TableName
from airflow_etl_craft.warehouses.base import Transactions
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, Rows, Statement, all_of


class TransactionPublisher(Publisher):
    can_roll_back = True
    holds_locks = True

    def __init__(self, ledger: Ledger, run: TaskRun, claim: Claim, *, count_target: bool) -> None:
        super().__init__(ledger, run, claim, count_target=count_target)
        assert isinstance(self.db.protection, Transactions)
        self._transactions = self.db.protection
        self.scratch = TemporaryTables(self.db, self.db.protection)
        self._loads_seen = 0

    def guarding(self, table: Table, where: str, make_plan: Callable[[], Plan]) -> Plan:
        return make_plan()  # the locks are the guard

    def wait_to_write(self) -> None:
        if self.claim.writer is not None:
            self._lock("writing", shared=not self.claim.may_overlap)
        if self.claim.by_condition and self.claim.lane:
            self._loads_seen = self._loads_of_other_dags()

    def reserve(self, table: TableName) -> None:
        self._transactions.lock(table.schema, table.name, "definition")

    def _lock(self, *what: str, shared: bool = False) -> None:
        self._transactions.lock(self.table.schema, self.table.name, *what, shared=shared)

    @contextmanager
    def _apart(self) -> Iterator[None]:
        with self._transaction(commit_step="Commit the ledger"):
            self._transactions.lock(self.table.schema, self.ledger.loads.name.name)
            yield

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        self.recorder = Recorder(self.ledger, self.claim, has_ledger=self.has_ledger)
        with self._transaction(commit_step="Commit"):
            self._lock(shared=self.claim.writer is not None)
            if self.claim.writer is not None:
                self._lock("writer", self.claim.writer)
            try:
                yield
            except Exception as error:
                self.recorder.abandon(error, commit=lambda: self.db.session.tidy("COMMIT"))
                raise

    @contextmanager
    def _transaction(self, commit_step: str) -> Iterator[None]:
        try:
            self._transactions.begin(f"{self.run.dag_id}.{self.run.task_id} {self.run.run_id}")
            yield
            if self.dry_run:
                self.db.session.tidy("ROLLBACK")
            else:
                self._send([Statement(commit_step, "COMMIT", commits=True)])
        except BaseException:
            self.db.session.tidy("ROLLBACK")
            raise

    def _record(self, record: Record, result: Result, written: Written) -> None:
        super()._record(record, result, written)
        if record.others_rows and self.claim.lane:
            self._start_again_if_overtaken(record.others_rows)

    def _start_again_if_overtaken(self, others_rows: str) -> None:
        """Writers whose wheres are only equalities write side by side, though another DAG's may overlap.

        They commit in turn, so that the second finds the first one's rows and is judged as if it had started later.
        """
        self._lock("committing")
        if self._loads_of_other_dags() != self._loads_seen and self.db.catalog.any_row(self.table, others_rows):
            raise ConflictError("a writer whose rows overlap has just committed.")

    def _loads_of_other_dags(self) -> int:
        return self.ledger.count(f"dag_id <> {self.ledger.spell(self.run.dag_id)}") if self.has_ledger else 0

    def _set_aside(self, write: ReplaceRows) -> None:
        self._clear_and_insert(write, 0)

    def _replace_rows(self, write: ReplaceRows, plan: Plan) -> Written:
        table, where, rows = write.table, write.where, write.rows
        seen = removed = 0
        if not self.db.catalog.any_row(table.name, where):
            inserted = self._insert(table, rows)
        else:
            refuse_if_referred_to(self.db, table, where)
            seen = self._rows_to_remove(write) if self.dry_run or table.intercepted else 0
            removed, inserted = self._clear_and_insert(write, seen)
        if self.dry_run:
            removed = seen
        elif table.intercepted:
            present = self.db.catalog.count("Count the rows that landed", table.name, where)
            if present < inserted:
                raise intercepted(f"hid or restamped {rows_of(inserted - present)}, which the next load would not find")
        return Written(inserted, removed, table_rows=inserted if _only_we_write(table, where) else None)

    def _clear_and_insert(self, write: ReplaceRows, seen: int) -> tuple[int, int]:
        """`seen` is how many rows there are to remove, where something may stand in the way."""
        table, clear = write.table, self.db.statements.clear
        if write.rows.select is None:
            removed = self._send(clear(table, write.where))
            if removed is not None and removed < seen and self.db.catalog.any_row(table.name, write.where):
                raise intercepted(f"kept {rows_of(seen - removed)} from being deleted")
            return removed or 0, self._insert(table, write.rows)
        assert write.older, "rows that come straight from the SELECT go in beside the old ones"
        inserted = self._insert(table, write.rows)
        return self._send(clear(table, all_of(write.where, write.older))) or 0, inserted

    def _change_rows(self, write: ChangeRows, plan: Plan) -> Written:
        table, changes = write.table, write.changes
        if write.reloads and changes.deletes:
            refuse_if_referred_to(self.db, table, write.where)
        # Counting is quicker before pages are changed, and as good if nothing else adds or removes rows.
        counts_first = self.count_target and _only_we_write(table, write.where)
        before = self.db.catalog.count("Count the table", table.name) if counts_first else None
        for rows in changes.deletes:
            self._expect_all(table, rows, self._send(self.db.statements.delete(table, rows)), stay_findable=False)
        for rows in changes.updates:
            update = self.db.statements.update if self.dry_run else self.db.tuning.update
            self._expect_all(table, rows, self._send(update(table, rows)), stay_findable=not table.quick_locator)
        inserted = sum(self._insert(table, rows) for rows in changes.inserts)
        if (skipped := changes.rows_inserted - inserted) > 0:
            raise intercepted(f"kept {rows_of(skipped)} from being inserted")
        removed = changes.rows_deleted
        table_rows = None if before is None else before + inserted - removed
        return Written(inserted, removed, changes.rows_updated, table_rows=table_rows)

    def _insert(self, table: Table, rows: Rows) -> int:
        if self.dry_run:
            self._send(self.db.statements.insert(table, rows))
            return rows.count or 0
        inserted = self._send(self.db.tuning.insert(table, rows)) or 0
        self._send(self.db.tuning.after_insert(table, inserted))
        return inserted

    def _expect_all(self, table: Table, rows: Rows, written: int | None, *, stay_findable: bool) -> None:
        """A located row that was not written has either gone, or is protected.

        `stay_findable` says whether the rows that were written still have their locators.
        """
        if written is None or written == rows.count:
            return
        if table.intercepted:
            both = f"{self.db.values.table(table.name)} AS t, {rows.relation} AS s"
            [(found,)] = self.db.session.ask(
                f"SELECT COUNT(*) FROM {both} WHERE {self.db.statements.located(table, rows)}"
            )
            if spared := found - (written if stay_findable else 0):
                raise intercepted(f"kept {rows_of(spared)} from being changed")
        raise ConflictError("another session changed the same rows during the load.")


def _only_we_write(table: Table, where: str) -> bool:
    """Tell whether only this load's own statements change the table meanwhile."""
    return where == EVERY_ROW and not table.constrained
