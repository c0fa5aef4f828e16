"""Writes in MySQL, where DDL commits by itself. So each change of a definition is one statement."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft.audit import FIRST_SEEN, audit_names
from airflow_etl_craft.errors import ConflictError, LoadError, WarehouseError
from airflow_etl_craft.schema import ROW_ID, Column, SqlType, Table, TableName
from airflow_etl_craft.warehouses.base import Statements
from airflow_etl_craft.warehouses.base.names import stand_in_for
from airflow_etl_craft.warehouses.base.writes import (
    BARE_SELECT,
    NO_ROW,
    ROW_RIGHTS,
    NewTable,
    NewView,
    Replacement,
    Rows,
    Statement,
)
from airflow_etl_craft.warehouses.mysql import widths
from airflow_etl_craft.warehouses.mysql.catalog import MySQLCatalog
from airflow_etl_craft.warehouses.mysql.definition import settings_of

_COUNTER = "bigint NOT NULL AUTO_INCREMENT"
_DUPLICATE_COLUMN = "1060"


@dataclass(frozen=True)
class MySQLStatements(Statements):
    defines_comments = True
    most_digits = 65

    catalog: MySQLCatalog

    def with_room_to_grow(self, columns: Sequence[Column], beside: Sequence[Column]) -> list[Column]:
        return widths.widened(columns, beside)

    def within_a_row(self, columns: Sequence[Column], beside: Sequence[Column]) -> list[Column]:
        return widths.within_a_row(columns, beside)

    def create_table(self, new: NewTable) -> Iterator[Statement]:
        definition = self.table_definition(new, f"{_COUNTER} PRIMARY KEY", *self._keys(new.lookups))
        yield Statement("Create the table", f"{definition} ENGINE=InnoDB", commits=True)

    def _keys(self, lookups: Iterable[Sequence[Column]]) -> list[str]:
        return [
            "KEY (" + ", ".join(self.values.quote(c.name) + (f"({size})" if size else "") for c, size in parts) + ")"
            for lookup in lookups
            if (parts := widths.index_parts(lookup))
        ]

    def add_columns(self, table: TableName, columns: Sequence[Column]) -> Iterator[Statement]:
        if added := ", ".join(f"ADD COLUMN {self.define(column)}" for column in columns):
            statement = f"ALTER TABLE {self.values.table(table)} {added}"
            yield Statement("Add columns", statement, commits=True, explain=_if_a_rival_added_it)

    def extend(
        self, table: Table, columns: Sequence[Column], lookups: Sequence[Sequence[Column]]
    ) -> Iterator[Statement]:
        row_id = self.values.quote(table.row_id)
        name, indexes = self.values.table(table.name), self.catalog.indexes(table.name)
        # The new columns cannot be taken back, so first try the right to fill them.
        first = self.values.quote(next(column.name for column in table.columns if not column.computed))
        self.catalog.session.ask(f"UPDATE {name} SET {first} = {first} WHERE {NO_ROW}", "Try the right to update")
        changes = [f"ADD COLUMN {self.define(column)}" for column in columns]
        needs_row_ids = not self.catalog.generates_row_ids(table)
        counter_is_taken = any("auto_increment" in (column.default or "") for column in table.columns)
        if needs_row_ids and not counter_is_taken:
            key = "UNIQUE" if any(index.name == "PRIMARY" for index in indexes) else "PRIMARY KEY"
            changes.append(f"{'MODIFY' if table.stamp(ROW_ID) else 'ADD'} {row_id} {_COUNTER} {key}")
        elif not table.stamp(ROW_ID):
            changes.append(f"ADD {row_id} bigint unsigned NULL UNIQUE")
        lacking = (lookup for lookup in lookups if not any(index.serves(lookup) for index in indexes))
        if changes := [*changes, *(f"ADD {key}" for key in self._keys(lacking))]:
            yield Statement("Add the audit columns", f"ALTER TABLE {name} {', '.join(changes)}", commits=True)
        if needs_row_ids and counter_is_taken:
            # A table has only one AUTO_INCREMENT. The default comes last, since it marks the work as done.
            yield from self.restamp("Fill row_id", table, {table.row_id: "UUID_SHORT()"}, f"{row_id} IS NULL")
            yield Statement("Number new rows", f"ALTER TABLE {name} ALTER {row_id} SET DEFAULT (UUID_SHORT())")

    def widen(self, table: Table, column: Column, to: SqlType) -> Iterator[Statement]:
        settings = settings_of(self.catalog.definition(table.name), column.name)
        statement = (
            f"ALTER TABLE {self.values.table(table.name)} MODIFY {self.values.column(column)} {to.sql}{settings}"
        )
        yield Statement(f"Widen column {column.name}", statement, commits=True)

    def replace_view(self, view: NewView) -> Iterator[Statement]:
        security = "SQL SECURITY INVOKER " * self.catalog.reads_as_its_user(view.name)
        definition = self.view_definition(view, before=security, query=BARE_SELECT)  # MariaDB takes no (WITH ...)
        yield replace(definition, commits=True, publishes=True)

    def drop_view(self, view: TableName) -> Iterator[Statement]:
        return (replace(statement, commits=True) for statement in super().drop_view(view))

    def build_replacement(self, replacement: Replacement) -> Iterator[Statement]:
        new = replacement.new
        built, old = stand_in_for(new.name), stand_in_for(new.name, "old")
        drop_both = f"DROP TABLE IF EXISTS {self.values.table(built)}, {self.values.table(old)}"
        yield Statement("Clear what a crashed try left", drop_both, cleanup=drop_both)
        yield from self.create_table(replace(new, name=built))
        yield from self.insert(Table(built, tuple(new.columns)), replacement.rows)

    def swap_in(self, replacement: Replacement) -> Iterator[Statement]:
        name, old = replacement.new.name, replacement.old
        built, wanted = self.values.table(stand_in_for(name)), self.values.table(name)
        yield from self.rebuild(replacement.dependents)
        if old and old.comment:
            yield Statement("Keep the comment", f"ALTER TABLE {built} COMMENT {self.values.literal(old.comment)}")
        away = f"{wanted} TO {self.values.table(stand_in_for(name, 'old'))}, " if old else ""
        rename = f"RENAME TABLE {away}{built} TO {wanted}"
        yield Statement("Swap in the new table", rename, commits=True, publishes=True)

    def share(self, table: TableName, like: TableName) -> Iterator[Statement]:
        """Rights on the whole database cover it already."""
        for user in sorted(self.catalog.writers_of(like) - self.catalog.writers_of(table)):
            name, _, host = user[1:-1].rpartition("'@'")
            account = f"{self.values.quote(name)}@{self.values.quote(host)}" if name and host else user
            yield Statement("Grant rights", f"GRANT {ROW_RIGHTS} ON {self.values.table(table)} TO {account}")

    def drop_table(self, table: Table) -> Iterator[Statement]:
        return (replace(statement, commits=True) for statement in super().drop_table(table))

    def update(self, table: Table, rows: Rows) -> Iterator[Statement]:
        only_stamps = set(rows.values) <= {*map(table.stamp_name, audit_names(table)), FIRST_SEEN}
        values = {**(self._unmoved_clocks(table, "t") if only_stamps else {}), **rows.values}
        statement = f"UPDATE {self._joined(table, rows)}\nSET {self.values.assignments(values, 't')}"
        yield Statement(rows.step, statement, counted=True)

    def delete(self, table: Table, rows: Rows) -> Iterator[Statement]:
        yield Statement(rows.step, f"DELETE t FROM {self._joined(table, rows)}", counted=True)

    def clear(self, table: Table, where: str) -> Iterator[Statement]:
        [delete] = super().clear(table, where)
        if not self.catalog.may_have_unseen_children(table):
            yield delete
            return
        # First let any foreign key that forbids the delete say so. Then delete again, without cascading.
        checking = "SET SESSION foreign_key_checks = 1"
        yield Statement(delete.step, "SAVEPOINT undeleted", quiet=True)
        yield replace(delete, step="Try removing the earlier rows", counted=False)
        yield Statement(delete.step, "ROLLBACK TO SAVEPOINT undeleted", quiet=True)
        yield Statement(delete.step, "SET SESSION foreign_key_checks = 0", quiet=True, cleanup=checking)
        yield delete
        yield Statement(delete.step, checking, quiet=True)

    def restamp(self, step: str, table: Table, values: Mapping[str, str], where: str) -> Iterator[Statement]:
        return super().restamp(step, table, {**self._unmoved_clocks(table, None), **values}, where)

    def _unmoved_clocks(self, table: Table, alias: str | None) -> dict[str, str]:
        """Spell assignments that keep ON UPDATE CURRENT_TIMESTAMP columns as they are."""
        return {c.name: self.values.column(c, alias) for c in table.columns if "on update" in (c.default or "")}

    def _joined(self, table: Table, rows: Rows) -> str:
        # Scratch first, so that only the located rows are read and locked.
        return f"{rows.relation} AS s STRAIGHT_JOIN {self.values.table(table.name)} AS t ON {self.located(table, rows)}"


def _if_a_rival_added_it(error: WarehouseError) -> LoadError:
    return ConflictError("another writer added the same column.") if error.code == _DUPLICATE_COLUMN else error
