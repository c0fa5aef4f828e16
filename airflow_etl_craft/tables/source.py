"""The user's SELECT. It runs once: straight into the statement that needs it, or into a stage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from airflow_etl_craft.errors import DefinitionError, listed
from airflow_etl_craft.publishing.scratch import Kept, Scratch
from airflow_etl_craft.schema import Column, TableName
from airflow_etl_craft.shared import DEFAULT_WRITER_COLUMN
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.warehouses.base.writes import USER_SELECT, Rows


@dataclass(frozen=True)
class Source:
    scratch: Scratch
    select: Select
    columns: tuple[Column, ...]  # in types that a table can hold
    running: str  # the relation that runs the SELECT
    stage: Kept | None = None

    @classmethod
    def describe(cls, scratch: Scratch, select: Select, target: TableName) -> Source:
        """Learn the SELECT's columns, without running it."""
        catalog, values = scratch.db.catalog, scratch.db.values
        returned = catalog.describe_select(select, target)
        names = Counter(c.name if catalog.column_names_have_case else c.name.lower() for c in returned)
        if repeated := [name for name, times in names.items() if times > 1]:
            raise DefinitionError(f"the SELECT returns {listed(repeated)} twice. Give each column its own name.")
        columns = tuple(Column(column.name, values.storable(column.type)) for column in returned)
        if [column.type for column in returned] == [column.type for column in columns]:
            return cls(scratch, select, columns, USER_SELECT)
        storable = {
            column.name: values.convert(values.column(column, "s"), as_returned.type, column.type)
            for as_returned, column in zip(returned, columns, strict=True)
        }
        return cls(scratch, select, columns, f"({values.select(storable, USER_SELECT)})")

    def staged(self) -> Source:
        """Run the SELECT into scratch, unless that is done."""
        if self.stage:
            return self
        return replace(self, stage=self.scratch.stage(f"SELECT * FROM {self.running} AS s", self.select, self.columns))

    @property
    def relation(self) -> str:
        """The rows, for a FROM clause. Unless they are staged, use it once, together with `pending`."""
        return self.stage.name if self.stage else self.running

    @property
    def pending(self) -> Select | None:
        """The SELECT that a statement over `relation` must carry."""
        return None if self.stage else self.select

    @property
    def count(self) -> int | None:
        return self.stage.count if self.stage else None

    def rows(self, step: str, values: Mapping[str, str]) -> Rows:
        return Rows(step, self.relation, self.count, values=values, select=self.pending)

    def refuse_audit_names(self, names: Collection[str]) -> None:
        reserved = {name.lower() for name in names}
        if clashes := [column.name for column in self.columns if column.name.lower() in reserved]:
            raise DefinitionError(
                f"the SELECT returns {listed(clashes)}, which the operator writes itself. The usual cause is "
                "SELECT * from a table that it manages: list the columns instead, or rename these."
            )
        ours = [c.name for c in self.columns if c.name.lower().startswith("_etl_") and c.name != DEFAULT_WRITER_COLUMN]
        if ours:
            raise DefinitionError(f"the SELECT returns {listed(ours)}, but loads use names like _etl_*. Rename that.")
