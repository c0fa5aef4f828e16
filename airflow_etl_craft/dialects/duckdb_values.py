"""Expressions and types in DuckDB."""

from __future__ import annotations

from typing import ClassVar

from airflow_etl_craft.dialects.values import Values
from airflow_etl_craft.schema import Kind, SqlType

_WIDE_INTEGERS = ("hugeint", "utinyint", "usmallint", "uinteger", "ubigint", "uhugeint")


class DuckDBValues(Values):
    own_kinds: ClassVar = {
        '"null"': Kind.NULL,
        **dict.fromkeys(("timestamp_s", "timestamp_ms", "timestamp_ns"), Kind.TIMESTAMP),
        **dict.fromkeys(_WIDE_INTEGERS, Kind.INTEGER),
    }
    text_type = "VARCHAR"
    time_type = "TIMESTAMP WITH TIME ZONE"

    def exact(self, value: str, of: SqlType) -> str:
        # The catalog does not show collations, so assume one.
        return f'{value} COLLATE "binary"' if of.kind is Kind.TEXT else value

    def same_key(self, left: str, right: str, of: SqlType) -> str:
        return f"{self.exact(left, of)} = {self.exact(right, of)}"

    def canonical(self, value: str, of: SqlType) -> str:
        if of.sql == f"{self.time_type}[]":
            return self.as_text(f"list_transform({value}, lambda item: {self.utc_clock('item')})")
        match of.kind:
            case Kind.DECIMAL if of.scale:
                # With no room before the point, DuckDB writes .5 for 0.5.
                text = self.as_text(value) if of.size else f"REPLACE({self.as_text(value)}, '.', '0.')"
                return self.without_trailing_zeros(text)
            case Kind.BOOLEAN:
                return f"CAST({value} AS INTEGER)"
            case Kind.INSTANT:
                return self.utc_clock(value)
            case Kind.BINARY:
                return f"lower(hex({value}))"
            case Kind.JSON | Kind.OTHER:
                return self.as_text(value)
        return self.exact(value, of)
