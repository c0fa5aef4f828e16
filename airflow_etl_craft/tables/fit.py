"""How the SELECT's columns fit the table's: matched by name, and converted to its types."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import StrEnum

from airflow_etl_craft import audit
from airflow_etl_craft.errors import DefinitionError, listed
from airflow_etl_craft.publishing.plan import AddColumns
from airflow_etl_craft.publishing.scratch import Kept
from airflow_etl_craft.schema import Column, Table, audit_prefix_of, find_column, pick_column
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.tables.target import Target


class Drift(StrEnum):
    """What ``schema_evolution`` may allow."""

    ADD = "add"
    WIDEN = "widen"
    KEEP_MISSING = "keep_missing"


def mistaken_for_audit_columns(table: Table, new: Sequence[Column]) -> list[str]:
    """Name the columns that later loads would take for audit columns, if they were added to a table."""
    prefixes = {table.audit_prefix, audit_prefix_of([*table.columns, *new])}
    reserved = {prefix + name for prefix in prefixes for name in audit.ALL_COLUMNS}
    return [column.name for column in new if column.name.lower() in reserved]


@dataclass(frozen=True)
class Fit:
    source: Source
    target: Target
    pairs: Mapping[Column, Column]  # the SELECT's column for each of the table's
    added: Sequence[Column] = ()  # those that the table does not have yet

    @classmethod
    def of_rows(cls, source: Source, target: Target, drift: Set[Drift], *, complete: bool) -> Fit:
        """Match every column of the SELECT. With `complete`, it must cover the table."""
        table = target.table
        source.refuse_audit_names([*(c.name for c in target.audit.columns), target.job.owner.column or table.row_id])
        existing = target.business_columns
        found = {column: find_column(existing, column.name) for column in source.columns}
        new = [column for column, match in found.items() if match is None]
        if new and Drift.ADD not in drift:
            raise DefinitionError(
                f"the SELECT returns {listed(column.name for column in new)}, which the table lacks. "
                "Pass schema_evolution=True to add new columns, or leave them out."
            )
        source.refuse_audit_names(mistaken_for_audit_columns(table, new))
        added = dict(zip(new, target.db.statements.with_room_to_grow(new, table.columns), strict=True))
        pairs = {match or added[column]: column for column, match in found.items()}
        if len(pairs) < len(found):
            raise DefinitionError("two of the SELECT's columns differ only in letter case. Rename one.")
        absent = [c.name for c in existing if c not in pairs and c.default is None and not c.invisible]
        if complete and absent and Drift.KEEP_MISSING not in drift:
            raise DefinitionError(
                f"the SELECT lacks {listed(absent)}, which the table has with no default. Select them, as NULL if "
                "need be, or drop them from the table, or put 'keep_missing' in schema_evolution."
            )
        return cls(source, target, pairs, list(added.values()))

    @classmethod
    def of_key(cls, source: Source, target: Target, merge_key: Sequence[str]) -> Fit:
        """Match the key's columns only."""
        sides = ((target.table.columns, "the table"), (source.columns, "the SELECT"))
        pairs = {}
        for name in merge_key:
            stored, selected = (pick_column(side, name, argument="merge_key", among=s) for side, s in sides)
            pairs[stored] = selected
        return cls(source, target, pairs)

    def staged(self) -> Fit:
        return replace(self, source=self.source.staged())

    def holding(self, rows: Kept, columns: Sequence[Column] | None = None) -> Fit:
        """Put other rows, with the names and types of `relation`, in the place of the SELECT's."""
        columns = self.columns if columns is None else columns
        return replace(self, source=self.source.holding(rows, columns), pairs={column: column for column in columns})

    @property
    def held(self) -> list[Column]:
        """The columns of `relation`."""
        return [*self.columns, *self.source.unloaded]

    @property
    def missing(self) -> list[Column]:
        return [column for column in self.target.business_columns if column not in self.pairs]

    def after(self, past: Past) -> Fit:
        return replace(self, target=past.target)

    @property
    def columns(self) -> list[Column]:
        return list(self.pairs)

    def pick(self, names: Sequence[str], argument: str) -> list[Column]:
        picked = (pick_column(self.columns, name, argument=argument, among="the SELECT") for name in names)
        return list(dict.fromkeys(picked))

    @property
    def converted(self) -> dict[str, str]:
        """Spell each value as the table stores it."""
        values = self.target.values
        return {
            stored.name: values.convert(values.column(selected, "s"), selected.type, stored.type)
            for stored, selected in self.pairs.items()
        }

    def relation(self, also: Mapping[str, str] | None = None) -> str:
        """Spell the SELECT's rows in the table's names and types."""
        as_selected = [(c.name, c.type) for c in self.columns] == [(c.name, c.type) for c in self.source.columns]
        if as_selected and not also and self.source.stage:
            return self.source.relation
        unloaded = {column.name: self.target.values.column(column, "s") for column in self.source.unloaded}
        query = self.target.values.select({**self.converted, **unloaded, **(also or {})}, self.source.relation)
        return f"({query})" if self.source.stage else self.target.db.tuning.computed_once(query)

    def whole_rows(self) -> str:
        """As `relation`, with NULL for the table's columns that the SELECT lacks."""
        return self.relation({c.name: self.target.values.cast("NULL", c.type) for c in self.missing})

    def stored_rows(self, where: str, lookups: int | None = None) -> str:
        """Spell the writer's rows as they will be once the new columns are added."""
        return self.target.view(where, lookups, coming=self.added)

    def writable(self, values: Mapping[str, str]) -> dict[str, str]:
        """Leave out the columns that the table computes."""
        computed = {column.name for column in self.columns if column.computed}
        return {name: value for name, value in values.items() if name not in computed}

    @property
    def new_columns(self) -> list[AddColumns]:
        """The write that must come first, if there is one."""
        return [AddColumns(self.target.table, self.added)] if self.added else []
