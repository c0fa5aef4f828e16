"""MySQL and MariaDB, on InnoDB."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

from airflow_etl_craft import audit
from airflow_etl_craft.dialects import mysql_widths
from airflow_etl_craft.dialects.base import Dialect
from airflow_etl_craft.dialects.mysql_catalog import dependents_in, formulas_in, is_granted
from airflow_etl_craft.dialects.mysql_driver import MySQLDriver
from airflow_etl_craft.dialects.mysql_reads import reads
from airflow_etl_craft.dialects.mysql_values import MySQLValues
from airflow_etl_craft.dialects.names import aside, digest, not_a_table
from airflow_etl_craft.dialects.writes import NO_ROW, Replacement, Rows
from airflow_etl_craft.errors import ConflictError, DefinitionError, LockTimeoutError, WarehouseError
from airflow_etl_craft.schema import Column, Dependent, ForeignKey, Index, SqlType, Table, TableName

_NO_SUCH_DATABASE_OR_TABLE = ("1049", "1146")
_DUPLICATE_COLUMN = "1060"
_MOST_SHARERS = 32  # writers of one table that can run at once; more wait
_ROWS_WORTH_HASHING = 1000
_FENCE_BYTES = 256 * 2**20  # held in memory, within the server's own limit for all sessions
_JOIN_BYTES = 32 * 2**20
_SCRATCH_KEY = "_etl_craft_key"
_DEMANDS_FOR_A_KEY = "'sql_generate_invisible_primary_key', 'sql_require_primary_key', 'innodb_force_primary_key'"


class MySQL(Dialect):
    driver = MySQLDriver
    values: MySQLValues = MySQLValues()
    sqlglot = "mysql"
    row_id_definition = "bigint NOT NULL AUTO_INCREMENT PRIMARY KEY"
    takes_database_argument = True
    compares_from_a_stage = True  # a fence copies its rows anyway

    def start(self) -> None:
        self._patience = max(1, math.ceil(self.session.control.lock_timeout))
        # Under REPEATABLE READ, writers of different rows lock each other's gaps and deadlock.
        self.session.quiet("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self.session.quiet(
            "SET SESSION sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'), "
            "sql_safe_updates = 0, sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_auto_is_null = 0, "
            f"sql_quote_show_create = 1, lock_wait_timeout = {self._patience}, "
            f"innodb_lock_wait_timeout = {self._patience}, "
            f"tmp_table_size = CAST(GREATEST(@@tmp_table_size, {_FENCE_BYTES}) AS UNSIGNED)"
        )
        [(self.user, self.default_schema, self._folds_names, self._mode, version)] = self.session.quiet(
            "SELECT CURRENT_USER(), DATABASE(), @@lower_case_table_names, @@sql_mode, VERSION()"
        ).rows
        self._is_mariadb = "MariaDB" in version
        self._version = [*map(int, re.findall(r"\d+", version)[:3])]
        if self._is_mariadb:  # or a join with no index to use compares every row with every other
            self.session.quiet("SET SESSION join_cache_level = GREATEST(@@join_cache_level, 4)")

    @cached_property
    def _grants(self) -> list[str]:
        return [grant for (grant,) in self.session.quiet("SHOW GRANTS").rows]

    def _sees_triggers(self, table: TableName) -> bool:
        # MariaDB lists a table's triggers to anyone who may write to it.
        return (self._is_mariadb and self._version >= [10, 11]) or is_granted(self._grants, "TRIGGER", table)

    def _may_have_unseen_children(self, table: Table) -> bool:
        """A foreign key shows only to users with a right on the table that holds it."""
        if not table.constrained or is_granted(self._grants, "SELECT", None):
            return False
        return any(index.unique and index.columns != (audit.ROW_ID,) for index in self.indexes(table.name))

    @contextmanager
    def _setting(self, variable: str, value: str, afterwards: str) -> Iterator[None]:
        self.session.quiet(f"SET SESSION {variable} = {value}")
        try:
            yield
        finally:
            self.session.tidy(f"SET SESSION {variable} = {afterwards}")

    def _in_mode(self, modes: Iterable[str]) -> AbstractContextManager[None]:
        return self._setting("sql_mode", f"'{','.join(modes)}'", f"'{self._mode}'")

    def recover(self, table: TableName, task_run_id: str) -> None:
        self._target = table

    def _use_a_database(self) -> None:
        """Temporary tables need one. If the connection names none, take the target's."""
        if not self.default_schema:
            self.create_schema(self._target)
            self.session.quiet(f"USE {self.spell_schema(self._target)}", "Use the table's database")
            self.default_schema = self._target.schema

    def check_hashing(self) -> None:
        try:
            self.session.quiet("SELECT MD5('')")
        except WarehouseError as error:
            if not isinstance(error, DefinitionError):
                raise
            raise DefinitionError(
                "this server has no MD5(), which hash_key needs. Have an administrator run: "
                "INSTALL COMPONENT 'file://component_classic_hashing'"
            ) from error

    def address(self) -> str:
        connection = self.session.driver.hook.connection
        return f"mysql://{connection.host or 'localhost'}:{connection.port or 3306}"

    def fold(self, name: str, quoted: bool) -> str:
        return name.lower() if self._folds_names else name

    def complete(self, parts: list[str]) -> tuple[str | None, str | None, str]:
        if len(parts) == 3:
            raise DefinitionError("MySQL has no catalogs. Write the table as database.name.")
        return super().complete(parts)

    def _ask(self, what: str, view: str, table: TableName, prefix: str = "") -> Sequence[Any]:
        schema, name = self.values.literal(table.schema), self.values.literal(table.name)
        by = ("event_object_schema", "event_object_table") if view == "triggers" else ("table_schema", "table_name")
        where = f"{prefix}{by[0]} = {schema} AND {prefix}{by[1]} = {name}"
        return self.session.quiet(f"SELECT {what} FROM information_schema.{view} WHERE {where}").rows

    @contextmanager
    def _definition_held(self, table: TableName) -> Iterator[bool]:
        """Say whether the table exists, and hold off DDL, during which the catalog would leave the table out."""
        self.session.quiet("SAVEPOINT unheld")
        exists = True
        try:
            self.session.quiet(f"SELECT 1 FROM {self.spell(table)} LIMIT 0", "Find the table")
        except WarehouseError as error:
            if error.code not in _NO_SUCH_DATABASE_OR_TABLE:
                raise
            exists = False
        yield exists
        # Let go, or another writer's new column would wait for this load's SELECT.
        self.session.quiet("ROLLBACK TO SAVEPOINT unheld")

    def describe(self, table: TableName) -> Table | None:
        with self._definition_held(table) as exists:
            if not exists:
                return None
            [(kind, engine, comment)] = self._ask("table_type, engine, table_comment", "tables", table)
            if kind == "VIEW":
                raise not_a_table("view")
            if engine != "InnoDB":
                raise DefinitionError(f"{engine} tables have no transactions. Run ALTER TABLE ... ENGINE=InnoDB.")
            unique = any(index.unique and index.columns != (audit.ROW_ID,) for index in self._indexes(table))
            triggers = not self._sees_triggers(table) or bool(self._ask("1", "triggers", table))
            columns = self._columns(self.spell(table))
            if any(column.computed for column in columns):
                formulas = formulas_in(self._definition(table))
                columns = tuple(replace(c, default=formulas.get(c.name, c.default)) for c in columns)
            return Table(table, columns, audit.ROW_ID, unique or triggers, comment or None, triggers)

    def _definition(self, table: TableName) -> str:
        with self._in_mode([]):  # some modes change the quotes, or leave options out
            return str(self.session.quiet(f"SHOW CREATE TABLE {self.spell(table)}").rows[0][1])

    def _columns(self, table: str) -> tuple[Column, ...]:
        columns = []
        for row in self.session.quiet(f"SHOW FULL COLUMNS FROM {table}").rows:
            name, type_, collation, nullable, _, default, extra, _, comment = (
                value.decode() if isinstance(value, bytes) else value for value in row
            )
            computed = bool(re.search("(VIRTUAL|STORED) GENERATED", extra))
            filled = extra if computed or re.search("auto_increment|on update", extra) else default
            of = self.values.type(type_, collation)
            columns.append(Column(name, of, filled, computed, comment or None, nullable == "NO", "INVISIBLE" in extra))
        return tuple(columns)

    def describe_select(self, relation: str) -> list[Column]:
        self._use_a_database()
        shape = self.scratch_name()
        statement = (
            f"CREATE TEMPORARY TABLE {shape} {self._scratch_columns([])}AS SELECT * FROM {relation} AS s LIMIT 0"
        )
        # MySQL gives some date columns a zero default, and would then refuse its own default.
        with self._in_mode(mode for mode in self._mode.split(",") if not re.match("NO_ZERO|TRADITIONAL", mode)):
            self.session.quiet(statement, "Read the SELECT's columns")
        return [Column(column.name, column.type) for column in self._columns(shape) if column.name != _SCRATCH_KEY]

    def dependents(self, table: Table) -> list[Dependent]:
        name = table.name
        with self._definition_held(name):
            found = [*dependents_in(self._definition(name), self.spell(aside(name)))]
            found += [Dependent(f"trigger {trigger}") for (trigger,) in self._ask("trigger_name", "triggers", name)]
        views = self.session.quiet(
            "SELECT table_schema, table_name FROM information_schema.views "
            f"WHERE INSTR(CAST(view_definition AS BINARY), {self.values.literal(self.spell(name))}) > 0"
        ).rows
        found += [Dependent(f"view {schema}.{view}") for schema, view in views]
        found += [Dependent(key.label) for key in self.referring_keys(table)]
        if not self._sees_triggers(name):
            found.append(Dependent("any trigger, which only a user with the TRIGGER privilege can rule out"))
        if self._may_have_unseen_children(table):
            found.append(Dependent("any foreign key to it, which only a user with SELECT ON *.* can rule out"))
        return found

    def indexes(self, table: TableName) -> list[Index]:
        with self._definition_held(table):
            return self._indexes(table)

    def _indexes(self, table: TableName) -> list[Index]:
        parts = sorted(self._ask("index_name, non_unique, seq_in_index, column_name", "statistics", table))
        return [
            Index(name, not non_unique, tuple(part[3] for part in columns))
            for (name, non_unique), columns in groupby(parts, key=lambda part: part[:2])
        ]

    def referring_keys(self, table: Table) -> list[ForeignKey]:
        what = "table_schema, table_name, constraint_name, column_name, referenced_column_name"
        parts = sorted(self._ask(what, "key_column_usage", table.name, prefix="referenced_"))
        return [
            ForeignKey(name, TableName(None, schema, child), [p[3] for p in pairs], [p[4] for p in pairs])
            for (schema, child, name), group in groupby(parts, key=lambda part: part[:3])
            if (pairs := list(group))
        ]

    def reads(self, relation: str, table: TableName) -> bool:
        assert self.session.select
        return reads(self.session, self.values, self.session.select.text, str(self.default_schema), table)

    @cached_property
    def _scratch_needs_a_key(self) -> bool:
        return bool(
            self.session.quiet(f"SHOW VARIABLES WHERE variable_name IN ({_DEMANDS_FOR_A_KEY}) AND value = 'ON'").rows
        )

    def _scratch_columns(self, columns: Sequence[Column]) -> str:
        key = [f"{_SCRATCH_KEY} bigint AUTO_INCREMENT PRIMARY KEY INVISIBLE"] * self._scratch_needs_a_key
        definitions = [*map(self.define, columns), *key]
        return f"({', '.join(definitions)}) " if definitions else ""

    def scratch(self, step: str, query: str, columns: Sequence[Column] = (), options: str = "") -> tuple[str, int]:
        name = self.scratch_name()
        statement = f"CREATE TEMPORARY TABLE {name} {self._scratch_columns(columns)}{options}AS\n{query}"
        return name, self.session.step(step, statement).count or 0

    def stage(self, relation: str, columns: Sequence[Column]) -> tuple[str, int]:
        # Defined here, they bring no defaults that the server would refuse.
        return self.scratch("Run the SELECT", f"SELECT * FROM {relation} AS s", columns)

    def as_stored(self, relation: str, selected: Column, to: SqlType) -> tuple[str, str]:
        """A cast does not pad, relabel or clip a value as a column does, so store the values and look."""
        name = self.values.quote(selected.name)
        if clipped := self.values.clipped(f"s.{name}", selected.type, to):
            return relation, clipped
        _, converted = super().as_stored(relation, selected, to)
        query = f"SELECT s.{name}, {converted} AS _etl_stored FROM {relation} AS s WHERE s.{name} IS NOT NULL"
        tried, _ = self.scratch(f"Try storing {selected.name}", query, [Column("_etl_stored", to)], "IGNORE ")
        # The next merge will compare the two, so they must agree as well.
        return tried, f"CASE WHEN NOT {self.values.differs(converted, 's._etl_stored', to)} THEN s._etl_stored END"

    def begin(self) -> None:
        self.session.quiet("DO RELEASE_ALL_LOCKS()")

    def lock(self, *name: str, shared: bool = False) -> None:
        """GET_LOCK has no shared mode, so make one: pass a gate, then take one seat or all of them."""
        gate = f"'etl-craft {digest(*name)}'"
        seats = [f"'etl-craft {digest(*name)} {seat}'" for seat in range(_MOST_SHARERS)]
        holders = ", ".join(f"IS_USED_LOCK({lock})" for lock in ([gate] if shared else [*seats, gate]))
        [(holder,)] = self.session.quiet(f"SELECT COALESCE({holders}, NULL)").rows
        if holder:
            self.log_wait(name, f"connection {holder}")
        waiting = [f"GET_LOCK({lock}, {self._patience})" for lock in (gate, *seats)]
        if shared:
            free_seat = " ".join(f"WHEN GET_LOCK({seat}, 0) THEN 1" for seat in seats)
            waiting[1:] = [f"CASE {free_seat} ELSE {waiting[1]} END", f"RELEASE_LOCK({gate})"]
        in_turn = " ".join(f"WHEN NOT COALESCE({step}, 0) THEN 0" for step in waiting)
        if not self.session.quiet(f"SELECT CASE {in_turn} ELSE 1 END", "Wait for the lock").rows[0][0]:
            raise LockTimeoutError

    def fence(self, query: str) -> str:
        return f"({query}\nLIMIT 18446744073709551615)"

    def join_hint(self, table: Table, lookups: int) -> str:
        """The planner takes an index whenever there is one, though a hash join of a snapshot is quicker.

        It is far quicker for a feed, where the index finds every version of a key for each row.
        """
        if lookups < _ROWS_WORTH_HASHING or self._version < [8, 0, 20]:
            return ""
        [(most_rows,)] = self.session.quiet(f"SELECT MAX(row_id) - MIN(row_id) FROM {self.spell(table.name)}").rows
        if (most_rows or 0) > 2 * lookups:
            return ""
        if self._is_mariadb:
            self.session.quiet(f"SET SESSION join_buffer_space_limit = {_JOIN_BYTES}, join_buffer_size = {_JOIN_BYTES}")
        else:
            self.session.quiet(
                f"SET SESSION optimizer_switch = 'block_nested_loop=on', join_buffer_size = {_JOIN_BYTES}"
            )
        return " USE INDEX ()"

    def widened(self, columns: Sequence[Column], beside: Sequence[Column]) -> list[Column]:
        return mysql_widths.widened(columns, beside)

    def within_a_row(self, columns: Sequence[Column], beside: Sequence[Column]) -> list[Column]:
        return mysql_widths.within_a_row(columns, beside)

    def define(self, column: Column) -> str:
        comment = f" COMMENT {self.values.literal(column.comment)}" if column.comment else ""
        return f"{super().define(column)} NULL{comment}"

    def comment_on(self, table: TableName, columns: Sequence[Column]) -> None:
        """A column's comment is part of its definition here."""

    def create_schema(self, table: TableName) -> None:
        exists = f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {self.values.literal(table.schema)}"
        if not self.session.quiet(exists).rows:
            super().create_schema(table)

    def create_table(
        self,
        table: TableName,
        columns: Sequence[Column],
        lookups: Sequence[Sequence[Column]],
        properties: Mapping[str, Any],
    ) -> None:
        # One statement, so that a crash cannot leave the table without its indexes.
        statement = self.spell_create(table, columns, *self._keys(lookups))
        self.session.publish("Create the table", f"{statement} ENGINE=InnoDB")

    def _keys(self, lookups: Iterable[Sequence[Column]]) -> list[str]:
        return [
            "KEY (" + ", ".join(self.values.quote(c.name) + (f"({size})" if size else "") for c, size in parts) + ")"
            for lookup in lookups
            if (parts := mysql_widths.index_parts(lookup))
        ]

    def extend(self, table: Table, columns: Sequence[Column], lookups: Sequence[Sequence[Column]]) -> None:
        """DDL cannot be rolled back here, so try the rights first, and make the changes in one statement."""
        name, first = self.spell(table.name), self.values.quote(next(c.name for c in table.columns if not c.computed))
        self.session.quiet(f"UPDATE {name} SET {first} = {first} WHERE {NO_ROW}", "Try the right to update")
        changes = [f"ADD COLUMN {self.define(column)}" for column in columns]
        row_id = table.get(audit.ROW_ID)
        needs_row_ids = not (row_id and self.generates_row_ids(table))
        counter_is_taken = any("auto_increment" in (column.default or "") for column in table.columns)
        if needs_row_ids and not counter_is_taken:
            key = "UNIQUE" if any(index.name == "PRIMARY" for index in self.indexes(table.name)) else "PRIMARY KEY"
            changes.append(f"{'MODIFY' if row_id else 'ADD'} row_id bigint NOT NULL AUTO_INCREMENT {key}")
        elif not row_id:
            changes.append("ADD row_id bigint unsigned NULL UNIQUE")
        changes += [f"ADD {key}" for key in self._keys(c for c in lookups if not self.is_indexed(table.name, c))]
        if changes:
            self.session.write("Add the audit columns", f"ALTER TABLE {name} {', '.join(changes)}")
        if needs_row_ids and counter_is_taken:
            self.add_row_ids(table)

    def restamp(self, step: str, table: Table, values: Mapping[str, str], where: str) -> int | None:
        return super().restamp(step, table, {**self._unmoved_clocks(table, ""), **values}, where)

    def _unmoved_clocks(self, table: Table, alias: str) -> dict[str, str]:
        """Spell assignments that keep ON UPDATE CURRENT_TIMESTAMP columns as they are."""
        return {c.name: alias + self.values.quote(c.name) for c in table.columns if "on update" in (c.default or "")}

    def add_columns(self, table: TableName, columns: Sequence[Column]) -> None:
        if not columns:
            return
        try:
            added = ", ".join(f"ADD COLUMN {self.define(column)}" for column in columns)
            self.session.publish("Add columns", f"ALTER TABLE {self.spell(table)} {added}")
        except WarehouseError as error:
            if error.code != _DUPLICATE_COLUMN:
                raise
            raise ConflictError("another writer added the same column.") from error

    def add_row_ids(self, table: Table) -> None:
        """Number the rows of a table that uses its one AUTO_INCREMENT for itself. The default marks it as done."""
        self.restamp("Fill row_id", table, {audit.ROW_ID: "UUID_SHORT()"}, "row_id IS NULL")
        statement = f"ALTER TABLE {self.spell(table.name)} ALTER row_id SET DEFAULT (UUID_SHORT())"
        self.session.write("Number new rows", statement)

    def number_rows(self) -> str:
        return "NULL"

    def _drop_leftovers(self, table: TableName) -> str:
        return f"DROP TABLE IF EXISTS {self.spell(aside(table))}, {self.spell(aside(table, 'old'))}"

    def build_replacement(self, new: Replacement) -> int | None:
        self.session.write("Clear what a crashed try left", self._drop_leftovers(new.name))
        if not self.session.control.dry_run:
            self.cleanups.append(self._drop_leftovers(new.name))
        self.create_table(aside(new.name), new.columns, [], new.properties)
        return self.insert(Table(aside(new.name), tuple(new.columns), audit.ROW_ID), new.rows)

    def swap_in(self, new: Replacement) -> None:
        built, name = self.spell(aside(new.name)), self.spell(new.name)
        self.rebuild(new.dependents)
        if new.old and new.old.comment:
            self.session.write(
                "Keep the comment", f"ALTER TABLE {built} COMMENT {self.values.literal(new.old.comment)}"
            )
        away = f"{name} TO {self.spell(aside(new.name, 'old'))}, " if new.old else ""
        self.session.publish("Swap in the new table", f"RENAME TABLE {away}{built} TO {name}")

    def drop_table(self, table: Table) -> None:
        self.session.publish("Drop the table", f"DROP TABLE {self.spell(table.name)}")

    def remove(self, table: Table, where: str) -> int:
        if self.session.control.dry_run or not self._may_have_unseen_children(table):
            return super().remove(table, where)
        # First let any foreign key that forbids the delete say so. Then delete again, without cascading.
        self.session.quiet("SAVEPOINT undeleted")
        super().remove(table, where)
        self.session.quiet("ROLLBACK TO SAVEPOINT undeleted")
        with self._setting("foreign_key_checks", "0", "1"):
            return super().remove(table, where)

    def update(self, table: Table, rows: Rows) -> int | None:
        only_stamps = all(name.lower() in audit.ALL_COLUMNS for name in rows.values)
        assignments = self.assignments(
            {**(self._unmoved_clocks(table, "t.") if only_stamps else {}), **rows.values}, "t."
        )
        return self.session.write(rows.step, f"UPDATE {self._joined(table, rows)}\nSET {assignments}")

    def delete(self, table: Table, rows: Rows) -> int | None:
        return self.session.write(rows.step, f"DELETE t FROM {self._joined(table, rows)}")

    def _joined(self, table: Table, rows: Rows) -> str:
        # Scratch first, so that only the located rows are read and locked.
        return f"{rows.relation} AS s STRAIGHT_JOIN {self.spell(table.name)} AS t ON {self.located(table, rows)}"
