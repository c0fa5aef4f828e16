"""Expressions and types in Trino, narrowed to what Iceberg stores."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import ClassVar

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.schema import Kind, SqlType
from airflow_etl_craft.warehouses.base.values import Values

_NESTED = ("array", "map", "row")
# Applied inside arrays, maps and rows too.
_AS_ICEBERG_STORES = {
    r"\b(var)?char\(\d+\)|\b(json|unknown)(?=[,)]|$)": "varchar",
    r"\b(tinyint|smallint)(?=[,)]|$)": "integer",
    r"\b(time|timestamp)\([0-5]\)": r"\1(6)",
}


class TrinoValues(Values):
    own_kinds: ClassVar = {"unknown": Kind.NULL}

    def type(self, sql: str, collation: str | None = None, *, loose: bool = False) -> SqlType:
        return super().type(sql.replace(", ", ","))

    def new_row_id(self) -> str:
        return "CAST(uuid() AS varchar)"

    def storable(self, source: SqlType) -> SqlType:
        if re.search(r"\btime(stamp)?\(([7-9]|1\d)\)", source.sql):
            raise DefinitionError(f"Iceberg would round {source.sql} to microseconds. Cast it in the SELECT.")
        sql = source.sql
        for pattern, stored in _AS_ICEBERG_STORES.items():
            sql = re.sub(pattern, stored, sql)
        return self.type(sql)

    def convert(self, value: str, source: SqlType, to: SqlType) -> str:
        if source.kind is Kind.JSON and to.kind is Kind.TEXT:
            return f"json_format({value})"
        return super().convert(value, source, to)

    def same_key(self, left: str, right: str, of: SqlType) -> str:
        # Here NaN does not equal itself, nor does an array that holds a NULL.
        if of.kind is Kind.FLOAT:
            return " = ".join(self.as_text(f"{side} + 0") for side in (left, right))  # -0 + 0 is 0
        if of.sql.startswith(_NESTED):
            return f"{self.canonical(left, of)} = {self.canonical(right, of)}"
        return super().same_key(left, right, of)

    def utc_clock(self, instant: str) -> str:
        return f"CAST({instant} AT TIME ZONE 'UTC' AS timestamp(6))"

    def utc_instant(self, clock: str) -> str:
        return f"with_timezone(CAST({clock} AS timestamp(6)), 'UTC')"

    def canonical(self, value: str, of: SqlType) -> str:
        match of.kind:
            case Kind.DECIMAL | Kind.TIMESTAMP if of.scale:
                return self.without_trailing_zeros(self.as_text(value))
            case Kind.INSTANT:
                return self.without_trailing_zeros(self.as_text(self.utc_clock(value)))
            case Kind.BOOLEAN:
                return self.as_text(f"CAST({value} AS integer)")
            case Kind.BINARY:
                return f"lower(to_hex({value}))"
            case Kind.OTHER if of.sql.startswith(_NESTED):
                # JSON has no place for some types, which therefore go as text.
                plain = re.sub(r"\b(time(stamp)?\(6\)( with time zone)?|uuid)(?=[,)])", "varchar", of.sql)
                return f"json_format(CAST(CAST({value} AS {plain}) AS json))"
        return self.as_text(value)

    def concat(self, parts: Sequence[str]) -> str:
        return f"concat_ws('', {', '.join(parts)})"

    def md5(self, text: str) -> str:
        return f"lower(to_hex(md5(to_utf8({text}))))"
