"""How the SELECT's columns fit the table's: matched by name, and stored without loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from airflow_etl_craft import audit
from airflow_etl_craft.actions.source import Source, count_failures
from airflow_etl_craft.actions.target import Target
from airflow_etl_craft.dialects.conversions import Conversion
from airflow_etl_craft.dialects.writes import Rows
from airflow_etl_craft.errors import DataError, DefinitionError, StatementError, WarehouseError, listed, rows_of
from airflow_etl_craft.schema import Column, find_column, pick_column


@dataclass
class Fit:
    source: Source
    target: Target
    pairs: dict[Column, Column]  # the SELECT's column for each of the table's
    added: list[Column]  # those that the table does not have yet

    @classmethod
    def of_rows(cls, source: Source, target: Target, *, evolve: bool, complete: bool) -> Fit:
        """Match every column of the SELECT. With `complete`, it must cover the table."""
        source.refuse_audit_names([*target.audit, target.job.owner.column or audit.ROW_ID])
        existing = target.business_columns
        found = {column: find_column(existing, column.name) for column in source.columns}
        new = [column for column, match in found.items() if match is None]
        if new and not evolve:
            raise DefinitionError(
                f"the SELECT returns {listed(column.name for column in new)}, which the table lacks. "
                "Pass schema_evolution=True to add new columns, or leave them out."
            )
        source.refuse_audit_names([c.name for c in new if c.name.lower() in audit.ALL_COLUMNS])
        added = dict(zip(new, target.db.widened(new, beside=target.table.columns), strict=True))
        pairs = {match or added[column]: column for column, match in found.items()}
        if len(pairs) < len(found):
            raise DefinitionError("two of the SELECT's columns differ only in letter case. Rename one.")
        if complete and (
            absent := [c.name for c in existing if c not in pairs and c.default is None and not c.invisible]
        ):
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
        return cls(source, target, pairs, [])

    @property
    def columns(self) -> list[Column]:
        return list(self.pairs)

    def pick(self, names: Sequence[str], argument: str) -> list[Column]:
        picked = (pick_column(self.columns, name, argument=argument, among="the SELECT") for name in names)
        return list(dict.fromkeys(picked))

    @property
    def values(self) -> dict[str, str]:
        """Spell each value as the table stores it."""
        values = self.target.values
        return {
            stored.name: values.convert(f"s.{values.quote(selected.name)}", selected.type, stored.type)
            for stored, selected in self.pairs.items()
        }

    def relation(self, also: dict[str, str] | None = None) -> str:
        """Spell the SELECT's rows in the table's names and types."""
        db = self.target.db
        as_selected = [(c.name, c.type) for c in self.columns] == [(c.name, c.type) for c in self.source.columns]
        if as_selected and not also and self.source.is_staged:
            return self.source.relation
        query = db.query(Rows("", self.source.relation, None), self.values | (also or {}))
        return f"({query})" if self.source.is_staged else db.fence(query)

    def stored_rows(self, where: str, lookups: int | None = None) -> str:
        """Spell the writer's rows as they will be once the new columns are added."""
        return self.target.view(where, lookups, coming=self.added)

    def refuse_loss(self, key: Sequence[Column] = ()) -> None:
        """Refuse any value that the table would not hold exactly."""
        for stored, selected in self.pairs.items():
            self.refuse_misfit(selected, stored, is_key=stored in key)
        for column in self.columns:
            if column.computed:
                self._refuse_other_results(column)

    def refuse_misfit(self, selected: Column, stored: Column, *, is_key: bool = False) -> None:
        """Refuse a column of the SELECT if a column of the table cannot hold each of its values exactly."""
        db, values = self.target.db, self.target.values
        if values.always_fits(selected.type, stored.type):
            return
        self.source.stage()
        misfit = f"column {stored.name!r} is {stored.type.sql} in the table, but {selected.type.sql} in the SELECT"
        remedy = "Widen the column, or cast it in the SELECT"
        try:
            relation, as_stored = db.as_stored(self.source.relation, selected, stored.type)
            value = f"s.{values.quote(selected.name)}"
            exact = Conversion(values, value, selected.type, as_stored, stored.type, is_key).is_exact
            lost = count_failures(db, f"Check that {stored.name} fits", relation, {"": exact})
        except WarehouseError as error:
            kind = DefinitionError if isinstance(error, StatementError) else DataError
            raise kind(f"{misfit}, and does not convert. {remedy}: {error.reason}") from error
        if lost:
            raise DataError(f"{misfit}, and {rows_of(lost[''])} would be cut or rounded, or not read back. {remedy}.")

    def _refuse_other_results(self, column: Column) -> None:
        """The SELECT's values for a computed column are not written, so they must be what the table computes."""
        values = self.target.values
        differs = values.differs(values.cast(str(column.default), column.type), values.quote(column.name), column.type)
        step = f"Check that {column.name} is as the table computes it"
        if other := count_failures(self.target.db, step, self._whole_rows(), {"": f"NOT ({differs})"}):
            raise DataError(
                f"the table computes {column.name!r} itself, and the SELECT has another value in {rows_of(other[''])}. "
                "Leave the column out of the SELECT."
            )

    def _whole_rows(self) -> str:
        """Stage the SELECT, and spell its rows with NULL for the table's columns that it lacks."""
        self.source.stage()
        absent = (column for column in self.target.business_columns if column not in self.pairs)
        return self.relation({c.name: self.target.values.cast("NULL", c.type) for c in absent})

    def writable(self, values: Mapping[str, str]) -> dict[str, str]:
        """Leave out the columns that the table computes."""
        computed = {column.name for column in self.columns if column.computed}
        return {name: value for name, value in values.items() if name not in computed}

    def refuse_others_rows(self) -> None:
        """Refuse source rows that would not belong to this writer."""
        rules = self.target.job.owner.source_rules()
        if rules and (broken := count_failures(self.target.db, "Check who owns the rows", self._whole_rows(), rules)):
            findings = " and ".join(f"{rows_of(count)} {rule}" for rule, count in broken.items())
            raise DataError(f"the SELECT returns {findings}. Filter the SELECT, or correct shared's where.")

    def add_columns(self) -> None:
        self.target.db.add_columns(self.target.table.name, self.added)
