"""The writes that an action asks of a dialect, as data: one warehouse sends several statements, another one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_etl_craft.schema import Column, Dependent, Table, TableName

EVERY_ROW = "1 = 1"
NO_ROW = "1 = 0"
# The column of a scratch table that holds the target row's locator.
LOCATOR = "_etl_locator"


@dataclass(frozen=True)
class Claim:
    """The rows that a load locks: one writer's, or else the whole table."""

    writer: str | None = None
    may_overlap: bool = False  # whether a differently named writer may mean some of the same rows


@dataclass(frozen=True)
class Rows:
    """Some rows of a relation, which `where` and `values` know as ``s``."""

    step: str  # what the log calls writing them
    relation: str
    count: int | None  # None while they come straight from the user's SELECT
    where: str = EVERY_ROW
    values: Mapping[str, str] = field(default_factory=dict)  # by target column


@dataclass(frozen=True)
class Changes:
    """Row-by-row writes. Updates and deletes find their target rows by `LOCATOR`, each at most once."""

    updates: tuple[Rows, ...] = ()
    deletes: tuple[Rows, ...] = ()
    inserts: tuple[Rows, ...] = ()

    @property
    def growth(self) -> int:
        return sum(rows.count or 0 for rows in self.inserts) - sum(rows.count or 0 for rows in self.deletes)

    def without_empty(self) -> Changes:
        parts = (self.updates, self.deletes, self.inserts)
        return Changes(*(tuple(rows for rows in part if rows.count != 0) for part in parts))


@dataclass(frozen=True)
class Replacement:
    """A new table to take a name over, and what it keeps of the old one."""

    name: TableName
    columns: Sequence[Column]
    rows: Rows
    properties: Mapping[str, Any]
    old: Table | None
    dependents: Sequence[Dependent]


def with_columns(relation: str, more: Mapping[str, str]) -> str:
    """Spell a relation with more columns, each worked out from its own row."""
    added = "".join(f",\n  {value} AS {name}" for name, value in more.items())
    return f"(SELECT s.*{added}\nFROM {relation} AS s)" if more else relation
