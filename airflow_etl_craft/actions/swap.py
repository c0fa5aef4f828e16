"""How create puts its rows in an old table's place: in a new table, or else in the old one, emptied."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import AddColumns, ReplaceRows, ReplaceTable, Write
from airflow_etl_craft.schema import Column, Dependent, Table
from airflow_etl_craft.tables.fit import mistaken_for_audit_columns
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, NewTable, Replacement, Rows


@dataclass(frozen=True)
class Swap:
    new: NewTable
    old: Table | None
    dependents: Sequence[Dependent] = ()  # what the new table must keep
    refills: bool = False
    added: Sequence[Column] = ()

    @classmethod
    def of(cls, publisher: Publisher, new: NewTable, old: Table | None) -> Swap:
        """What cannot be rebuilt on a new table allows no change of columns, except that a view allows more."""
        if not old:
            return cls(new, old)
        dependents = publisher.db.catalog.dependents(old)
        had = {(column.name, column.type.sql) for column in old.columns if column.name != old.row_id}
        added = [column for column in new.columns if (column.name, column.type.sql) not in had]
        only_adds = len(new.columns) - len(added) == len(had) and not mistaken_for_audit_columns(old, added)
        if added or not only_adds:
            dependents = [dependent for dependent in dependents if not dependent.survives_a_swap]
            pinning = (dependent for dependent in dependents if dependent.rebuild is None)
            if broken := [d.label for d in pinning if not (only_adds and d.is_view and d.allows_more_columns)]:
                raise DefinitionError(
                    f"the SELECT changes the table's columns, which would break {', '.join(broken)}. "
                    "Drop that first, or keep the columns as they are."
                )
        # Without transactions the only dependents are views, which find the new table by its name.
        refills = publisher.can_roll_back and any(dependent.rebuild is None for dependent in dependents)
        return cls(new, old, dependents, refills, added)

    def writes(self, rows: Rows, *, allow_empty: bool) -> list[Write]:
        if not (self.old and self.refills):
            return [ReplaceTable(Replacement(self.new, rows, self.old, self.dependents), allow_empty)]
        return [*([AddColumns(self.old, self.added)] if self.added else []), ReplaceRows(self.old, EVERY_ROW, rows)]
