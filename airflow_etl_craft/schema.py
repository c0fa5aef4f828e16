"""Tables, columns and types, as a warehouse reports them."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from airflow_etl_craft.errors import DefinitionError, listed

# The audit columns by which a table is known to be managed
RUN_COLUMNS = ("pipeline_run_id", "pipeline_id", "task_run_id")
ROW_ID = "row_id"


class Kind(Enum):
    """The families of types that convert, compare and hash alike."""

    TEXT = auto()
    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    BOOLEAN = auto()
    DATE = auto()
    TIMESTAMP = auto()
    INSTANT = auto()  # a timestamp with a time zone
    BINARY = auto()
    JSON = auto()
    NULL = auto()  # the type of a bare NULL
    OTHER = auto()


EXACT_NUMBERS = (Kind.INTEGER, Kind.DECIMAL)
NUMBERS = (*EXACT_NUMBERS, Kind.FLOAT)
POINTS_IN_TIME = (Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT)
# Every warehouse writes these as text without leaving anything out.
WRITTEN_IN_FULL = (Kind.TEXT, Kind.BOOLEAN, Kind.JSON, *EXACT_NUMBERS, *POINTS_IN_TIME)


@dataclass(frozen=True)
class SqlType:
    sql: str
    kind: Kind
    size: int | None = None  # characters of text, or digits before the point; None is unlimited
    scale: int | None = None  # digits after the point
    collation: str | None = None
    loose: bool = False  # whether = may equate different values, such as 'a' and 'A'


class Role(Enum):
    """What a new audit column is for, where a warehouse may store it specially."""

    HASH = auto()
    WRITER = auto()


@dataclass(frozen=True)
class Column:
    name: str
    type: SqlType
    default: str | None = None  # anything that fills the column when an INSERT leaves it out
    computed: bool = False  # then `default` is its expression
    comment: str | None = None
    required: bool = False  # NOT NULL
    invisible: bool = False  # to SELECT *
    role: Role | None = None


@dataclass(frozen=True)
class TableName:
    catalog: str | None
    schema: str
    name: str
    label: str = field(default="", compare=False)  # how a user would write it
    stand_in: str | None = field(default=None, compare=False)  # the scratch table that a dry run uses in its place

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True)
class Table:
    name: TableName
    columns: tuple[Column, ...]
    quick_locator: str | None = None  # a quicker way than row_id back to a row within one load
    constrained: bool = False  # whether keys or triggers make the order of writes matter
    comment: str | None = None
    intercepted: bool = False  # whether a trigger, rule or policy may skip, change or hide what is written
    chosen_prefix: str | None = None  # for audit columns that it does not have yet

    @cached_property
    def audit_prefix(self) -> str:
        return audit_prefix_of(self.columns) if self.chosen_prefix is None else self.chosen_prefix

    def stamp(self, name: str) -> Column | None:
        """Return the column that has an audit column's name in this table."""
        return self.get(self.audit_prefix + name)

    def stamp_name(self, name: str) -> str:
        column = self.stamp(name)
        return column.name if column else self.audit_prefix + name

    @property
    def row_id(self) -> str:
        return self.stamp_name(ROW_ID)

    @property
    def locator(self) -> str:
        return self.quick_locator or self.row_id

    def get(self, name: str) -> Column | None:
        return find_column(self.columns, name)

    def __getitem__(self, name: str) -> Column:
        return pick_column(self.columns, name, argument="the load", among="the table")


@dataclass(frozen=True)
class Dependent:
    """Something that dropping a table would remove or break."""

    label: str  # such as "view dw.active_customer"
    rebuild: str | None = None  # the statement that puts it on a new table, if there is one
    survives_a_swap: bool = False  # though it fares better if the old table is refilled
    allows_more_columns: bool = True

    @property
    def is_view(self) -> bool:
        return self.label.startswith("view ")


@dataclass(frozen=True)
class Index:
    name: str
    unique: bool
    columns: tuple[str | None, ...]  # None stands for an expression

    def serves(self, lookup: Sequence[Column]) -> bool:
        return self.columns[: len(lookup)] == tuple(column.name for column in lookup)


@dataclass(frozen=True)
class ForeignKey:
    name: str
    table: TableName  # that holds the referring rows
    columns: Sequence[str]
    parent_columns: Sequence[str]
    hides_rows: bool = False  # whether row security keeps some of them from this user

    @property
    def label(self) -> str:
        return f"foreign key {self.name} of {self.table.schema}.{self.table.name}"


def audit_prefix_of(columns: Sequence[Column]) -> str:
    """Find what the audit columns' names start with. Copies of another table's may stand before them."""
    names = [column.name.lower() for column in columns]
    prefixes = (name.removesuffix(RUN_COLUMNS[0]) for name in names if name.endswith(RUN_COLUMNS[0]))
    found = [prefix for prefix in prefixes if all(prefix + name in names for name in (*RUN_COLUMNS, ROW_ID))]
    return found[-1] if found and "" not in found else ""


def find_column(columns: Sequence[Column], name: str) -> Column | None:
    """Match a name exactly, or else to the only column that differs from it in letter case alone."""
    alike = [column for column in columns if column.name.lower() == name.lower()]
    if len(alike) == 1:
        return alike[0]
    return next((column for column in alike if column.name == name), None)


def pick_column(columns: Sequence[Column], name: str, *, argument: str, among: str) -> Column:
    """Find the column that an argument names, with or without quotes, or say which one was meant."""
    if column := find_column(columns, name) or find_column(columns, name.strip('"`')):
        return column
    names = [column.name for column in columns]
    nearest = difflib.get_close_matches(name, names, n=1)
    remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {listed(names)}."
    raise DefinitionError(f"{argument} names {name!r}, which is not a column of {among}. {remedy}")
