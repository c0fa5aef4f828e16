"""The user's SELECT. It runs once: straight into the statement that needs it, or into a stage."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft.errors import DefinitionError, listed
from airflow_etl_craft.publishing.scratch import Kept, Scratch
from airflow_etl_craft.schema import ROW_ID, Column, TableName, audit_prefix_of
from airflow_etl_craft.shared import DEFAULT_WRITER_COLUMN
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, USER_SELECT, Rows


@dataclass(frozen=True)
class Source:
    scratch: Scratch
    select: Select
    returned: tuple[Column, ...]
    columns: tuple[Column, ...]  # those to load, in types that a table can hold
    unloaded: tuple[Column, ...] = ()  # a managed table's stamps that options name. Only a stage has them for sure.
    live: tuple[tuple[Column, str], ...] = ()  # those of them that are flags, each with the value that it must have
    where: str = EVERY_ROW  # which of the SELECT's rows to take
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
        return cls(scratch, select, tuple(returned), columns)

    @property
    def held(self) -> tuple[Column, ...]:
        """The columns of `relation`."""
        return (*self.columns, *self.unloaded)

    def staged(self) -> Source:
        """Run the SELECT into scratch, unless that is done."""
        if self.stage:
            return self
        return replace(self, stage=self.scratch.stage(f"SELECT * FROM {self.relation} AS s", self.select, self.held))

    def holding(self, stage: Kept, columns: Sequence[Column] | None = None) -> Source:
        """Put other rows in the place of the SELECT's."""
        return replace(self, stage=stage, columns=self.columns if columns is None else tuple(columns))

    @property
    def relation(self) -> str:
        """The rows, for a FROM clause. Unless they are staged, use it once, together with `pending`."""
        if self.stage:
            return self.stage.name
        values, types = self.scratch.db.values, {column.name: column.type for column in self.returned}
        if self.where == EVERY_ROW and list(types.items()) == [(column.name, column.type) for column in self.held]:
            return USER_SELECT
        storable = {c.name: values.convert(values.column(c, "s"), types[c.name], c.type) for c in self.held}
        return f"({values.select(storable, USER_SELECT, self.where)})"

    @property
    def pending(self) -> Select | None:
        """The SELECT that a statement over `relation` must carry."""
        return None if self.stage else self.select

    @property
    def count(self) -> int | None:
        return self.stage.count if self.stage else None

    def rows(self, step: str, values: Mapping[str, str]) -> Rows:
        return Rows(step, self.relation, self.count, values=values, select=self.pending)

    def refuse_beside(self, stamps: Sequence[Column], prefix: str) -> None:
        """Refuse columns that a new table with these audit columns could not tell from them."""
        row_id = replace(stamps[0], name=prefix + ROW_ID)
        found = audit_prefix_of([*self.columns, *stamps, row_id])
        self.refuse_audit_names([found + ROW_ID, *(column.name for column in (*stamps, row_id))])

    def refuse_audit_names(self, names: Collection[str]) -> None:
        reserved = {name.lower() for name in names}
        if clashes := [column.name for column in self.columns if column.name.lower() in reserved]:
            raise DefinitionError(
                f"the SELECT returns {listed(clashes)}, which the operator writes itself. Rename that or leave it out, "
                "or make the table with an audit_prefix, such as '_', that keeps the audit columns' names apart."
            )
        ours = [c.name for c in self.columns if c.name.lower().startswith("_etl_") and c.name != DEFAULT_WRITER_COLUMN]
        if ours:
            raise DefinitionError(f"the SELECT returns {listed(ours)}, but loads use names like _etl_*. Rename that.")
