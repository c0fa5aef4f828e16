"""Writes as data, and the statements that a warehouse turns them into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_etl_craft.errors import LoadError, WarehouseError
from airflow_etl_craft.schema import ROW_ID, Column, Dependent, SqlType, Table, TableName
from airflow_etl_craft.sqltext import Select

EVERY_ROW = "1 = 1"
NO_ROW = "1 = 0"
ROW_RIGHTS = "SELECT, INSERT, UPDATE, DELETE"
# The column of a scratch table that holds the target row's locator.
LOCATOR = "_etl_locator"
# Stands for the user's SELECT in a statement until it is sent. No other SQL can hold a NUL.
_PLACEHOLDER = "\0select\0"
BARE_SELECT = f"\n{_PLACEHOLDER}\n"  # the line break ends a closing comment
USER_SELECT = f"({BARE_SELECT})"


@dataclass(frozen=True)
class Statement:
    step: str  # what the log, an error or a test calls it
    sql: str
    select: Select | None = None  # what USER_SELECT stands for in it
    quiet: bool = False  # whether only a debug log shows it
    counted: bool = False  # whether its row count is the write's
    commits: bool = False  # whether it lands by itself, even inside a transaction
    publishes: bool = False  # whether it thereby lands the load, whose entry must come first
    cleanup: str | None = None  # a statement to send when the attempt ends, however it ends
    explain: Callable[[WarehouseError], LoadError] | None = None  # gives the error to raise if it is refused

    @property
    def text(self) -> str:
        return self.sql.replace(_PLACEHOLDER, self.select.text) if self.select else self.sql

    def bound(self, *, percent_signs_bind: bool) -> tuple[str, Any]:
        """Return the text and the parameters for a driver."""
        if self.select is None or not self.select.parameters:
            return self.text, None
        ours = self.sql.replace("%", "%%") if percent_signs_bind else self.sql
        return ours.replace(_PLACEHOLDER, self.select.text), self.select.parameters


@dataclass(frozen=True)
class Rows:
    """Some rows of a relation, which `where` and `values` know as ``s``."""

    step: str  # what the log calls writing them
    relation: str
    count: int | None  # None while they come straight from the user's SELECT
    where: str = EVERY_ROW
    values: Mapping[str, str] = field(default_factory=dict)  # by target column
    select: Select | None = None  # that SELECT, in that case


@dataclass(frozen=True)
class Changes:
    """Row-by-row writes. Updates and deletes find their target rows by `LOCATOR`, each at most once."""

    updates: tuple[Rows, ...] = ()
    deletes: tuple[Rows, ...] = ()
    inserts: tuple[Rows, ...] = ()

    @property
    def rows_inserted(self) -> int:
        return sum(rows.count or 0 for rows in self.inserts)

    @property
    def rows_updated(self) -> int:
        return sum(rows.count or 0 for rows in self.updates)

    @property
    def rows_deleted(self) -> int:
        return sum(rows.count or 0 for rows in self.deletes)

    def without_empty(self) -> Changes:
        parts = (self.updates, self.deletes, self.inserts)
        return Changes(*(tuple(rows for rows in part if rows.count != 0) for part in parts))


@dataclass(frozen=True)
class NewTable:
    """A table to create. row_id follows its columns."""

    name: TableName
    columns: Sequence[Column]
    properties: Mapping[str, Any] = field(default_factory=dict)
    lookups: Sequence[Sequence[Column]] = ()  # the column sets by which loads will search it
    updated_in_place: bool = False  # whether merges will update its rows
    needs_row_id: bool = True  # if not, a warehouse may leave it out
    audit_prefix: str = ""

    @property
    def row_id(self) -> str:
        return self.audit_prefix + ROW_ID

    def as_made(self, row_id_type: SqlType) -> Table:
        """Describe it without asking the warehouse, given the type of its row_id."""
        row_id = Column(self.row_id, row_id_type)
        return Table(self.name, (*self.columns, row_id), chosen_prefix=self.audit_prefix)


@dataclass(frozen=True)
class NewView:
    name: TableName
    select: Select
    columns: Sequence[Column]
    replaces: bool  # whether there is one already


@dataclass(frozen=True)
class Replacement:
    """A new table to take a name over, and what it keeps of the old one."""

    new: NewTable
    rows: Rows
    old: Table | None
    dependents: Sequence[Dependent]


def all_of(*conditions: str) -> str:
    return " AND ".join(condition for condition in conditions if condition != EVERY_ROW) or EVERY_ROW


def with_columns(relation: str, more: Mapping[str, str]) -> str:
    """Spell a relation with more columns, each worked out from its own row."""
    added = "".join(f",\n  {value} AS {name}" for name, value in more.items())
    return f"(SELECT s.*{added}\nFROM {relation} AS s)" if more else relation


def one_if(condition: str) -> str:
    """Spell a condition as a number, which every warehouse can store and which is never NULL."""
    return f"CASE WHEN {condition} THEN 1 ELSE 0 END"
