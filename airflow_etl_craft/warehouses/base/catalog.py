"""Reading a warehouse: what a name means, and what is there."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar
from urllib.parse import quote

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.schema import ROW_ID, Column, Dependent, ForeignKey, Index, Table, TableName
from airflow_etl_craft.sqltext import Select, name_parts
from airflow_etl_craft.warehouses.base.session import Session
from airflow_etl_craft.warehouses.base.values import Values
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW


@dataclass(frozen=True)
class Catalog(ABC):
    column_names_have_case: ClassVar[bool] = False  # whether "Name" and "name" are two columns

    session: Session
    values: Values
    default_catalog: str | None
    default_schema: str | None

    @abstractmethod
    def address(self) -> str:
        """Return the scheme and authority of this warehouse's asset URIs."""

    @abstractmethod
    def has_schema(self, table: TableName) -> bool:
        """Tell whether the schema of a table exists."""

    @abstractmethod
    def describe(self, table: TableName) -> Table | None:
        """Return a table's definition, or None if there is no such table. Refuse a view."""

    @abstractmethod
    def describe_select(self, select: Select, target: TableName) -> list[Column]:
        """Return the columns of the user's SELECT without running it."""

    @abstractmethod
    def dependents(self, table: Table) -> list[Dependent]:
        """Return everything that replacing the table with a new one would remove or break."""

    @abstractmethod
    def indexes(self, table: TableName) -> list[Index]:
        """Return the indexes and unique constraints that cover all of a table's rows."""

    @abstractmethod
    def referring_keys(self, table: Table) -> list[ForeignKey]:
        """Return the foreign keys by which deleting the table's rows may reach other rows."""

    @abstractmethod
    def reads(self, select: Select, tables: Sequence[TableName], target: TableName) -> list[TableName]:
        """Return those of some tables that the SELECT reads, if only through a view.

        Once it has been staged, this must also cover what its functions read.
        """

    @abstractmethod
    def view_text(self, view: TableName) -> str | None:
        """Return a view's SELECT or its whole definition, or None if the name is no view's."""

    def views_reading(self, name: TableName) -> list[Dependent]:
        """Return the views that read a table or another view."""
        return [dependent for dependent in self.dependents(Table(name, ())) if dependent.is_view]

    def tables_among(self, names: Sequence[str], beside: TableName) -> set[str]:
        """Return those of some names that tables in another table's schema have."""
        return {name for name in names if self.describe(replace(beside, name=name))}

    def fold(self, name: str, quoted: bool) -> str:
        """Return an identifier as the warehouse would store it."""
        return name

    def check_name(self, name: str) -> None:
        """Refuse an identifier that the warehouse would cut short."""
        return

    def check_hashing(self) -> None:
        """Refuse a server that cannot compute hash_key."""
        return

    def complete(self, parts: list[str]) -> tuple[str | None, str | None, str]:
        """Fill in the catalog and schema that a name leaves out."""
        catalog, schema = [self.default_catalog, self.default_schema][: 3 - len(parts)] + parts[:-1]
        return catalog, schema, parts[-1]

    def generates_row_ids(self, table: Table) -> bool:
        """Tell whether a table's new rows get a row_id."""
        row_id = table.stamp(ROW_ID)
        return row_id is not None and row_id.default is not None

    def glance(self, query: str, step: str) -> Sequence[Any]:
        """Run a quick query on a table, and keep no lock on the table afterwards."""
        return self.session.ask(query, step)

    def any_row(self, table: TableName, where: str) -> bool:
        """Tell whether a row meets a condition."""
        return bool(self.glance(f"SELECT 1 FROM {self.values.table(table)} WHERE {where} LIMIT 1", "Look for rows"))

    def count(self, step: str, table: TableName, where: str = EVERY_ROW) -> int:
        """Count the rows that meet a condition, as a step in the log."""
        return int(self.session.step(step, f"SELECT COUNT(*) FROM {self.values.table(table)} WHERE {where}").rows[0][0])

    def resolve(self, table: str) -> TableName:
        """Read a table's name as a user writes it."""
        parts = [self.fold(*part) for part in name_parts(table)]
        for part in parts:
            self.check_name(part)
        catalog, schema, name = self.complete(parts)
        if not schema:
            raise DefinitionError("the connection has no default schema. Write the table as schema.name.")
        shown = [schema, name] if catalog in (None, self.default_catalog) else [str(catalog), schema, name]
        plain = (re.fullmatch(r"[^\W\d]\w*", part) and self.fold(part, False) == part for part in shown)
        label = ".".join(p if bare else self.values.quote(p) for p, bare in zip(shown, plain, strict=True))
        return TableName(catalog, schema, name, label)

    def uri(self, table: TableName) -> str:
        """Return a table's asset URI."""
        parts = (part for part in (table.catalog, table.schema, table.name) if part)
        return "/".join([self.address(), *(quote(part, safe="") for part in parts)])
