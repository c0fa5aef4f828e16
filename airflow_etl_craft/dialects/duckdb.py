"""DuckDB, in a file."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from airflow_etl_craft import audit
from airflow_etl_craft.dialects.base import Dialect
from airflow_etl_craft.dialects.duckdb_driver import DuckDBDriver
from airflow_etl_craft.dialects.duckdb_values import DuckDBValues
from airflow_etl_craft.dialects.names import digest, not_a_table
from airflow_etl_craft.dialects.writes import Rows
from airflow_etl_craft.schema import Column, Dependent, Index, Kind, Table, TableName
from airflow_etl_craft.sqltext import name_parts, tables_in

_SHARE_WORTH_MOVING = 0.05
_INDEXED = ("PRIMARY KEY", "UNIQUE", "FOREIGN KEY")


class DuckDB(Dialect):
    driver = DuckDBDriver
    values = DuckDBValues()
    sqlglot = "duckdb"
    inserts_from_a_stage = True  # numbering any rows but a bare table's holds the whole statement to one thread

    def start(self) -> None:
        [(self.user, self.default_catalog, self.default_schema)] = self.session.quiet(
            "SELECT current_user, current_database(), current_schema()"
        ).rows

    def address(self) -> str:
        assert isinstance(self.session.driver, DuckDBDriver)
        return f"duckdb://{quote(self.session.driver.path)}"

    def complete(self, parts: list[str]) -> tuple[str | None, str | None, str]:
        """Names ignore letter case here, so take the spelling of whatever exists already."""
        schemas = {
            (catalog.lower(), schema.lower()): (catalog, schema)
            for catalog, schema in self.session.quiet("SELECT database_name, schema_name FROM duckdb_schemas()").rows
        }
        catalog, schema, name = super().complete(parts)
        wanted = (str(catalog).lower(), str(schema).lower())
        if len(parts) == 2 and wanted not in schemas:
            wanted = (parts[0].lower(), "main")
        catalog, schema = schemas.get(wanted, (catalog, schema))
        stored = self._ask("table_name", "duckdb_tables()", TableName(catalog, str(schema), name))
        return catalog, schema, stored[0][0] if stored else name

    def _ask(self, what: str, function: str, table: TableName, by: str = "table_name") -> Sequence[Any]:
        catalog, schema, name = (self.values.literal(str(p)) for p in (table.catalog, table.schema, table.name))
        return self.session.quiet(
            f"SELECT {what} FROM {function} WHERE lower(database_name) = lower({catalog}) "
            f"AND lower(schema_name) = lower({schema}) AND lower({by}) = lower({name})"
        ).rows

    def describe(self, table: TableName) -> Table | None:
        found = self._ask("index_count, comment", "duckdb_tables()", table)
        if not found:
            if self._ask("1", "duckdb_views()", table, by="view_name"):
                raise not_a_table("view")
            return None
        [(indexes, comment)] = found
        described = "column_index, column_name, data_type, column_default, is_generated, comment, NOT is_nullable"
        columns = tuple(
            Column(name, self.values.type(type_), default, computed, *rest)
            for _, name, type_, default, computed, *rest in sorted(self._ask(described, "duckdb_columns()", table))
        )
        has_triggers = bool(self._ask("1", "duckdb_triggers()", table))
        # A column named rowid hides the real one.
        locator = audit.ROW_ID if any(column.name.lower() == "rowid" for column in columns) else "rowid"
        return Table(table, columns, locator, bool(indexes) or has_triggers, comment, has_triggers)

    def describe_select(self, relation: str) -> list[Column]:
        reply = self.session.quiet(f"DESCRIBE {relation}", "Read the SELECT's columns")
        return [Column(name, self.values.type(type_)) for name, type_, *_ in reply.rows]

    def dependents(self, table: Table) -> list[Dependent]:
        name = table.name
        indexes = self._ask("'index ' || index_name, sql", "duckdb_indexes()", name)
        triggers = self._ask("'trigger ' || trigger_name", "duckdb_triggers()", name)
        constraints = self._ask("constraint_type, constraint_text", "duckdb_constraints()", name)
        set_up_by_hand = (c for c in table.columns if (c.default or c.required) and c.name != audit.ROW_ID)
        return [
            *(Dependent(*row) for row in (*indexes, *triggers)),
            *(Dependent(f"constraint {text}") for kind, text in constraints if kind != "NOT NULL"),
            *(Dependent(f"the settings of column {column.name}") for column in set_up_by_hand),
            *(Dependent(f"view {view}") for view in self._views_reading(name)),
        ]

    def indexes(self, table: TableName) -> list[Index]:
        keys = self._ask("constraint_type, constraint_text, constraint_column_names", "duckdb_constraints()", table)
        found = [Index(text, kind != "FOREIGN KEY", tuple(names)) for kind, text, names in keys if kind in _INDEXED]
        for name, unique, terms in self._ask(
            "index_name, is_unique, expressions::VARCHAR[]", "duckdb_indexes()", table
        ):
            found.append(Index(name, unique, tuple(term.strip('"') for term in terms)))
        return found

    def reads(self, relation: str, table: TableName) -> bool:
        # The first plan is from before the optimizer, which may answer from statistics and drop the scan.
        self.session.quiet("SET explain_output = 'all'")
        [(_, plan), *_] = self.session.quiet(f"EXPLAIN (FORMAT json) SELECT * FROM {relation} AS s").rows
        scanned = (json.loads(name) for name in re.findall(r'"Table": ("(?:[^"\\]|\\.)*")', plan))
        return any(self.resolve(name) == table for name in scanned)

    def _views_reading(self, table: TableName) -> list[str]:
        # DuckDB records no dependency for a view, so read the text of those that mention the name.
        views = self.session.quiet(
            "SELECT schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal "
            f"AND contains(lower(replace(sql, '\"\"', '\"')), lower({self.values.literal(table.name)}))"
        ).rows
        return [
            f"{schema}.{view}"
            for schema, view, sql in views
            if not (read := tables_in(sql, self.sqlglot)) or any(self._means(name, schema, table) for name in read)
        ]

    def _means(self, written: str, in_schema: str, table: TableName) -> bool:
        if len(name_parts(written)) == 1:
            nearby = self.resolve(f"{self.values.quote(in_schema)}.{written}")
            if self._ask("1", "duckdb_columns()", nearby):
                return nearby == table
        return self.resolve(written) == table

    def sparse_scratch(
        self, step: str, relation: str, always: Sequence[str], sometimes: Mapping[str, str], when: str
    ) -> str:
        # A NULL takes as much room as a value here, so pack them all into one list, which is empty when NULL.
        packed = "[struct_pack(\n    " + ",\n    ".join(f"{name} := {v}" for name, v in sometimes.items()) + "\n  )]"
        table = super().sparse_scratch(step, relation, always, {"_etl_packed": packed}, when)
        return f"(SELECT {', '.join(always)}, UNNEST(_etl_packed[1]) FROM {table})"

    def count_keys(self, relation: str, key: Sequence[Column]) -> str:
        values = self.exactly(key)
        if len(key) == 1 and key[0].type.sql in ("INTEGER", "BIGINT"):
            # Ids are usually dense, and a bitmap of them is ten times as quick as a hash table.
            extent = f"SELECT MIN({values}), MAX({values}), COUNT({values}) FROM {relation} AS s"
            [(low, high, count)] = self.session.quiet(extent).rows
            if count and high - low < min(64 * count, 2**29):
                return f"bit_count(bitstring_agg(CAST({values} AS BIGINT) - CAST({low} AS BIGINT), 0, {high - low}))"
        return f"COUNT(DISTINCT hash({values}))"

    def define(self, column: Column) -> str:
        # Hashes hardly shrink, and trying takes a tenth of a load's time.
        is_hash = column.name == "hash_key" and column.type.kind is Kind.TEXT
        return super().define(column) + (" USING COMPRESSION uncompressed" if is_hash else "")

    def _sequence(self, table: TableName) -> str:
        return f"_etl_craft_row_id_{digest(table.name.lower())}"

    def _new_sequence(self, table: TableName, start: int = 1) -> str:
        """Create a sequence for row ids, and spell its next value."""
        # The default leaves out the catalog, whose name changes with the file's.
        taken = {name for (name,) in self.session.quiet("SELECT sequence_name FROM duckdb_sequences()").rows}
        name = next(name for n in itertools.count(1) if (name := f"{self._sequence(table)}_{n}") not in taken)
        self.session.write("Create a sequence", f"CREATE SEQUENCE {self.spell_schema(table)}.{name} START {start}")
        return f"nextval({self.values.literal(f'{self.values.quote(table.schema)}.{name}')})"

    def define_row_id(self, table: TableName) -> str:
        return f"{audit.ROW_ID} BIGINT DEFAULT {self._new_sequence(table)}"

    def add_row_ids(self, table: Table) -> None:
        name = self.spell(table.name)
        if not table.get(audit.ROW_ID):
            self.session.write("Add row_id", f"ALTER TABLE {name} ADD COLUMN {self.define_row_id(table.name)}")
            return
        [(start,)] = self.session.quiet(f"SELECT COALESCE(MAX(row_id), 0) + 1 FROM {name}").rows
        default = self._new_sequence(table.name, start)
        self.session.write("Number new rows", f"ALTER TABLE {name} ALTER row_id SET DEFAULT {default}")

    def drop_table(self, table: Table) -> None:
        super().drop_table(table)
        row_id = table.get(audit.ROW_ID)
        if row_id and (ours := re.search(r"_etl_craft_row_id_\w+", row_id.default or "")):
            self.session.write("Drop its sequence", f"DROP SEQUENCE {self.spell_schema(table.name)}.{ours[0]}")

    def insert(self, table: Table, rows: Rows) -> int:
        # nextval() would hold the insert to one thread too, so number the rows and then catch it up.
        next_id = table[audit.ROW_ID].default or ""
        if "_etl_craft_row_id_" not in next_id or self.session.control.dry_run:
            return super().insert(table, rows)
        [(first, span)] = self.session.quiet(f"SELECT {next_id}, (SELECT COUNT(*) FROM {rows.relation} AS s)").rows
        numbered = f"(SELECT *, ROW_NUMBER() OVER () AS _etl_number FROM {rows.relation} AS s)"
        values = {**rows.values, audit.ROW_ID: f"{first - 1} + s._etl_number"}
        inserted = super().insert(table, replace(rows, relation=numbered, values=values))
        self.session.quiet(f"SELECT MAX({next_id}) FROM range({span} - 1)")
        return inserted

    def update(self, table: Table, rows: Rows) -> int | None:
        if self.session.control.dry_run:
            return super().update(table, rows)
        if table.constrained or table.locator != "rowid":
            return self._update_in_place(table, rows)
        joined = f"{self.spell(table.name)} AS t, {rows.relation}"
        matched = Rows(rows.step, joined, rows.count, self.located(table, rows), rows.values)
        [(size,)] = self._ask("estimated_size", "duckdb_tables()", table.name)
        if (rows.count or 0) > size * _SHARE_WORTH_MOVING:
            return super().update(table, replace(rows, values=self._without_unchanged_text(table, matched)))
        # An UPDATE rewrites every block of each column that it touches. Moving a few rows writes only them.
        kept = {c.name: f"t.{self.values.quote(c.name)}" for c in table.columns if not c.computed}
        super().insert(table, replace(matched, values=kept | dict(rows.values)))
        return self.delete(table, replace(rows, step="Remove their old copies"))

    def _update_in_place(self, table: Table, rows: Rows) -> int | None:
        """Setting a nested or indexed column deletes and inserts the row, which a foreign key to it forbids."""
        indexed = {name for index in self.indexes(table.name) for name in index.columns}
        moving = [
            c for c in table.columns if c.name in rows.values and (c.type.kind is Kind.OTHER or c.name in indexed)
        ]
        if not moving:
            return super().update(table, rows)
        moves = " OR ".join(
            self.values.differs(f"t.{self.values.quote(c.name)}", rows.values[c.name], c.type) for c in moving
        )
        others = {name: value for name, value in rows.values.items() if table[name] not in moving}
        stayed = super().update(table, replace(rows, where=f"{rows.where} AND NOT ({moves})", values=others))
        return (stayed or 0) + (super().update(table, replace(rows, where=f"{rows.where} AND ({moves})")) or 0)

    def _without_unchanged_text(self, table: Table, matched: Rows) -> dict[str, str]:
        """Setting text to what it is already costs several times as much as finding that out."""
        texts = [c for c in table.columns if c.type.kind is Kind.TEXT and c.name in matched.values]
        stored = {c.name: f"t.{self.values.quote(c.name)}" for c in texts}
        differ = ", ".join(
            f"bool_or({self.values.differs(stored[c.name], matched.values[c.name], c.type)})" for c in texts
        )
        [changed] = self.session.quiet(f"SELECT {differ} FROM {matched.relation} AS s WHERE {matched.where}").rows
        unchanged = {column.name for column, differs in zip(texts, changed, strict=True) if not differs}
        return {name: value for name, value in matched.values.items() if name not in unchanged}
