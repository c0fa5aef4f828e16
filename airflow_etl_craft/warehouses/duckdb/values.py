"""Expressions and types in DuckDB."""

import re
from typing import ClassVar

from airflow_etl_craft.schema import Kind, SqlType
from airflow_etl_craft.warehouses.base.values import Values

_WIDE_INTEGERS = ("hugeint", "utinyint", "usmallint", "uinteger", "ubigint", "uhugeint")
_FRACTION_DIGITS = {"TIMESTAMP_S": 0, "TIMESTAMP_MS": 3, "TIMESTAMP_NS": 9}
# Other types may call '30 days' and '1 month' equal, or hold text with a collation.
_EQUAL_ONLY_IF_SAME = re.compile(r"UUID|TIME|TIME_NS|BIT|BIGNUM|ENUM\(.*\)")
# The text of these does not tell 1 from '1'.
_HOLDS_SEVERAL_TYPES = re.compile(r"\bUNION\(|\bVARIANT\b")


class DuckDBValues(Values):
    own_kinds: ClassVar = {
        '"null"': Kind.NULL,
        **dict.fromkeys(map(str.lower, _FRACTION_DIGITS), Kind.TIMESTAMP),
        **dict.fromkeys(_WIDE_INTEGERS, Kind.INTEGER),
    }
    text_type = "VARCHAR"
    time_type = "TIMESTAMP WITH TIME ZONE"

    def fraction_digits(self, of: SqlType) -> int:
        return _FRACTION_DIGITS.get(of.sql, 6)

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, {self.literal(pattern)})"

    def without(self, text: str, pattern: str) -> str:
        return f"regexp_replace({text}, {self.literal(pattern)}, '', 'g')"

    def plain_text(self, value: str, of: SqlType) -> str:
        # The catalog does not show collations, so assume one.
        return f'({value if of.kind is Kind.TEXT else self.as_text(value)} COLLATE "binary")'

    def exact(self, value: str, of: SqlType) -> str:
        if _HOLDS_SEVERAL_TYPES.search(of.sql):
            return f"ROW({value}, {self.plain_text(value, of)})"
        if of.kind in (Kind.TEXT, Kind.JSON, Kind.OTHER) and not _EQUAL_ONLY_IF_SAME.fullmatch(of.sql):
            return self.plain_text(value, of)
        return value

    def sort_keys(self, value: str, of: SqlType) -> list[str]:
        native, *exact = super().sort_keys(value, of)
        if exact and of.sql.endswith((")", "]")):  # > and ORDER BY may disagree on nested values
            native = f"CASE WHEN {value} IS NOT NULL THEN create_sort_key({value}, 'ASC NULLS LAST') END"
        return [native, *exact]

    def same_key(self, left: str, right: str, of: SqlType) -> str:
        equals = "IS NOT DISTINCT FROM" if _HOLDS_SEVERAL_TYPES.search(of.sql) else "="
        return f"{self.exact(left, of)} {equals} {self.exact(right, of)}"

    def canonical(self, value: str, of: SqlType) -> str:
        if of.sql == f"{self.time_type}[]":
            return self.as_text(f"list_transform({value}, lambda item: {self.utc_clock('item')})")
        if _HOLDS_SEVERAL_TYPES.search(of.sql):
            held = f"variant_typeof({value}) || " if of.sql == "VARIANT" else ""
            return f"({held}{self.as_text(f'to_json({value})')} || {self.as_text(value)})"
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
            case Kind.TEXT | Kind.JSON | Kind.OTHER:
                return self.plain_text(value, of)
        return value
