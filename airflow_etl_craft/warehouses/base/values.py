"""Names, literals, types and comparisons in standard SQL. A warehouse overrides what it spells otherwise.

Comparing (`exact`), grouping (`grouping`), ordering (`sort_keys`) and hashing (`canonical`) are separate questions for
each type. None of them may call different values equal.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import ClassVar

from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.sql.compiler import IdentifierPreparer

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.schema import EXACT_NUMBERS, NUMBERS, WRITTEN_IN_FULL, Column, Kind, SqlType, Table, TableName

_KINDS = {
    Kind.TEXT: ("text", "varchar", "char", "character", "character varying"),
    Kind.DECIMAL: ("decimal", "numeric"),
    Kind.FLOAT: ("real", "float", "double", "double precision"),
    Kind.BOOLEAN: ("boolean",),
    Kind.DATE: ("date",),
    Kind.TIMESTAMP: ("timestamp", "timestamp without time zone"),
    Kind.INSTANT: ("timestamp with time zone",),
    Kind.BINARY: ("bytea", "blob", "varbinary"),
    Kind.JSON: ("json", "jsonb"),
}
# Digits that an integer type may need. Each type holds every type with fewer.
_INTEGER_DIGITS = {"tinyint": 3, "smallint": 5, "mediumint": 7, "int": 10, "integer": 10, "bigint": 19}
UTC_SUFFIX = " ?(Z|UTC|[+]00(:?00)?)"
ZONE_SUFFIX = " ?(Z|UTC|[-+][0-9]{2}(:?[0-9]{2})?)"
_TEXT_OR_CAST = re.compile(r"(?i)'(?:[^']|'')*'|::[\w ]+(\([\d,]+\))?|\bCAST\(| AS \w+(\([\d, ]+\))?\)")
_CALLS_SOMETHING = re.compile(r"(?i)\w\(|identity|current_|local|_user")
_TYPE_ARGUMENTS = re.compile(r"\((\d+)(?:,\s*(-?\d+))?\)")


class Values(ABC):
    """Spells expressions. It sends nothing."""

    # "named", or SQLAlchemy doubles every % in a name.
    preparer: ClassVar[IdentifierPreparer] = DefaultDialect(paramstyle="named").identifier_preparer
    own_kinds: ClassVar[dict[str, Kind]] = {}
    text_type: ClassVar[str] = "varchar"
    time_type: ClassVar[str] = "timestamp(6) with time zone"
    row_id_type: ClassVar[str] = "bigint"
    double_type: ClassVar[str] = "double precision"
    reads_zones: ClassVar[bool] = True  # whether text such as '2027-01-04 06:00+09:00' converts to the right instant
    longest_sorted: ClassVar[int | None] = None  # how many characters of a value a sort is sure to read

    def quote(self, name: str) -> str:
        """Spell a name."""
        return self.preparer.quote_identifier(name)

    def schema(self, table: TableName) -> str:
        """Spell the schema that a table is in."""
        return ".".join(self.quote(part) for part in (table.catalog, table.schema) if part)

    def table(self, table: TableName) -> str:
        """Spell a table's whole name."""
        return table.stand_in or f"{self.schema(table)}.{self.quote(table.name)}"

    def column(self, column: Column, alias: str | None = None) -> str:
        """Spell a column of the relation that has this alias."""
        return f"{alias}.{self.quote(column.name)}" if alias else self.quote(column.name)

    def columns(self, columns: Iterable[Column], alias: str | None = None) -> str:
        """Spell a list of columns."""
        return ", ".join(self.column(column, alias) for column in columns)

    def locator(self, table: Table, alias: str) -> str:
        """Spell the column, real or hidden, by which a load finds a row again."""
        return f"{alias}.{self.quote(table.locator)}"

    def definition(self, column: Column) -> str:
        """Spell a nullable column with its type."""
        return f"{self.quote(column.name)} {self.spell_type(column.type)}"

    def spell_type(self, of: SqlType) -> str:
        """Spell a type with its collation."""
        return f"{of.sql} COLLATE {of.collation}" if of.collation else of.sql

    def select(self, values: Mapping[str, str], relation: str, where: str = "1 = 1") -> str:
        """Spell a query for named values of a relation, which they know as ``s``."""
        selected = ",\n  ".join(f"{value} AS {self.quote(name)}" for name, value in values.items())
        return f"SELECT\n  {selected}\nFROM {relation} AS s\nWHERE {where}"

    def assignments(self, values: Mapping[str, str], alias: str | None = None) -> str:
        """Spell what follows SET."""
        prefix = f"{alias}." if alias else ""
        return ",\n  ".join(f"{prefix}{self.quote(name)} = {value}" for name, value in values.items())

    def new_row_id(self) -> str:
        """Spell row_id for a row that the table will not number itself."""
        return "ROW_NUMBER() OVER ()"

    def literal(self, text: str) -> str:
        """Spell text."""
        if "\0" in text:
            raise DefinitionError(f"{text!r} holds a NUL character, which SQL cannot. Remove it.")
        return "'" + text.replace("'", "''") + "'"

    def moment(self, time: datetime, to: SqlType) -> str:
        """Spell a time for a column of the given type. A type without a zone holds UTC."""
        return self.cast(f"'{utc_text(time)}{'+00:00' if to.kind is Kind.INSTANT else ''}'", to)

    def type(self, sql: str, collation: str | None = None, *, loose: bool = False) -> SqlType:
        """Read a type as the warehouse's catalog writes it."""
        name = _TYPE_ARGUMENTS.sub("", sql).lower()
        arguments = _TYPE_ARGUMENTS.search(sql)
        size, scale = (int(arguments[1]), int(arguments[2] or 0)) if arguments else (None, None)
        kind = self.own_kinds.get(name) or next((k for k in _KINDS if name in _KINDS[k]), Kind.OTHER)
        if name in _INTEGER_DIGITS:
            kind, size, scale = Kind.INTEGER, _INTEGER_DIGITS[name], 0
        elif kind is Kind.INTEGER:
            size, scale = None, 0
        elif kind is Kind.DECIMAL and size is not None:
            size -= scale or 0
        elif kind in (Kind.TIMESTAMP, Kind.INSTANT):
            size, scale = None, size
        return SqlType(sql, kind, size, scale, collation, loose)

    def storable(self, source: SqlType) -> SqlType:
        """Return the nearest type to a SELECT's that a table can hold."""
        return self.type(self.text_type) if source.kind is Kind.NULL else source

    def label_type(self, width: int) -> SqlType:
        """Choose the type of an audit column that holds text."""
        return self.type(self.text_type)

    def cast(self, value: str, to: SqlType) -> str:
        """Spell the warehouse's own conversion."""
        return f"CAST({value} AS {to.sql})"

    def convert(self, value: str, source: SqlType, to: SqlType) -> str:
        """Spell a value as a column of another type would store it, whatever the session's time zone."""
        if source.sql == to.sql:
            return value
        if (source.kind is Kind.JSON and to.kind in NUMBERS) or (source.kind, to.kind) == (Kind.FLOAT, Kind.DECIMAL):
            value = self.plain_text(value, source)  # the direct cast may drop digits, or make some up
        elif source.kind is Kind.TEXT and to.kind is Kind.INSTANT:
            in_utc = self.utc_instant(self.cast(value, replace(to, sql="timestamp(6)", kind=Kind.TIMESTAMP)))
            has_zone = self.matches(self.plain_text(value, source), f":[0-9.]+{ZONE_SUFFIX}$")
            value = f"CASE WHEN {has_zone} THEN {self.cast(value, to)} ELSE {in_utc} END"
        elif source.kind is Kind.INSTANT and to.kind in (Kind.DATE, Kind.TIMESTAMP):
            value = self.utc_clock(value)
        elif source.kind in (Kind.DATE, Kind.TIMESTAMP) and to.kind is Kind.INSTANT:
            value = self.utc_instant(value)
        return self.cast(value, to)

    def utc_clock(self, instant: str) -> str:
        """Spell what a clock in UTC shows at an instant."""
        return f"({instant} AT TIME ZONE 'UTC')"

    def in_utc(self, time: str, of: SqlType) -> str:
        """Spell a time for Python to read with the function `in_utc`, whatever the session's zone."""
        return self.utc_clock(time) if of.kind is Kind.INSTANT else time

    def utc_instant(self, clock: str) -> str:
        """Spell the instant at which a clock in UTC shows a time."""
        return f"(CAST({clock} AS timestamp) AT TIME ZONE 'UTC')"

    def as_stored(self, value: str, source: SqlType, to: SqlType) -> str | None:
        """Spell a value as a column of another type would store it, or None if only storing it can tell."""
        return self.convert(value, source, to)

    def always_fits(self, source: SqlType, to: SqlType) -> bool:
        """Tell whether a conversion is known to be exact. Any other is checked, value by value."""
        if source.sql == to.sql or source.kind is Kind.NULL:
            return True
        if to.sql in (self.text_type, "character varying"):
            return source.kind in WRITTEN_IN_FULL and source.sql != "bpchar"
        if to.sql.startswith(("varchar(", "character varying(")) and to.kind is Kind.TEXT:
            return source.kind is Kind.TEXT and _within(source.size, to.size)
        if to.kind in (Kind.TIMESTAMP, Kind.INSTANT):
            return source.kind is to.kind and self.fraction_digits(source) <= self.fraction_digits(to)
        if to.kind is Kind.INTEGER:
            return source.kind is Kind.INTEGER and to.size is not None and _within(source.size, to.size)
        if to.kind is Kind.DECIMAL and "unsigned" not in to.sql:
            return source.kind in EXACT_NUMBERS and _within(source.size, to.size) and _within(source.scale, to.scale)
        return False

    def may_be_misread(self, value: str, of: SqlType) -> tuple[str, str] | None:
        """Spell a condition for values that this session cannot copy exactly, and say why. None if there are none."""
        return None

    def fraction_digits(self, of: SqlType) -> int:
        """Say how many digits after the seconds a time or a timestamp keeps."""
        return next((digits for digits in (of.size, of.scale) if digits is not None), 6)

    def length(self, text: str) -> str:
        """Spell the number of characters in text."""
        return f"LENGTH({text})"

    def as_text(self, value: str) -> str:
        """Spell a value as text."""
        return f"CAST({value} AS {self.text_type})"

    def plain_text(self, value: str, of: SqlType) -> str:
        """Spell a value's whole text, free of any collation."""
        return self.as_text(value)

    def matches(self, text: str, pattern: str) -> str:
        """Spell the condition that a regular expression matches somewhere in text."""
        return f"regexp_like({text}, {self.literal(pattern)})"

    def without(self, text: str, pattern: str) -> str:
        """Remove every match of a regular expression."""
        return f"regexp_replace({text}, {self.literal(pattern)}, '')"

    def exact(self, value: str, of: SqlType) -> str:
        """Spell a value so that it equals only itself, whatever its collation."""
        return value

    def grouping(self, value: str, of: SqlType) -> str:
        """Spell a value for GROUP BY and PARTITION BY, so that it is grouped only with itself."""
        return self.exact(value, of)

    def sort_keys(self, value: str, of: SqlType) -> list[str]:
        """Spell a value so that it sorts as a column of its type does, and ties only with itself."""
        return list(dict.fromkeys([value, self.exact(value, of)]))

    def differs(self, left: str, right: str, of: SqlType) -> str:
        """Spell the condition that two values, either of which may be NULL, are not the same."""
        return f"{self.exact(left, of)} IS DISTINCT FROM {self.exact(right, of)}"

    def is_filled(self, value: str) -> str:
        """Spell the condition that a value is not NULL."""
        return f"{value} IS NOT NULL"

    def is_not(self, value: str, constant: str) -> str:
        """Spell inequality that also holds for NULL."""
        return f"{value} IS DISTINCT FROM {constant}"

    def same_key(self, left: str, right: str, of: SqlType) -> str:
        """Spell exact equality in a way that an index can serve."""
        if of.loose:
            return f"{left} = {right} AND {self.exact(left, of)} = {self.exact(right, of)}"
        return f"{left} = {right}"

    def later(self, time: str, other: str) -> str:
        """Spell the later of two times, of which `other` may be NULL."""
        return f"CASE WHEN {other} > {time} THEN {other} ELSE {time} END"

    @abstractmethod
    def canonical(self, value: str, of: SqlType) -> str:
        """Spell a value's text in the hash format, which docs/audit-columns.md defines."""

    def concat(self, parts: Sequence[str]) -> str:
        """Join text, skipping NULLs."""
        return f"CONCAT({', '.join(parts)})"

    def md5(self, text: str) -> str:
        """Spell the MD5 of UTF-8 text, in lower-case hex."""
        return f"MD5({text})"

    def digest(self, text: str) -> str:
        """Spell 32 characters that stand for text in the ledger."""
        return self.md5(text)

    def inline(self, rows: Sequence[Mapping[str, str]]) -> str:
        """Spell a relation of constant rows, which all have the same names."""
        listing = ",\n  ".join(f"({', '.join(row.values())})" for row in rows)
        return f"(SELECT * FROM (VALUES\n  {listing}) AS v ({', '.join(rows[0])}))"

    def no_rows(self, columns: Iterable[Column]) -> str:
        """Spell an empty relation."""
        nulls = {column.name: self.cast("NULL", column.type) for column in columns}
        return f"({self.select(nulls, '(SELECT 1 AS one)', '1 = 0')})"

    def constant_default(self, column: Column) -> str | None:
        """Spell what a new row has in a column that is left out, or None if each row may get a value of its own."""
        if column.computed or _CALLS_SOMETHING.search(_TEXT_OR_CAST.sub("", column.default or "")):
            return None
        return self.cast(column.default or "NULL", column.type)

    def without_trailing_zeros(self, text_with_point: str) -> str:
        """Turn '1.50' into '1.5', and '1.00' into '1'."""
        return f"RTRIM(RTRIM({text_with_point}, '0'), '.')"


def utc_text(time: datetime) -> str:
    return time.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")


def in_utc(clock: datetime) -> datetime:
    return clock.replace(tzinfo=UTC)


def _within(small: int | None, large: int | None) -> bool:
    return large is None or (small is not None and small <= large)
