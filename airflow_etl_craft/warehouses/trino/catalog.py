"""Reading Trino's catalog."""

import json
from collections.abc import Sequence
from typing import Any

from airflow_etl_craft.schema import ROW_ID, Column, Dependent, ForeignKey, Index, Table, TableName
from airflow_etl_craft.sqltext import Select, name_parts, selects_a_star, tables_in
from airflow_etl_craft.warehouses.base import Catalog, Values
from airflow_etl_craft.warehouses.base.names import not_a_table
from airflow_etl_craft.warehouses.base.writes import USER_SELECT, Statement


def in_schema(values: Values, what: str, view: str, table: TableName, where: str) -> str:
    """Spell a question to information_schema about a table's schema."""
    column = "schema_name" if view == "schemata" else "table_schema"
    return (
        f"SELECT {what} FROM {values.quote(str(table.catalog))}.information_schema.{view} "
        f"WHERE {column} = {values.literal(table.schema)} AND {where}"
    )


class TrinoCatalog(Catalog):
    def address(self) -> str:
        connection = self.session.driver.hook.connection
        return f"trino://{connection.host}:{connection.port or 8080}"

    def fold(self, name: str, quoted: bool) -> str:
        return name.lower()

    def _look_up(self, what: str, view: str, table: TableName, where: str) -> Sequence[Any]:
        return self.session.ask(in_schema(self.values, what, view, table, where))

    def has_schema(self, table: TableName) -> bool:
        return bool(self._look_up("1", "schemata", table, "TRUE"))

    def describe(self, table: TableName) -> Table | None:
        for (kind,) in self._look_up("table_type", "tables", table, f"table_name = {self.values.literal(table.name)}"):
            if kind == "VIEW":
                raise not_a_table("view")
            described = self.session.ask(f"DESCRIBE {self.values.table(table)}")
            columns = (Column(name, self.values.type(t), comment=note or None) for name, t, _, note in described)
            return Table(table, tuple(columns))
        return None

    def describe_select(self, select: Select, target: TableName) -> list[Column]:
        no_rows = Statement(
            "Read the SELECT's columns", f"SELECT * FROM {USER_SELECT} AS s LIMIT 0", select, quiet=True
        )
        return [Column(name.lower(), self.values.type(of)) for name, of, *_ in self.session.run(no_rows).description]

    def dependents(self, table: Table) -> list[Dependent]:
        # Only in the table's own schema: listing a whole lake's views can take minutes.
        name = table.name
        mentions = f"strpos(lower(view_definition), {self.values.literal(name.name)}) > 0"

        def means_table(written: str) -> bool:
            parts = [part.lower() for part, _ in name_parts(written)]
            return parts == [name.catalog, name.schema, name.name][-len(parts) :]

        return [
            Dependent(f"view {name.schema}.{view}", allows_more_columns=not selects_a_star(sql, "trino"))
            for view, sql in self._look_up("table_name, view_definition", "views", name, mentions)
            if view != name.name and (not (read := tables_in(sql, "trino")) or any(map(means_table, read)))
        ]

    def view_text(self, view: TableName) -> str | None:
        found = self._look_up("view_definition", "views", view, f"table_name = {self.values.literal(view.name)}")
        return next((text for (text,) in found), None)

    def indexes(self, table: TableName) -> list[Index]:
        return []

    def referring_keys(self, table: Table) -> list[ForeignKey]:
        return []

    def reads(self, select: Select, tables: Sequence[TableName], target: TableName) -> list[TableName]:
        explain = f"EXPLAIN (TYPE IO, FORMAT JSON) SELECT * FROM {USER_SELECT} AS s"
        [(plan,)] = self.session.ask(explain, "Find what the SELECT reads", select)
        scans = (scan["table"] for scan in json.loads(plan)["inputTableColumnInfos"])
        # A name such as orders$partitions is a view of the table's metadata.
        scanned = {
            TableName(scan["catalog"], scan["schemaTable"]["schema"], scan["schemaTable"]["table"].split("$")[0])
            for scan in scans
        }
        return [table for table in tables if table in scanned]

    def tables_among(self, names: Sequence[str], beside: TableName) -> set[str]:
        listing = ", ".join(map(self.values.literal, names))
        return {name for (name,) in self._look_up("table_name", "tables", beside, f"table_name IN ({listing})")}

    def generates_row_ids(self, table: Table) -> bool:
        """Each load gives its new rows their ids, which are text."""
        row_id = table.stamp(ROW_ID)
        return row_id is not None and row_id.type.sql == self.values.text_type
