"""Writes in DuckDB, where row_id comes from a sequence beside the table."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft.schema import ROW_ID, Column, Kind, Role, Table, TableName
from airflow_etl_craft.warehouses.base import Statements
from airflow_etl_craft.warehouses.base.names import digest
from airflow_etl_craft.warehouses.base.writes import NewTable, NewView, Rows, Statement
from airflow_etl_craft.warehouses.duckdb.catalog import DuckDBCatalog

SEQUENCE_PREFIX = "_etl_craft_row_id_"


@dataclass(frozen=True)
class DuckDBStatements(Statements):
    catalog: DuckDBCatalog

    def define(self, column: Column) -> str:
        # Hashes hardly shrink, and trying takes a tenth of a load's time.
        return super().define(column) + (" USING COMPRESSION uncompressed" if column.role is Role.HASH else "")

    def create_table(self, new: NewTable) -> Iterator[Statement]:
        """It makes no indexes, since joins here do not use them."""
        row_id = None
        if new.needs_row_id:
            create_sequence, next_id = self._new_sequence(new.name, start=1)
            yield create_sequence
            row_id = f"BIGINT DEFAULT {next_id}"
        yield Statement("Create the table", self.table_definition(new, row_id))
        yield from self.comment_on(new.name, new.columns)

    def extend(
        self, table: Table, columns: Sequence[Column], lookups: Sequence[Sequence[Column]]
    ) -> Iterator[Statement]:
        row_id = self.values.quote(table.row_id)
        yield from self.add_columns(table.name, columns)
        if self.catalog.generates_row_ids(table):
            return
        create_sequence, next_id = self._new_sequence(table.name, self.first_free_row_id(table))
        yield create_sequence
        change = f"ALTER {row_id} SET" if table.stamp(ROW_ID) else f"ADD COLUMN {row_id} BIGINT"
        yield Statement("Number the rows", f"ALTER TABLE {self.values.table(table.name)} {change} DEFAULT {next_id}")

    def _new_sequence(self, table: TableName, start: int) -> tuple[Statement, str]:
        """Spell the creation of a sequence for row ids, and its next value."""
        taken = {name for (name,) in self.catalog.session.ask("SELECT sequence_name FROM duckdb_sequences()")}
        names = (f"{SEQUENCE_PREFIX}{digest(table.name.lower())}_{number}" for number in itertools.count(1))
        name = next(name for name in names if name not in taken)
        create = Statement("Create a sequence", f"CREATE SEQUENCE {self.values.schema(table)}.{name} START {start}")
        # The default leaves out the catalog, whose name changes with the file's.
        return create, f"nextval({self.values.literal(f'{self.values.quote(table.schema)}.{name}')})"

    def drop_table(self, table: Table) -> Iterator[Statement]:
        yield from super().drop_table(table)
        row_id = table.stamp(ROW_ID)
        if row_id and (ours := re.search(rf"{SEQUENCE_PREFIX}\w+", row_id.default or "")):
            yield Statement("Drop its sequence", f"DROP SEQUENCE {self.values.schema(table.name)}.{ours[0]}")

    def replace_view(self, view: NewView) -> Iterator[Statement]:
        comments = self.catalog.look_up("comment", "duckdb_views()", view.name, by="view_name")
        yield self.view_definition(view)
        for comment in (comment for (comment,) in comments if comment):
            yield Statement(
                "Keep the comment", f"COMMENT ON VIEW {self.values.table(view.name)} IS {self.values.literal(comment)}"
            )

    def update(self, table: Table, rows: Rows) -> Iterator[Statement]:
        """Setting a nested or indexed column deletes and inserts the row, which a foreign key to it forbids.

        So on a table that may have one, such columns are set only in the rows where they change.
        """
        if not (moving := self._columns_that_move_a_row(table, rows)):
            yield from super().update(table, rows)
            return
        moves = " OR ".join(
            self.values.differs(self.values.column(c, "t"), rows.values[c.name], c.type) for c in moving
        )
        others = {name: value for name, value in rows.values.items() if table[name] not in moving}
        yield from super().update(table, replace(rows, where=f"{rows.where} AND NOT ({moves})", values=others))
        yield from super().update(table, replace(rows, where=f"{rows.where} AND ({moves})"))

    def _columns_that_move_a_row(self, table: Table, rows: Rows) -> list[Column]:
        if not table.constrained:
            return []
        indexed = {name for index in self.catalog.indexes(table.name) for name in index.columns}
        written = (column for column in table.columns if column.name in rows.values)
        return [column for column in written if column.type.kind is Kind.OTHER or column.name in indexed]
