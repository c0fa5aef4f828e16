"""Expressions and types in PostgreSQL."""

from dataclasses import replace
from typing import ClassVar

from airflow_etl_craft.schema import Kind, SqlType, TableName
from airflow_etl_craft.warehouses.base.values import Values

# Many other types have no = at all, or one that calls '1 day' and '24 hours' the same.
_EQUAL_ONLY_IF_SAME = ("uuid", "jsonb")


class PostgresValues(Values):
    own_kinds: ClassVar = {"citext": Kind.TEXT, "bpchar": Kind.TEXT, "name": Kind.TEXT}
    text_type = "text"
    time_type = "timestamp with time zone"

    def schema(self, table: TableName) -> str:
        return self.quote(table.schema)

    def literal(self, text: str) -> str:
        # E'' means the same whatever standard_conforming_strings says.
        return "E" + super().literal(text.replace("\\", "\\\\")) if "\\" in text else super().literal(text)

    def type(self, sql: str, collation: str | None = None, *, loose: bool = False) -> SqlType:
        found = super().type(sql, collation)
        compared_as_text = found.kind is Kind.OTHER and sql not in _EQUAL_ONLY_IF_SAME
        return replace(found, loose=loose or compared_as_text or sql in ("citext", "bpchar"))

    def convert(self, value: str, source: SqlType, to: SqlType) -> str:
        converted = super().convert(value, source, to)
        if to.kind is Kind.TEXT and source.collation != to.collation:
            return f"({converted} COLLATE {to.collation or self.quote('default')})"
        return converted

    def matches(self, text: str, pattern: str) -> str:
        return f"({text} ~ {self.literal(pattern)})"

    def without(self, text: str, pattern: str) -> str:
        return f"regexp_replace({text}, {self.literal(pattern)}, '', 'g')"

    def plain_text(self, value: str, of: SqlType) -> str:
        # Without a length, bpchar stores trailing blanks as they come, but its cast to text drops them.
        text = f"textin(bpcharout({value}))" if of.sql == "bpchar" else self.as_text(value)
        return f'({text} COLLATE "C")'

    def exact(self, value: str, of: SqlType) -> str:
        if of.kind in (Kind.TEXT, Kind.JSON, Kind.OTHER) and of.sql not in _EQUAL_ONLY_IF_SAME:
            return self.plain_text(value, of)
        return value

    def is_filled(self, value: str) -> str:
        return self.is_not(value, "NULL")  # IS NOT NULL would look inside a composite value

    def sort_keys(self, value: str, of: SqlType) -> list[str]:
        native, *exact = super().sort_keys(value, of)
        if exact and of.kind is Kind.OTHER and not of.sql.endswith("]"):
            # In an array, > agrees with ORDER BY for every type, and a composite of NULLs is not taken for NULL.
            native = f"CASE WHEN {self.is_filled(value)} THEN ARRAY[{value}] END"
        return [native, *exact]

    def canonical(self, value: str, of: SqlType) -> str:
        if of.sql.endswith("with time zone[]") and of.sql.startswith("timestamp"):
            in_utc = self.as_text(f"ARRAY(SELECT {self.utc_clock('item')} FROM unnest({value}) AS item)")
            # As in any array's text, the bounds show unless it is a plain list.
            is_list = f"array_ndims({value}) = 1 AND array_lower({value}, 1) = 1"
            bounds = f"CASE WHEN NOT ({is_list}) THEN array_dims({value}) END"
            return f"CASE WHEN {value} IS NOT NULL THEN CONCAT({bounds}, {in_utc}) END"
        match of.kind:
            case Kind.DECIMAL:
                return f"trim_scale({value})"
            case Kind.BOOLEAN:
                return f"CAST({value} AS integer)"
            case Kind.INSTANT:
                return self.utc_clock(value)
            case Kind.BINARY:
                return f"encode({value}, 'hex')"
            case Kind.TEXT | Kind.JSON | Kind.OTHER:
                return self.plain_text(value, of)
        return value


class OtherEncodingValues(PostgresValues):
    """For a database whose text is not UTF-8, which the hash format is."""

    def md5(self, text: str) -> str:
        return f"md5(convert_to({text}, 'UTF8'))"
