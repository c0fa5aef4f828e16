"""Reading and writing the ledger of one table's schema."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from airflow_etl_craft.errors import ConflictError, DefinitionError, LoadError, WarehouseError
from airflow_etl_craft.ledger import format
from airflow_etl_craft.ledger.entry import KEYS_KEPT_FOR, UNSETTLED, Entry, Mark, State
from airflow_etl_craft.schema import Table, TableName
from airflow_etl_craft.warehouses.base import Transactions, Warehouse
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, NO_ROW, NewTable, Rows, Statement, all_of

# Keys outlive their use by this much, so that they do not vanish under a load that is reading them.
_PRUNED_AFTER = KEYS_KEPT_FOR + timedelta(hours=12)
_MOST_SENDS = 10
IS_SETTLED = f"state NOT IN ({', '.join(repr(state.value) for state in UNSETTLED)})"


def among(column: str, ids: Iterable[int]) -> str:
    listing = ", ".join(map(str, ids))
    return f"{column} IN ({listing})" if listing else NO_ROW


@dataclass(frozen=True)
class Ledger:
    db: Warehouse
    table: TableName  # whose entries these are
    upgrade: str = ""  # the command that makes the ledger, and lets the table's writers use it; none for a reader

    @cached_property
    def _definitions(self) -> tuple[NewTable, NewTable]:
        return format.loads_table(self.db.values, self.table), format.keys_table(self.db.values, self.table)

    @property
    def loads(self) -> Table:
        return _as_made(self._definitions[0])

    @property
    def keys(self) -> Table:
        return _as_made(self._definitions[1])

    def spell(self, value: str | int | datetime | None) -> str:
        return format.spell(self.db.values, value)

    def in_utc(self, time: str) -> str:
        """Spell one of its times, for Python to read."""
        return self.db.values.in_utc(time, self.loads["loaded_at"].type)

    @property
    def of_the_table(self) -> str:
        return f"table_name = {self.spell(self.table.name)}"

    def missing_tables(self) -> list[NewTable]:
        found = self.db.catalog.tables_among([format.LOADS, format.KEYS], beside=self.table)
        return [new for new in self._definitions if new.name.name not in found]

    def make(self, missing: Collection[NewTable]) -> Iterator[Statement]:
        """Spell the creation of the ledger's tables, for everyone who may write to the loaded one."""
        statements = self.db.statements
        creations = (statements.create_table(new) for new in missing)
        grants = (statements.share(new.name, like=self.table) for new in self._definitions)
        for statement in itertools.chain(statements.create_schema(self.table), *creations, *grants):
            yield replace(statement, step=f"{statement.step} for the ledger", explain=self._explain)

    def read(
        self, where: str = EVERY_ROW, *, last_of_each: str | None = None, besides: str | None = None
    ) -> list[Entry]:
        """Return the table's entries that meet `where`, oldest first.

        The other two narrow them to the last one in each group, and to those that meet a condition.
        """
        values, place = self.db.values, "0"
        if last_of_each:
            place = f"ROW_NUMBER() OVER (PARTITION BY {last_of_each} ORDER BY loaded_at DESC)"
        found = f"SELECT l.*, {place} AS place FROM {self._loads} AS l WHERE {all_of(self.of_the_table, where)}"
        wanted = f"place = 1 OR {besides or NO_ROW}" if last_of_each or besides else EVERY_ROW
        rows = self._ask(f"SELECT {format.select_list(values, self.loads.columns)} FROM ({found}) AS l WHERE {wanted}")
        return sorted(map(format.as_entry, rows), key=lambda entry: (entry.loaded_at, entry.load_id))

    def latest(self, where: str, most: int) -> list[Entry]:
        """Return so many of the table's entries that meet `where`, from the latest-dated run backwards."""
        columns, order = format.select_list(self.db.values, self.loads.columns), "l.run_time DESC, l.loaded_at DESC"
        query = f"SELECT {columns} FROM {self._loads} AS l WHERE {all_of(self.of_the_table, where)}"
        return list(map(format.as_entry, self._ask(f"{query} ORDER BY {order} LIMIT {most}")))

    def task_runs(self, where: str) -> str:
        """Spell a query for the task_run_id of the table's entries that meet `where`."""
        return f"SELECT task_run_id FROM {self._loads} WHERE {all_of(self.of_the_table, where)}"

    def summary(self, *aggregates: str) -> Sequence[Any]:
        """Work out aggregates over the table's entries."""
        [row] = self._ask(f"SELECT {', '.join(aggregates)} FROM {self._loads} WHERE {self.of_the_table}")
        return list(row)

    def marks_of(self, chains: Collection[int]) -> str:
        """Spell the rows that some chains have in the keys table, each with its load's chain and time."""
        members = f"SELECT * FROM {self._loads} WHERE {self.of_the_table} AND {among('chain', chains)} AND {IS_SETTLED}"
        return (
            "(SELECT k.key_digest, k.mark, l.chain, l.loaded_at\n"
            f"FROM {self.db.values.table(self.keys.name)} AS k JOIN ({members}) AS l ON l.load_id = k.load_id\n"
            f"WHERE k.mark <> {Mark.REJECTED})"
        )

    def count(self, where: str) -> int:
        return int(self._ask(f"SELECT COUNT(*) FROM {self._loads} WHERE {self.of_the_table} AND {where}")[0][0])

    def add(self, entry: Entry) -> None:
        values, row = self.db.values, format.as_row(self.db.values, entry)
        into = f"{self._loads} ({', '.join(map(values.quote, row))})"
        self._send([Statement("Record the load", f"INSERT INTO {into} VALUES ({', '.join(row.values())})")])

    def add_keys(self, entry: Entry, rows: Rows) -> None:
        rows = replace(rows, values={"load_id": str(entry.load_id), **rows.values})
        self._send(self.db.statements.insert(self.keys, rows), quiet=False)

    def settle(self, entry: Entry, where: str = EVERY_ROW) -> bool:
        """Put an entry in the place of its pending form. Tell whether that was still there."""
        row = format.as_row(self.db.values, entry)
        changed = {name: row[name] for name in (*entry.counts, "state", "owes_event", "details")}
        return self.update("Confirm the load", changed, all_of(self.only(entry), where)) > 0

    def undo(self, where: str) -> None:
        """Keep some of the table's entries as history only."""
        settled = all_of(self.of_the_table, f"state = {self.spell(State.LANDED)}", where)
        self.update("Retire old entries", {"state": self.spell(State.UNDONE)}, settled)

    def remove(self, entry: Entry) -> None:
        """Take back an entry whose load did not land."""
        self._send(self.db.statements.clear(self.loads, self.only(entry)))
        if entry.keeps_keys:
            self._send(self.db.statements.clear(self.keys, among("load_id", [entry.load_id])))

    def prune(self, now: datetime) -> None:
        """Remove the keys of the whole schema's old loads. Those of one chain go together."""
        loads, old = self._loads, f"loaded_at < {self.spell(now - _PRUNED_AFTER)}"
        needed = f"SELECT chain FROM {loads} WHERE keeps_keys = 1 AND chain IS NOT NULL AND NOT ({old})"
        query = f"SELECT load_id FROM {loads} WHERE keeps_keys = 1 AND {old} AND COALESCE(chain, 0) NOT IN ({needed})"
        if ids := [load_id for (load_id,) in self._ask(f"{query} LIMIT 1000")]:
            self._send(self.db.statements.clear(self.keys, among("load_id", ids)))
            self.update("Forget old keys", {"keeps_keys": "0"}, among("load_id", ids))

    @contextmanager
    def visit(self) -> Iterator[None]:
        """Read or write it outside a load."""
        if isinstance(self.db.protection, Transactions):
            self.db.protection.begin("etl-craft")
        yield
        if self._has_transactions:
            self.db.session.ask("COMMIT")

    def only(self, entry: Entry) -> str:
        return f"{self.of_the_table} AND lane = {self.spell(entry.lane)} AND load_id = {entry.load_id}"

    def update(self, step: str, values: Mapping[str, str], where: str) -> int:
        return self._send(self.db.statements.restamp(step, self.loads, values, where))

    @property
    def _loads(self) -> str:
        return self.db.values.table(self.loads.name)

    def _ask(self, query: str) -> Sequence[Any]:
        return self.db.session.run(Statement("Read the ledger", query, quiet=True, explain=self._explain)).rows

    def _send(self, statements: Iterable[Statement], *, quiet: bool = True) -> int:
        replies = (self._run(replace(statement, quiet=quiet, explain=self._explain)) for statement in statements)
        return sum(replies)

    def _run(self, statement: Statement) -> int:
        """Where each statement commits alone, one that loses to another table's load is just sent again."""
        for number in range(1, 1 if self._has_transactions else _MOST_SENDS):
            with suppress(ConflictError):
                return self.db.session.run(statement).count or 0
            self.db.session.control.back_off(number, longest=2)
        return self.db.session.run(statement).count or 0

    @property
    def _has_transactions(self) -> bool:
        return isinstance(self.db.protection, Transactions)

    def _explain(self, error: WarehouseError) -> LoadError:
        if not isinstance(error, DefinitionError):
            return error
        if not self.upgrade:
            return DefinitionError(
                f"this user cannot read {self.loads.name}, the record of loads of {self.table}: {error.reason}. "
                "Grant it SELECT on that table."
            )
        return DefinitionError(
            f"this user cannot make or use {self.loads.name}, the schema's record of loads: {error.reason}. "
            f"Run this once, on a connection whose user may create tables there and grant rights: {self.upgrade}"
        )


def _as_made(new: NewTable) -> Table:
    return Table(new.name, tuple(new.columns), "load_id")
