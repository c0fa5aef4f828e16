"""What an action hands to a publisher: the writes that must land together, and how to report them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from airflow_etl_craft.ledger.entry import Entry, State
from airflow_etl_craft.ledger.witnesses import Witnesses
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Column, SqlType, Table, TableName
from airflow_etl_craft.warehouses.base.names import digest
from airflow_etl_craft.warehouses.base.writes import Changes, NewTable, NewView, Replacement, Rows


@dataclass(frozen=True)
class Claim:
    """The rows that a load locks: one writer's, or else the whole table."""

    writer: str | None = None
    by_condition: bool = False
    may_overlap: bool = False  # whether a differently named writer may mean some of the same rows

    @property
    def lane(self) -> str:
        """Name the writer for the ledger, unless its loads may touch other writers' rows."""
        return "" if self.writer is None or self.may_overlap else digest(self.writer)


@dataclass(frozen=True)
class CreateTable:
    new: NewTable


@dataclass(frozen=True)
class ReplaceTable:
    replacement: Replacement
    allow_empty: bool


@dataclass(frozen=True)
class DropTable:
    table: Table


@dataclass(frozen=True)
class AddColumns:
    table: Table
    columns: Sequence[Column]


@dataclass(frozen=True)
class WidenColumn:
    table: Table
    column: Column
    type: SqlType
    labels: Sequence[str] = ()  # those to add to an enum instead. `type` is then one that would hold them.


@dataclass(frozen=True)
class ReplaceView:
    view: NewView


@dataclass(frozen=True)
class DropView:
    name: TableName


@dataclass(frozen=True)
class ExtendTable:
    """Add audit columns and indexes, and set `values` in the rows that meet `where`."""

    table: Table
    columns: Sequence[Column]
    lookups: Sequence[Sequence[Column]]
    values: Mapping[str, str]
    where: str


@dataclass(frozen=True)
class ReplaceRows:
    """Remove the rows that meet `where`, and insert `rows`."""

    table: Table
    where: str
    rows: Rows
    # Tells the old rows from the new. Rows that come straight from the SELECT go in first, as it may read the table.
    older: str | None = None


@dataclass(frozen=True)
class ChangeRows:
    """Write changes to rows that all meet `where`."""

    table: Table
    where: str
    changes: Changes
    reloads: bool = False  # whether rows that it deletes may be inserted again, which must not cascade


@dataclass(frozen=True)
class SetAside:
    """Replace rows of another table. Without a transaction, they land just before the load does."""

    write: ReplaceRows


type Definition = CreateTable | DropTable | AddColumns | WidenColumn | ExtendTable | DropView
type Write = Definition | ReplaceTable | ReplaceView | ReplaceRows | ChangeRows | SetAside


@dataclass(frozen=True)
class Written:
    """What the writes did, or in a dry run would have done."""

    inserted: int = 0
    removed: int = 0
    updated: int = 0
    restamped: int | None = None
    table_rows: int | None = None  # the table's rows afterwards, if that is known without counting


@dataclass(frozen=True)
class Record:
    """What a load adds to the ledger. The publisher fills in the counts and the witness."""

    entry: Entry
    witnesses: Witnesses  # the writer's rows
    keys: Sequence[Rows] = ()  # for the keys table
    undoes: Sequence[int] = ()  # the entries that no longer describe the table
    check: Callable[[], None] = lambda: None  # the last chance to refuse the load, once its SELECT has run
    # The condition for rows that the load took in but that another writer wrote, if there can be any
    others_rows: str | None = None

    def with_details(self, **details: Any) -> Record:
        return replace(self, entry=replace(self.entry, details=replace(self.entry.details, **details)))

    @property
    def is_idle(self) -> bool:
        return self.entry.state == State.IDLE

    def idle(self) -> Record:
        """Record a load that left the table to later runs, and so has no say in it."""
        entry = replace(self.entry, state=State.IDLE, keeps_keys=False, chain=None)
        return replace(self, entry=entry, keys=())


@dataclass(frozen=True)
class Plan:
    writes: Sequence[Write]
    # Called after the writes. In a transaction it may still refuse them, or return a plan that corrects them.
    conclude: Callable[[Written], Result | Plan]
    record: Record | None = None
    verify: Callable[[], None] = lambda: None  # called after the writes, to refuse what they left in the table
    # For a publisher without locks: a condition that fails its statement unless the rows are as the action saw them
    guard: str | None = None

    @classmethod
    def reporting(cls, result: Result, *writes: Write, record: Record | None = None) -> Plan:
        """Make a plan whose counts are known beforehand."""
        return cls(writes, lambda written: result, record)
