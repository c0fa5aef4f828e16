"""Writes in Trino, other than the MERGE that the publisher composes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.schema import ROW_ID, Column, Role, SqlType, Table, TableName
from airflow_etl_craft.warehouses.base import Statements
from airflow_etl_craft.warehouses.base.writes import USER_SELECT, NewTable, NewView, Replacement, Statement

_SHOWN_PROPERTY = re.compile(r"(?ms)^   (\w+) = (.*?)(?=,\n   \w+ = |\n\)\Z)")
_SHOWN_COMMENT = re.compile(r"(?s)\n\)(\nCOMMENT .*)")
_SHOWN_VIEW_SETTINGS = re.compile(r"((?:COMMENT (?:U&)?'(?:[^']|'')*'\s+)?SECURITY \w+) AS")
_SHOWN_NOT_NULL = re.compile(r"(?m)^   (\S+) [^'\n]* NOT NULL")


class TrinoStatements(Statements):
    defines_comments = True

    def create_table(self, new: NewTable) -> Iterator[Statement]:
        # Writers in separate partitions commit side by side.
        writers = [self.values.quote(column.name.lower()) for column in new.columns if column.role is Role.WRITER]
        given = [
            part for part in _listed(new.properties.get("partitioning", [])) if self.values.quote(part) not in writers
        ]
        properties = {**new.properties, "partitioning": [*writers, *given]} if writers or given else new.properties
        yield Statement("Create the table", self.table_definition(new, "varchar") + self._with({}, properties))

    def extend(
        self, table: Table, columns: Sequence[Column], lookups: Sequence[Sequence[Column]]
    ) -> Iterator[Statement]:
        row_id = self.values.quote(table.row_id)
        has_row_ids = self.catalog.generates_row_ids(table)
        if table.stamp(ROW_ID) and not has_row_ids:
            raise DefinitionError("the table's row_id is not varchar, which loads write here. Rename that column.")
        yield from self.add_columns(table.name, columns)
        if not has_row_ids:
            # Filled under another name, so that an interrupted adoption does not look complete.
            name = self.values.table(table.name)
            yield Statement("Add row_id", f"ALTER TABLE {name} ADD COLUMN IF NOT EXISTS _etl_row_id varchar")
            yield Statement("Fill row_id", f"UPDATE {name} SET _etl_row_id = {self.values.new_row_id()}")
            yield Statement("Name row_id", f"ALTER TABLE {name} RENAME COLUMN _etl_row_id TO {row_id}")

    def wider(self, stored: SqlType, selected: SqlType) -> SqlType | None:
        """Iceberg widens only within a kind, and keeps a decimal's scale."""
        to = super().wider(stored, selected)
        return to if to and (to.kind, to.scale) == (stored.kind, stored.scale) else None

    def replace_view(self, view: NewView) -> Iterator[Statement]:
        shown = self.catalog.session.ask(f"SHOW CREATE VIEW {self.values.table(view.name)}") if view.replaces else ()
        settings = "".join(f" {found[1]}" for (text,) in shown if (found := _SHOWN_VIEW_SETTINGS.search(text)))
        # A view with a * stops working when its table gets a column.
        query = f"SELECT {self.values.columns(view.columns)} FROM {USER_SELECT} AS s"
        yield replace(self.view_definition(view, after=settings, query=query), publishes=True)

    def build_replacement(self, replacement: Replacement) -> Iterator[Statement]:
        """This one statement also swaps the table in."""
        new, rows = replacement.new, replacement.rows
        comment, kept = self._settings_of(new.name) if replacement.old else ("", {})
        head = f"CREATE OR REPLACE TABLE {self.values.table(new.name)}{comment}{self._with(kept, new.properties)}"
        yield Statement(rows.step, f"{head} AS\n{self.query(rows)}", rows.select, counted=True, publishes=True)

    def swap_in(self, replacement: Replacement) -> Iterator[Statement]:
        return self.comment_on(replacement.new.name, replacement.new.columns)

    def drop_table(self, table: Table) -> Iterator[Statement]:
        yield Statement("Drop the table", f"DROP TABLE IF EXISTS {self.values.table(table.name)}")

    def _settings_of(self, table: TableName) -> tuple[str, dict[str, str]]:
        """Return a table's comment and properties, as SQL for its replacement."""
        [(shown,)] = self.catalog.session.ask(f"SHOW CREATE TABLE {self.values.table(table)}")
        head, _, properties = shown.rpartition("\nWITH (")
        if required := _SHOWN_NOT_NULL.findall(head):
            raise DefinitionError(
                f"a new table would lose NOT NULL on {', '.join(required)}. Drop the table, or overwrite it."
            )
        return "".join(_SHOWN_COMMENT.findall(head)), dict(_SHOWN_PROPERTY.findall(properties))

    def _with(self, kept: Mapping[str, str], given: Mapping[str, Any]) -> str:
        properties = dict(kept)
        for name, value in given.items():
            is_a_list = name.lower() in ("partitioning", "sorted_by")
            properties[name.lower()] = self._property(_listed(value) if is_a_list else value)
        listing = ", ".join(f"{self.values.quote(name)} = {value}" for name, value in properties.items())
        return f"\nWITH ({listing})" if properties else ""

    def _property(self, value: Any) -> str:
        if isinstance(value, Mapping):
            return f"MAP({self._property(list(value))}, {self._property(list(value.values()))})"
        if isinstance(value, list | tuple):
            return f"ARRAY[{', '.join(map(self._property, value))}]"
        return str(value) if isinstance(value, int | float) else self.values.literal(str(value))


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value
