"""Spelling writes, in standard SQL where there is one. Nothing here sends a write: the publisher does.

Each method yields its statements in order. It may read the catalog between them.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from airflow_etl_craft.errors import DataError, LoadError, WarehouseError
from airflow_etl_craft.schema import ROW_ID, Column, Dependent, SqlType, Table, TableName
from airflow_etl_craft.warehouses.base.catalog import Catalog
from airflow_etl_craft.warehouses.base.names import stand_in_for
from airflow_etl_craft.warehouses.base.values import Values
from airflow_etl_craft.warehouses.base.widening import wider_type
from airflow_etl_craft.warehouses.base.writes import (
    LOCATOR,
    USER_SELECT,
    NewTable,
    NewView,
    Replacement,
    Rows,
    Statement,
)

_LABEL = re.compile(r"'((?:[^']|'')*)'")


@dataclass(frozen=True)
class Statements(ABC):
    defines_comments: ClassVar[bool] = False  # whether a column's definition holds its comment
    most_digits: ClassVar[int] = 38  # of a decimal

    catalog: Catalog

    @property
    def values(self) -> Values:
        """The warehouse's expressions."""
        return self.catalog.values

    # Tables

    @abstractmethod
    def create_table(self, new: NewTable) -> Iterator[Statement]:
        """Create an empty table whose last column, row_id, numbers new rows."""

    @abstractmethod
    def extend(
        self, table: Table, columns: Sequence[Column], lookups: Sequence[Sequence[Column]]
    ) -> Iterator[Statement]:
        """Give an existing table more columns, any indexes that it lacks, and a filled row_id if it has none."""

    def create_schema(self, table: TableName) -> Iterator[Statement]:
        """Create a table's schema if it is missing."""
        if not self.catalog.has_schema(table):  # IF NOT EXISTS alone would need the right to create schemas
            yield Statement("Create the schema", f"CREATE SCHEMA IF NOT EXISTS {self.values.schema(table)}")

    def with_room_to_grow(self, columns: Sequence[Column], beside: Sequence[Column]) -> list[Column]:
        """Widen new columns whose size the warehouse took from one SELECT's literals."""
        return list(columns)

    def within_a_row(self, columns: Sequence[Column], beside: Sequence[Column]) -> list[Column]:
        """Give new columns types that leave room for the others, if rows have a size limit."""
        return list(columns)

    def first_free_row_id(self, table: Table) -> int:
        """Return the number from which `extend` may go on."""
        highest = f"SELECT COALESCE(MAX({self.values.quote(table.row_id)}), 0) FROM {self.values.table(table.name)}"
        return 1 + (int(self.catalog.session.ask(highest)[0][0]) if table.stamp(ROW_ID) else 0)

    def define(self, column: Column) -> str:
        """Spell a column's definition."""
        comment = self.defines_comments and column.comment
        return self.values.definition(column) + (f" COMMENT {self.values.literal(comment)}" if comment else "")

    def table_definition(self, new: NewTable, row_id_type: str | None, *more: str) -> str:
        """Spell CREATE TABLE with its columns, for `create_table` to build on."""
        row_id = [f"{self.values.quote(new.row_id)} {row_id_type}"] if row_id_type else []
        definitions = ",\n  ".join([*map(self.define, new.columns), *row_id, *more])
        return f"CREATE TABLE {self.values.table(new.name)} (\n  {definitions}\n)"

    def comment_on(self, table: TableName, columns: Sequence[Column]) -> Iterator[Statement]:
        """Give columns their comments."""
        for column in columns:
            if column.comment:
                name, text = self.values.quote(column.name), self.values.literal(column.comment)
                yield Statement("Comment", f"COMMENT ON COLUMN {self.values.table(table)}.{name} IS {text}")

    def add_columns(self, table: TableName, columns: Sequence[Column]) -> Iterator[Statement]:
        """Add columns, which another writer may be adding too."""
        for column in columns:
            statement = f"ALTER TABLE {self.values.table(table)} ADD COLUMN IF NOT EXISTS {self.define(column)}"
            yield Statement(f"Add column {column.name}", statement)
        if not self.defines_comments:
            yield from self.comment_on(table, columns)

    def wider(self, stored: SqlType, selected: SqlType) -> SqlType | None:
        """Return the type that `widen` can give a column, so that it holds the values of another."""
        return wider_type(self.values, stored, selected, self.most_digits)

    def widen(self, table: Table, column: Column, to: SqlType) -> Iterator[Statement]:
        """Change a column's type, and keep all else about it."""
        change = f"ALTER COLUMN {self.values.column(column)} SET DATA TYPE {self.values.spell_type(to)}"
        yield Statement(f"Widen column {column.name}", f"ALTER TABLE {self.values.table(table.name)} {change}")

    def labels(self, of: SqlType) -> list[str] | None:
        """Return the labels of an enum, or None for any other type."""
        is_an_enum = of.sql.lower().startswith("enum(") and of.sql.endswith(")")
        return [label.replace("''", "'") for label in _LABEL.findall(of.sql)] if is_an_enum else None

    def add_labels(self, table: Table, column: Column, labels: Sequence[str]) -> Iterator[Statement]:
        """Give an enum column more labels, which sort after those that it has."""
        listing = "".join(f",{self.values.literal(label)}" for label in labels)
        return self.widen(table, column, replace(column.type, sql=f"{column.type.sql[:-1]}{listing})"))

    def build_replacement(self, replacement: Replacement) -> Iterator[Statement]:
        """Write a whole new table, unseen by readers until `swap_in`."""
        rows, built = replacement.rows, stand_in_for(replacement.new.name)
        statement = f"CREATE TABLE {self.values.table(built)} AS\n{self.query(rows)}"
        yield Statement(rows.step, statement, rows.select, counted=True)
        yield from self.comment_on(built, replacement.new.columns)

    def swap_in(self, replacement: Replacement) -> Iterator[Statement]:
        """Put the new table in the old one's place, with all that it keeps of it."""
        name, old = replacement.new.name, replacement.old
        if old:
            yield from self.drop_table(old)
        rename = f"ALTER TABLE {self.values.table(stand_in_for(name))} RENAME TO {self.values.quote(name.name)}"
        yield Statement("Swap in the new table", rename)
        if old and old.comment:
            comment = f"COMMENT ON TABLE {self.values.table(name)} IS {self.values.literal(old.comment)}"
            yield Statement("Keep the comment", comment)
        yield from self.rebuild(replacement.dependents)

    def rebuild(self, dependents: Sequence[Dependent]) -> Iterator[Statement]:
        """Put the old table's indexes and the like on the new one."""
        for dependent in dependents:
            yield Statement(f"Rebuild {dependent.label}", str(dependent.rebuild), explain=partial(_misfit, dependent))

    def drop_table(self, table: Table) -> Iterator[Statement]:
        """Drop a table, and anything that we made to go with it."""
        yield Statement("Drop the table", f"DROP TABLE {self.values.table(table.name)}")

    def share(self, table: TableName, like: TableName) -> Iterator[Statement]:
        """Let everyone who has been granted writes to the table `like` read and write another."""
        return iter(())

    # Views

    def replace_view(self, view: NewView) -> Iterator[Statement]:
        """Make or replace a view, keeping its grants, its comment and whose rights it reads with."""
        yield self.view_definition(view)

    def view_definition(self, view: NewView, before: str = "", after: str = "", query: str = USER_SELECT) -> Statement:
        """Spell the statement for `replace_view`, with options before the word VIEW or after the name."""
        head = f"CREATE OR REPLACE {before}VIEW {self.values.table(view.name)}{after}"
        return Statement("Make the view", f"{head} AS {query}", view.select)

    def drop_view(self, view: TableName) -> Iterator[Statement]:
        """Drop a view."""
        yield Statement("Drop the view", f"DROP VIEW {self.values.table(view)}")

    # Rows

    def query(self, rows: Rows) -> str:
        """Spell a SELECT of rows, with their values under the table's names."""
        return self.values.select(rows.values, rows.relation, rows.where)

    def insert(self, table: Table, rows: Rows, options: str = "") -> Iterator[Statement]:
        """Insert rows."""
        columns = ", ".join(map(self.values.quote, rows.values))
        statement = f"INSERT INTO {self.values.table(table.name)} ({columns}){options}\n{self.query(rows)}"
        yield Statement(rows.step, statement, rows.select, counted=True)

    def update(self, table: Table, rows: Rows) -> Iterator[Statement]:
        """Update the rows that `rows` locates."""
        statement = (
            f"UPDATE {self.values.table(table.name)} AS t SET\n  {self.values.assignments(rows.values)}\n"
            f"FROM {rows.relation} AS s\nWHERE {self.located(table, rows)}"
        )
        yield Statement(rows.step, statement, counted=True)

    def delete(self, table: Table, rows: Rows) -> Iterator[Statement]:
        """Delete the rows that `rows` locates."""
        found = f"USING {rows.relation} AS s\nWHERE {self.located(table, rows)}"
        yield Statement(rows.step, f"DELETE FROM {self.values.table(table.name)} AS t\n{found}", counted=True)

    def clear(self, table: Table, where: str) -> Iterator[Statement]:
        """Delete rows that are about to be inserted again."""
        statement = f"DELETE FROM {self.values.table(table.name)} WHERE {where}"
        yield Statement("Remove the earlier rows", statement, counted=True)

    def restamp(self, step: str, table: Table, values: Mapping[str, str], where: str) -> Iterator[Statement]:
        """Set audit columns, and leave the rest of each row as it is."""
        statement = f"UPDATE {self.values.table(table.name)} SET\n  {self.values.assignments(values)}\nWHERE {where}"
        yield Statement(step, statement, counted=True)

    def located(self, table: Table, rows: Rows) -> str:
        """Spell the condition that joins the table, as ``t``, to the rows that locate its rows."""
        return f"{self.values.locator(table, 't')} = s.{LOCATOR} AND {rows.where}"


def _misfit(dependent: Dependent, error: WarehouseError) -> LoadError:
    return DataError(
        f"{dependent.label} does not fit the new table. Drop it first, or change the SELECT: {error.reason}"
    )
