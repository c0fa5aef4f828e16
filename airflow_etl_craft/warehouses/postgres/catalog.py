"""Reading PostgreSQL's catalog."""

import string
from collections.abc import Sequence
from typing import Any

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.schema import ROW_ID, Column, Dependent, ForeignKey, Index, Table, TableName
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.warehouses.base import Catalog
from airflow_etl_craft.warehouses.base.names import SHAPE_TABLE, not_a_table
from airflow_etl_craft.warehouses.base.writes import USER_SELECT
from airflow_etl_craft.warehouses.postgres import queries

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_LONGEST_NAME = 63


def look_up(catalog: Catalog, query: str, table: TableName, column: str = ROW_ID) -> Sequence[Any]:
    """Ask one of the questions in `queries` about a table."""
    values = catalog.values
    return catalog.session.ask(query.format(table=values.literal(values.table(table)), column=values.literal(column)))


class PostgresCatalog(Catalog):
    column_names_have_case = True

    def address(self) -> str:
        connection = self.session.driver.hook.connection
        return f"postgres://{connection.host or 'localhost'}:{connection.port or 5432}"

    def fold(self, name: str, quoted: bool) -> str:
        return name if quoted else name.translate(_ASCII_LOWER)

    def check_name(self, name: str) -> None:
        if len(name.encode()) > _LONGEST_NAME:
            raise DefinitionError(f"PostgreSQL would cut {name!r} at {_LONGEST_NAME} bytes. Shorten the name.")

    def complete(self, parts: list[str]) -> tuple[str | None, str | None, str]:
        database, schema, name = super().complete(parts)
        if database != self.default_catalog:
            raise DefinitionError(
                f"the connection is to database {self.default_catalog!r}, not {database!r}. "
                f"Pass database={database!r}, or use another connection."
            )
        if len(parts) == 1:
            on_search_path = queries.SCHEMA_OF.format(table=self.values.literal(self.values.quote(name)))
            schema = next((found for (found,) in self.session.ask(on_search_path)), schema)
        return database, schema, name

    def has_schema(self, table: TableName) -> bool:
        return bool(self.session.ask(f"SELECT 1 FROM pg_namespace WHERE nspname = {self.values.literal(table.schema)}"))

    def describe(self, table: TableName) -> Table | None:
        columns = self.columns(table)
        found = look_up(self, queries.TABLE, table, Table(table, columns).row_id)
        if found and not columns and self.columns(table):
            return self.describe(table)  # it was made between the two questions
        for kind, has_children, comment, intercepted, has_keys in found:
            if kind not in ("r", "p"):
                raise not_a_table("view" if kind in ("v", "m") else "different kind of object")
            # A ctid is unique only within one partition.
            locator = None if has_children or kind == "p" else "ctid"
            return Table(table, columns, locator, has_keys or intercepted, comment, intercepted)
        return None

    def columns(self, table: TableName) -> tuple[Column, ...]:
        return tuple(
            Column(name, self.values.type(type_, collation, loose=loose), *rest)
            for name, type_, collation, loose, *rest in look_up(self, queries.COLUMNS, table)
        )

    def describe_select(self, select: Select, target: TableName) -> list[Column]:
        query = f"SELECT * FROM {USER_SELECT} AS s WITH NO DATA"
        statement = f"CREATE TEMPORARY TABLE {SHAPE_TABLE} ON COMMIT DROP AS {query}"
        self.session.ask(statement, "Read the SELECT's columns", select)
        return list(self.columns(TableName(None, "pg_temp", SHAPE_TABLE)))

    def dependents(self, table: Table) -> list[Dependent]:
        return [Dependent(*row) for row in look_up(self, queries.DEPENDENTS, table.name, table.row_id)]

    def view_text(self, view: TableName) -> str | None:
        return next((text for (text,) in look_up(self, queries.VIEW_TEXT, view)), None)

    def indexes(self, table: TableName) -> list[Index]:
        return [Index(name, unique, tuple(columns)) for name, unique, columns in look_up(self, queries.INDEXES, table)]

    def referring_keys(self, table: Table) -> list[ForeignKey]:
        found = look_up(self, queries.REFERRING_KEYS, table.name) if table.constrained else ()
        return [ForeignKey(name, TableName(None, schema, child), *rest) for name, schema, child, *rest in found]

    def reads(self, select: Select, tables: Sequence[TableName], target: TableName) -> list[TableName]:
        """The locks show it, even for a function's dynamic SQL. Until then a load only glances at a table."""
        self.session.ask(f"EXPLAIN SELECT * FROM {USER_SELECT} AS s", "Find what the SELECT reads", select)
        return [table for table in tables if look_up(self, queries.IS_LOCKED_BY_US, table)]

    def tables_among(self, names: Sequence[str], beside: TableName) -> set[str]:
        schema, listing = self.values.literal(beside.schema), ", ".join(map(self.values.literal, names))
        query = f"SELECT tablename FROM pg_tables WHERE schemaname = {schema} AND tablename IN ({listing})"
        return {name for (name,) in self.session.ask(query)}

    def glance(self, query: str, step: str) -> Sequence[Any]:
        # The planner expects matches all over the table and would scan for one, but a writer's rows lie together.
        self.session.ask("SAVEPOINT glancing; SET LOCAL enable_seqscan = off")
        rows = self.session.ask(query, step)
        self.session.ask("ROLLBACK TO glancing; RELEASE glancing")
        return rows
