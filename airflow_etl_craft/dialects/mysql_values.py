"""Expressions in MySQL and MariaDB, whose casts warn where others fail, and whose text compares loosely."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import ClassVar

from sqlalchemy.dialects.mysql.base import MySQLDialect

from airflow_etl_craft.dialects.values import Values, utc_text
from airflow_etl_craft.schema import EXACT_NUMBERS, Column, Kind, SqlType

_SIZES = ("tiny", "", "medium", "long")
_ROOMY_TEXT = 255
_MOST_ROOMY_COLUMNS = 40  # a row's varchars may add up to 65,535 bytes
_NUMBER = "'^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)? *$'"


class MySQLValues(Values):
    preparer = MySQLDialect(paramstyle="named").identifier_preparer
    own_kinds: ClassVar = {
        "datetime": Kind.TIMESTAMP,
        "timestamp": Kind.INSTANT,
        "binary": Kind.BINARY,
        **{f"{size}text": Kind.TEXT for size in _SIZES},
        **{f"{size}blob": Kind.BINARY for size in _SIZES},
        **{f"{size}int unsigned": Kind.INTEGER for size in ("tiny", "small", "medium", "", "big")},
        "decimal unsigned": Kind.DECIMAL,
    }
    text_type = "longtext"
    time_type = "datetime(6)"
    widest_decimal = "decimal(65,30)"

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
        if sql.startswith(("enum(", "set(")):
            return SqlType(sql, Kind.TEXT, collation=collation, loose=True)
        # An integer's display width says nothing about its values.
        found = super().type(re.sub(r"int\(\d+\)", "int", sql), collation)
        return replace(found, loose=found.kind is Kind.TEXT)

    def roomy(self, columns: Sequence[Column]) -> list[Column]:
        def widened(column: Column) -> Column:
            if column.type.sql.startswith(("varchar", "char")) and (column.type.size or 0) < _ROOMY_TEXT:
                return replace(column, type=self.type(f"varchar({_ROOMY_TEXT})", column.type.collation))
            return column

        crowded = sum(column.type.kind is Kind.TEXT for column in columns) > _MOST_ROOMY_COLUMNS
        return list(columns if crowded else map(widened, columns))

    def label_type(self, width: int) -> SqlType:
        return self.type(f"varchar({width})", "utf8mb4_bin")

    def cast(self, value: str, to: SqlType) -> str:
        match to.kind:
            case Kind.TEXT if to.collation:
                return f"(CONVERT({value} USING {to.collation.split('_')[0]}) COLLATE {to.collation})"
            case Kind.TEXT:
                return self.as_text(value)
            case Kind.INTEGER:
                return f"CAST({value} AS DECIMAL(20, 0))"  # SIGNED would wrap around
            case Kind.TIMESTAMP | Kind.INSTANT:
                return f"CAST({value} AS DATETIME({to.scale or 0}))"
            case Kind.DECIMAL | Kind.FLOAT | Kind.DATE | Kind.JSON:
                return f"CAST({value} AS {to.sql.removesuffix(' unsigned')})"
        # There is no cast to the other types. Strict mode refuses what they cannot store.
        return f"CAST({value} AS {to.sql})" if re.fullmatch(r"time(\(\d\))?", to.sql) else value

    def convert(self, value: str, source: SqlType, to: SqlType) -> str:
        if source.kind is to.kind is Kind.TEXT:
            return value if source.collation == to.collation else self.cast(value, to)
        return value if source.kind is to.kind is Kind.INTEGER else super().convert(value, source, to)

    def utc_clock(self, instant: str) -> str:
        return f"CONVERT_TZ({instant}, @@session.time_zone, '+00:00')"

    def utc_instant(self, clock: str) -> str:
        return f"CONVERT_TZ({clock}, '+00:00', @@session.time_zone)"

    def loses(self, value: str, source: SqlType, to: SqlType) -> str | None:
        ways = [rounded] if (rounded := super().loses(value, source, to)) else []
        stored = self.convert(value, source, to)
        if ways and to.kind is Kind.INTEGER:
            bits = 8 * {"tiny": 1, "small": 2, "medium": 3, "": 4, "big": 8}[to.sql.split("int")[0]]
            low = 0 if "unsigned" in to.sql else -(2 ** (bits - 1))
            ways.append(f"{stored} NOT BETWEEN {low} AND {low + 2**bits - 1}")
        if source.kind is Kind.TEXT and to.kind in (*EXACT_NUMBERS, Kind.FLOAT):
            ways.append(f"LOWER({value}) NOT REGEXP {_NUMBER}")
        elif source.kind is Kind.TEXT and to.kind is not Kind.TEXT:
            ways.append(f"{stored} IS NULL AND {value} IS NOT NULL")
        elif source.kind is Kind.TEXT and source.collation != to.collation and not _is_unicode(to):
            ways.append(self.differs(self.as_text(stored), self.as_text(value), to))
        return " OR ".join(ways) or None

    def length(self, text: str) -> str:
        return f"CHAR_LENGTH({text})"

    def as_text(self, value: str) -> str:
        return f"CONVERT({value} USING utf8mb4)"

    def exact(self, value: str, of: SqlType) -> str:
        return f"CAST({value} AS BINARY)" if of.kind is Kind.TEXT else value

    def differs(self, left: str, right: str, of: SqlType) -> str:
        return self.is_not(self.exact(left, of), self.exact(right, of))

    def is_not(self, value: str, constant: str) -> str:
        return f"(NOT ({value} <=> {constant}))"

    def canonical(self, value: str, of: SqlType) -> str:
        match of.kind:
            case Kind.DECIMAL | Kind.TIMESTAMP | Kind.INSTANT:
                clock = self.utc_clock(value) if of.kind is Kind.INSTANT else value
                return self.without_trailing_zeros(clock) if of.scale else clock
            case Kind.FLOAT:
                return f"CAST({value} AS DOUBLE)"  # a FLOAT would show six digits only
            case Kind.BINARY:
                return f"LOWER(HEX({value}))"
            case Kind.OTHER if of.sql.startswith("bit"):
                return f"({value} + 0)"
            case Kind.TEXT | Kind.JSON | Kind.OTHER:
                return f"{self.as_text(value)} COLLATE utf8mb4_bin"
        return value

    def concat(self, parts: Sequence[str]) -> str:
        return f"CONCAT_WS('', {', '.join(parts)})"

    def without_trailing_zeros(self, text_with_point: str) -> str:
        return f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {text_with_point}))"


def _is_unicode(text: SqlType) -> bool:
    return (text.collation or "utf8mb4").startswith("utf8mb4")
