"""How the SELECT's columns fit the table's: matched by name, and converted to its types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft import audit
from airflow_etl_craft.errors import DefinitionError, listed
from airflow_etl_craft.publishing.plan import AddColumns
from airflow_etl_craft.schema import Column, find_column, pick_column
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.tables.target import Target


@dataclass(frozen=True)
class Fit:
    source: Source
    target: Target
    pairs: Mapping[Column, Column]  # the SELECT's column for each of the table's
    added: Sequence[Column] = ()  # those that the table does not have yet

    @classmethod
    def of_rows(cls, source: Source, target: Target, *, evolve: bool, complete: bool) -> Fit:
        """Match every column of the SELECT. With `complete`, it must cover the table."""
        source.refuse_audit_names([*target.audit.names, target.job.owner.column or audit.ROW_ID])
        existing = target.business_columns
        found = {column: find_column(existing, column.name) for column in source.columns}
        new = [column for column, match in found.items() if match is None]
        if new and not evolve:
            raise DefinitionError(
                f"the SELECT returns {listed(column.name for column in new)}, which the table lacks. "
                "Pass schema_evolution=True to add new columns, or leave them out."
            )
        source.refuse_audit_names([c.name for c in new if c.name.lower() in audit.ALL_COLUMNS])
        added = dict(zip(new, target.db.statements.with_room_to_grow(new, target.table.columns), strict=True))
        pairs = {match or added[column]: column for column, match in found.items()}
        if len(pairs) < len(found):
            raise DefinitionError("two of the SELECT's columns differ only in letter case. Rename one.")
        absent = [c.name for c in existing if c not in pairs and c.default is None and not c.invisible]
        if complete and absent:
            raise DefinitionError(
                f"the SELECT lacks {listed(absent)}, which the table has with no default. "
                "Select them, as NULL if need be, or drop them from the table."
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
        query = self.target.values.select({**self.converted, **(also or {})}, self.source.relation)
        return f"({query})" if self.source.stage else self.target.db.tuning.computed_once(query)

    def whole_rows(self) -> str:
        """As `relation`, with NULL for the table's columns that the SELECT lacks."""
        absent = (column for column in self.target.business_columns if column not in self.pairs)
        return self.relation({c.name: self.target.values.cast("NULL", c.type) for c in absent})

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
