"""Reading DuckDB's catalog, in which names ignore letter case."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from airflow_etl_craft.schema import Column, Dependent, ForeignKey, Index, Table, TableName
from airflow_etl_craft.sqltext import Select, name_parts, tables_in
from airflow_etl_craft.warehouses.base import Catalog
from airflow_etl_craft.warehouses.base.names import not_a_table
from airflow_etl_craft.warehouses.base.writes import USER_SELECT
from airflow_etl_craft.warehouses.duckdb.driver import DuckDBDriver

_INDEXED_CONSTRAINTS = ("PRIMARY KEY", "UNIQUE", "FOREIGN KEY")
_SCANNED_TABLE = re.compile(r'"Table": ("(?:[^"\\]|\\.)*")')


class DuckDBCatalog(Catalog):
    def address(self) -> str:
        assert isinstance(self.session.driver, DuckDBDriver)
        return f"duckdb://{quote(self.session.driver.path)}"

    def complete(self, parts: list[str]) -> tuple[str | None, str | None, str]:
        """Take the spelling of whatever exists already."""
        schemas = self._schemas()
        catalog, schema, name = super().complete(parts)
        wanted = (str(catalog).lower(), str(schema).lower())
        if len(parts) == 2 and wanted not in schemas:
            wanted = (parts[0].lower(), "main")
        catalog, schema = schemas.get(wanted, (catalog, schema))
        stored = self.look_up("table_name", "duckdb_tables()", TableName(catalog, str(schema), name))
        return catalog, schema, stored[0][0] if stored else name

    def _schemas(self) -> dict[tuple[str, str], tuple[str, str]]:
        found = self.session.ask("SELECT database_name, schema_name FROM duckdb_schemas()")
        return {(catalog.lower(), schema.lower()): (catalog, schema) for catalog, schema in found}

    def has_schema(self, table: TableName) -> bool:
        return (str(table.catalog).lower(), table.schema.lower()) in self._schemas()

    def look_up(self, what: str, function: str, table: TableName, by: str = "table_name") -> Sequence[Any]:
        """Ask one of the catalog's table functions about a table."""
        catalog, schema, name = (self.values.literal(str(p)) for p in (table.catalog, table.schema, table.name))
        return self.session.ask(
            f"SELECT {what} FROM {function} WHERE lower(database_name) = lower({catalog}) "
            f"AND lower(schema_name) = lower({schema}) AND lower({by}) = lower({name})"
        )

    def describe(self, table: TableName) -> Table | None:
        found = self.look_up("index_count, comment", "duckdb_tables()", table)
        if not found:
            if self.look_up("1", "duckdb_views()", table, by="view_name"):
                raise not_a_table("view")
            return None
        [(indexes, comment)] = found
        described = "column_index, column_name, data_type, column_default, is_generated, comment, NOT is_nullable"
        columns = tuple(
            Column(name, self.values.type(type_), *rest)
            for _, name, type_, *rest in sorted(self.look_up(described, "duckdb_columns()", table))
        )
        has_triggers = bool(self.look_up("1", "duckdb_triggers()", table))
        # A column named rowid hides the real one.
        locator = None if any(column.name.lower() == "rowid" for column in columns) else "rowid"
        return Table(table, columns, locator, bool(indexes) or has_triggers, comment, has_triggers)

    def describe_select(self, select: Select, target: TableName) -> list[Column]:
        described = self.session.ask(f"DESCRIBE {USER_SELECT}", "Read the SELECT's columns", select)
        return [Column(name, self.values.type(type_)) for name, type_, *_ in described]

    def dependents(self, table: Table) -> list[Dependent]:
        name = table.name
        indexes = self.look_up("'index ' || index_name, sql", "duckdb_indexes()", name)
        triggers = self.look_up("'trigger ' || trigger_name", "duckdb_triggers()", name)
        constraints = self.look_up("constraint_type, constraint_text", "duckdb_constraints()", name)
        set_up_by_hand = (c for c in table.columns if (c.default or c.required) and c.name != table.row_id)
        return [
            *(Dependent(*row) for row in (*indexes, *triggers)),
            *(Dependent(f"constraint {text}") for kind, text in constraints if kind != "NOT NULL"),
            *(Dependent(f"the settings of column {column.name}") for column in set_up_by_hand),
            *(Dependent(f"view {view}") for view in self._views_naming(name)),
        ]

    def view_text(self, view: TableName) -> str | None:
        return next((text for (text,) in self.look_up("sql", "duckdb_views()", view, by="view_name")), None)

    def indexes(self, table: TableName) -> list[Index]:
        keys = self.look_up("constraint_type, constraint_text, constraint_column_names", "duckdb_constraints()", table)
        made = self.look_up("index_name, is_unique, expressions::VARCHAR[]", "duckdb_indexes()", table)
        return [
            *(Index(text, kind != "FOREIGN KEY", tuple(of)) for kind, text, of in keys if kind in _INDEXED_CONSTRAINTS),
            *(Index(name, unique, tuple(term.strip('"') for term in terms)) for name, unique, terms in made),
        ]

    def referring_keys(self, table: Table) -> list[ForeignKey]:
        return []  # nothing cascades here: DuckDB itself refuses to delete a row that is referred to

    def reads(self, select: Select, tables: Sequence[TableName], target: TableName) -> list[TableName]:
        # The first plan is from before the optimizer, which may answer from statistics and drop the scan.
        self.session.ask("SET explain_output = 'all'")
        explain = f"EXPLAIN (FORMAT json) SELECT * FROM {USER_SELECT} AS s"
        [(_, plan), *_] = self.session.ask(explain, "Find what the SELECT reads", select)
        # Quotes are left out on both sides, since the plan has them only where they are needed.
        scanned = {json.loads(name).replace('"', "").lower() for name in _SCANNED_TABLE.findall(plan)}
        return [table for table in tables if self.values.table(table).replace('"', "").lower() in scanned]

    def tables_among(self, names: Sequence[str], beside: TableName) -> set[str]:
        found = self.look_up("table_name", "duckdb_tables()", replace(beside, name=beside.schema), by="schema_name")
        return {name for (name,) in found} & set(names)

    def _views_naming(self, table: TableName) -> list[str]:
        # DuckDB records no dependency for a view, so read the text of those that mention the name.
        views = self.session.ask(
            "SELECT schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal "
            f"AND contains(lower(replace(sql, '\"\"', '\"')), lower({self.values.literal(table.name)}))"
        )
        return [
            f"{schema}.{view}"
            for schema, view, sql in views
            if (schema.lower(), view.lower()) != (table.schema.lower(), table.name.lower())
            and (not (read := tables_in(sql, "duckdb")) or any(self._means(name, schema, table) for name in read))
        ]

    def _means(self, written: str, in_schema: str, table: TableName) -> bool:
        """Tell whether a name in a view stands for a table. A bare name is looked for in the view's schema first."""
        if len(name_parts(written)) == 1:
            nearby = self.resolve(f"{self.values.quote(in_schema)}.{written}")
            if self.look_up("1", "duckdb_columns()", nearby):
                return nearby == table
        return self.resolve(written) == table
