"""Expressions and types in Trino, narrowed to what Iceberg stores."""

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
    row_id_type = "varchar"
    double_type = "double"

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

    def plain_text(self, value: str, of: SqlType) -> str:
        text = self.as_text(value)
        if of.sql != "real":
            return text
        # A real's own text has seven digits, which is not always enough.
        return f"IF(CAST({text} AS real) = {value}, {text}, {self.as_text(f'CAST({value} AS double)')})"

    def grouping(self, value: str, of: SqlType) -> str:
        return self.canonical(value, of) if of.sql.startswith(_NESTED) else value  # a window must be able to sort it

    def sort_keys(self, value: str, of: SqlType) -> list[str]:
        if of.kind is Kind.FLOAT:  # NaN sorts last, but is not greater than anything
            return [f"IF(is_nan({value}), infinity(), {value})", f"is_nan({value})"]
        return super().sort_keys(value, of)

    def same_key(self, left: str, right: str, of: SqlType) -> str:
        # Here NaN does not equal itself, nor does an array that holds a NULL.
        if of.kind is Kind.FLOAT:
            return " = ".join(self.as_text(f"CAST({side} AS double) + 0") for side in (left, right))  # -0 + 0 is 0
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
                if re.search(r"\bvarbinary[,)]", of.sql):
                    raise DefinitionError(
                        f"Trino cannot hash {of.sql}. Turn its binary values into text, with to_hex()."
                    )
                # JSON has no place for some types, which therefore go as text.
                plain = re.sub(r"\b(time(stamp)?\(6\)( with time zone)?|uuid)(?=[,)])", "varchar", of.sql)
                return f"json_format(CAST(CAST({value} AS {plain}) AS json))"
        return self.plain_text(value, of)

    def concat(self, parts: Sequence[str]) -> str:
        return f"concat_ws('', {', '.join(parts)})"

    def md5(self, text: str) -> str:
        return f"lower(to_hex(md5(to_utf8({text}))))"
