"""Expressions in MySQL and MariaDB, whose casts warn where others fail, and whose text compares loosely."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import ClassVar

from sqlalchemy.dialects.mysql.base import MySQLDialect

from airflow_etl_craft.schema import POINTS_IN_TIME, Column, Kind, SqlType
from airflow_etl_craft.warehouses.base.values import UTC_SUFFIX, Values, utc_text

_SIZES = ("tiny", "", "medium", "long")
_INTEGER_BYTES = {"tiny": 1, "small": 2, "medium": 3, "": 4, "big": 8}
_CASTS_BY_ITS_NAME = re.compile(r"date|json|time(\(\d\))?|uuid|inet[46]")
HELD_AS_BYTES = re.compile("geom|point|linestring|polygon|multi|vector")
_LABEL = re.compile(r"'(?:[^']|'')*'")


class MySQLValues(Values):
    preparer = MySQLDialect(paramstyle="named").identifier_preparer
    own_kinds: ClassVar = {
        "datetime": Kind.TIMESTAMP,
        "timestamp": Kind.INSTANT,
        "binary": Kind.BINARY,
        **{f"{size}text": Kind.TEXT for size in _SIZES},
        **{f"{size}blob": Kind.BINARY for size in _SIZES},
        **{f"{size}int unsigned": Kind.INTEGER for size in _INTEGER_BYTES},
        "decimal unsigned": Kind.DECIMAL,
        "float unsigned": Kind.FLOAT,
        "double unsigned": Kind.FLOAT,
    }
    text_type = "longtext"
    time_type = "datetime(6)"
    double_type = "double"
    reads_zones = False  # MariaDB cannot, and MySQL converts to the session's zone
    longest_sorted = 250  # a sort reads 1,024 bytes of each value by default

    def definition(self, column: Column) -> str:
        return f"{super().definition(column)} NULL"  # some servers make a timestamp NOT NULL unless told

    def new_row_id(self) -> str:
        return "NULL"  # even a table that is written all at once has its AUTO_INCREMENT

    def literal(self, text: str) -> str:
        plain = super().literal(text)
        # Hex means the same whatever NO_BACKSLASH_ESCAPES says.
        return f"_utf8mb4 X'{text.encode().hex()}'" if "\\" in text else plain

    def moment(self, time: datetime, to: SqlType) -> str:
        # A literal is read once, and a cast again for every row.
        clock = f"TIMESTAMP '{utc_text(time)}'"
        if to.scale != 6:
            clock = self.cast(clock, to)
        return self.utc_instant(clock) if to.kind is Kind.INSTANT else clock

    def type(self, sql: str, collation: str | None = None, *, loose: bool = False) -> SqlType:
        if sql in ("binary(0)", "varbinary(0)"):
            return SqlType(sql, Kind.NULL)
        if has_labels(sql):
            return SqlType(sql, Kind.TEXT, collation=collation, loose=True)
        # An integer's display width says nothing about its values.
        found = super().type(re.sub(r"int\(\d+\)", "int", sql).removesuffix(" zerofill"), collation)
        shown = sql if sql.endswith(" zerofill") else found.sql
        return replace(found, sql=shown, loose=found.kind in (Kind.TEXT, Kind.BINARY, Kind.OTHER))

    def label_type(self, width: int) -> SqlType:
        return self.type(f"varchar({width})", "utf8mb4_bin")

    def fraction_digits(self, of: SqlType) -> int:
        return of.scale or of.size or 0

    def cast(self, value: str, to: SqlType) -> str:
        match to.kind:
            case Kind.TEXT if to.collation:
                return f"(CONVERT({value} USING {character_set(to)}) COLLATE {to.collation})"
            case Kind.TEXT:
                return self.as_text(value)
            case Kind.INTEGER:
                return f"CAST({value} AS DECIMAL(20, 0))"  # SIGNED would wrap around
            case Kind.DECIMAL:
                return f"CAST({value} AS {to.sql.split()[0]})"
            case Kind.FLOAT:
                return f"CAST({value} AS {'FLOAT' if to.sql.startswith('float') else 'DOUBLE'})"
            case Kind.TIMESTAMP | Kind.INSTANT:
                return f"CAST({value} AS DATETIME({to.scale or 0}))"
        # There is no cast to the other types. A check stores the value to see what they make of it.
        return f"CAST({value} AS {to.sql})" if _CASTS_BY_ITS_NAME.fullmatch(to.sql) else value

    def convert(self, value: str, source: SqlType, to: SqlType) -> str:
        if source.kind is to.kind is Kind.TEXT and not (has_labels(source.sql) and source.sql != to.sql):
            return value if source.collation == to.collation else self.cast(value, to)
        if source.kind is to.kind is Kind.INTEGER:
            return value
        if source.kind is Kind.INSTANT and to.kind not in POINTS_IN_TIME:
            value = self.utc_clock(value)
        elif source.kind is Kind.TEXT and to.kind in POINTS_IN_TIME:
            value = self.without(self.plain_text(value, source), f"{UTC_SUFFIX}$")
        elif has_labels(source.sql):
            value = self.as_text(value)  # an enum would give its number
        return super().convert(value, source, to)

    def always_fits(self, source: SqlType, to: SqlType) -> bool:
        if to.kind is not Kind.TEXT or source.kind is Kind.NULL:
            return super().always_fits(source, to)
        if character_set(to) not in ("utf8mb4", character_set(source)):
            return False
        if has_labels(to.sql):
            return source.sql == to.sql
        holds_any_varchar = (
            to.sql in ("text", "mediumtext") and source.kind is Kind.TEXT and (source.size or 2**16) < 2**14
        )
        return holds_any_varchar or super().always_fits(source, to)

    def as_stored(self, value: str, source: SqlType, to: SqlType) -> str | None:
        """A cast does not pad, relabel or clip a value as a column does, so this is known only for common pairs."""
        if source.kind is to.kind is Kind.INTEGER:
            bits = 8 * _INTEGER_BYTES[to.sql.split("int")[0]]
            low = 0 if "unsigned" in to.sql else -(2 ** (bits - 1))
            return f"CASE WHEN {value} BETWEEN {low} AND {low + 2**bits - 1} THEN {value} END"
        if source.kind is Kind.TEXT and to.sql.startswith("varchar") and character_set(to) == "utf8mb4":
            return f"LEFT({value}, {to.size})"
        return None

    def utc_clock(self, instant: str) -> str:
        return f"CONVERT_TZ({instant}, @@session.time_zone, '+00:00')"

    def utc_instant(self, clock: str) -> str:
        return f"CONVERT_TZ({clock}, '+00:00', @@session.time_zone)"

    def length(self, text: str) -> str:
        return f"CHAR_LENGTH({text})"

    def as_text(self, value: str) -> str:
        return f"CONVERT({value} USING utf8mb4)"

    def plain_text(self, value: str, of: SqlType) -> str:
        return f"({self.as_text(self.utc_clock(value) if of.kind is Kind.INSTANT else value)} COLLATE utf8mb4_bin)"

    def matches(self, text: str, pattern: str) -> str:
        return f"({text} REGEXP {self.literal(pattern)})"

    def exact(self, value: str, of: SqlType) -> str:
        if of.sql.startswith("bit"):
            return f"({value} + 0)"
        if of.kind is Kind.FLOAT and of.sql != "double":
            return f"CAST({value} AS DOUBLE)"  # a FLOAT(5,2) compares to two decimals only
        return f"CAST({value} AS BINARY)" if of.kind in (Kind.TEXT, Kind.BINARY, Kind.JSON, Kind.OTHER) else value

    def grouping(self, value: str, of: SqlType) -> str:
        # Grouping may sort, and a sort reads only the start of a long value.
        is_long = of.kind in (Kind.TEXT, Kind.BINARY, Kind.JSON) and (of.size or math.inf) > 255
        exact = self.exact(value, of)
        return f"SHA2({exact}, 256)" if is_long or HELD_AS_BYTES.match(of.sql) else exact

    def sort_keys(self, value: str, of: SqlType) -> list[str]:
        # Such a column sorts by its labels' places, but compares as text.
        labels = _LABEL.findall(of.sql)
        if of.sql.startswith("enum("):
            return [f"FIELD({value}, {', '.join(labels)})"]
        if of.sql.startswith("set("):
            return [f"({' | '.join(f'(FIND_IN_SET({label}, {value}) > 0) << {n}' for n, label in enumerate(labels))})"]
        return super().sort_keys(value, of)

    def differs(self, left: str, right: str, of: SqlType) -> str:
        return self.is_not(self.exact(left, of), self.exact(right, of))

    def is_not(self, value: str, constant: str) -> str:
        return f"(NOT ({value} <=> {constant}))"

    def canonical(self, value: str, of: SqlType) -> str:
        number = f"({value} + 0)" if of.sql.startswith("bit") or of.sql.endswith("zerofill") else value
        match of.kind:
            case Kind.DECIMAL | Kind.TIMESTAMP | Kind.INSTANT:
                clock = self.utc_clock(value) if of.kind is Kind.INSTANT else number
                return self.without_trailing_zeros(clock) if of.scale else clock
            case Kind.FLOAT:
                return f"CAST({value} AS DOUBLE)"  # a FLOAT would show six digits only
            case Kind.BINARY | Kind.OTHER if of.kind is Kind.BINARY or HELD_AS_BYTES.match(of.sql):
                return f"LOWER(HEX({value}))"
            case Kind.TEXT | Kind.JSON | Kind.OTHER:
                return self.plain_text(number, of)
        return number

    def concat(self, parts: Sequence[str]) -> str:
        return f"CONCAT_WS('', {', '.join(parts)})"

    def digest(self, text: str) -> str:
        return self.cast(f"LEFT(SHA2({text}, 256), 32)", self.label_type(32))  # a delete must work without MD5()

    def inline(self, rows: Sequence[Mapping[str, str]]) -> str:
        selects = (f"SELECT {', '.join(f'{value} AS {name}' for name, value in row.items())}" for row in rows)
        return "(" + "\nUNION ALL ".join(selects) + ")"

    def constant_default(self, column: Column) -> str | None:
        # The catalog shows a constant without its quotes.
        if column.computed or re.search(r"(?i)\(.*\)|auto_increment|current_timestamp", column.default or ""):
            return None
        return self.cast("NULL" if column.default is None else self.literal(column.default), column.type)

    def without_trailing_zeros(self, text_with_point: str) -> str:
        return f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {text_with_point}))"


class ShiftingZoneValues(MySQLValues):
    """For a session whose clocks may go back. The server reads a TIMESTAMP as what those clocks show."""

    def may_be_misread(self, value: str, of: SqlType) -> tuple[str, str] | None:
        if of.kind is not Kind.INSTANT:
            return None
        clock = f"CAST({value} AS DATETIME(6))"
        again = (self.utc_instant(f"{self.utc_clock(clock)} + INTERVAL {shift} MINUTE") for shift in (-60, -30, 30, 60))
        return f"{clock} IN ({', '.join(again)})", (
            "the session's time zone shows that time twice, as its clocks go back. "
            """Add this to the connection's extra: "init_command": "SET time_zone = '+00:00'\""""
        )


def has_labels(type_sql: str) -> bool:
    return type_sql.startswith(("enum(", "set("))


def character_set(text: SqlType) -> str:
    return (text.collation or "utf8mb4").split("_")[0]
