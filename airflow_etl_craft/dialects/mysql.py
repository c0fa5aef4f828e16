"""MySQL and MariaDB, on InnoDB."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import MySQLdb
import MySQLdb.cursors

from airflow_etl_craft import audit
from airflow_etl_craft.dialects.base import Dialect
from airflow_etl_craft.dialects.mysql_values import MySQLValues
from airflow_etl_craft.dialects.names import aside, digest, not_a_table
from airflow_etl_craft.dialects.writes import Replacement, Rows
from airflow_etl_craft.errors import ConflictError, DefinitionError, LoadError, LockTimeoutError, WarehouseError
from airflow_etl_craft.schema import Column, Dependent, Kind, Table, TableName
from airflow_etl_craft.session import Control, Driver, Reply

_LOCK_WAIT_TIMEOUT = 1205
_NO_SUCH_DATABASE_OR_TABLE = (1049, 1146)
_CONFLICTS = {
    **dict.fromkeys((1213, 3058), "the load deadlocked with another session."),
    **dict.fromkeys((1412, 1684), "another session was changing the table's definition."),
}
_MOST_SHARERS = 32  # writers of one table that can run at once; more wait
_ROWS_WORTH_HASHING = 1000
_FENCE_BYTES = 256 * 2**20  # held in memory, within the server's own limit for all sessions
_INDEX_CHARACTERS = 700  # InnoDB indexes 3072 bytes, and a character may take four
_SHOWN_DEPENDENT = re.compile(r"(?m)^  ((?:\w+ )?KEY `((?:[^`]|``)+)`.*?|CONSTRAINT `((?:[^`]|``)+)`.*?),?$")


class MySQLDriver(Driver):
    error = MySQLdb.Error
    binds_with_percent = True

    def connect(self, control: Control) -> None:
        if self.hook.connection.extra_dejson.get("client", "mysqlclient") != "mysqlclient":
            raise DefinitionError("only the mysqlclient driver is supported. Remove the connection's client extra.")
        super().connect(control)
        self.connection.set_character_set("utf8mb4")
        self.connection.autocommit(False)  # so that a transaction resumes after DDL, which commits
        self._thread_id = self.connection.thread_id()

    def send(self, sql: str, parameters: Any) -> Reply:
        with self.connection.cursor(MySQLdb.cursors.Cursor) as cursor:
            cursor.execute(sql, parameters)
            if cursor.description:
                return Reply(rows=cursor.fetchall())
            return Reply(count=cursor.rowcount if re.match(r"INSERT|UPDATE|DELETE|CREATE TEMP", sql) else None)

    def cancel(self) -> None:
        with closing(self.hook.get_conn()) as other:
            other.query(f"KILL QUERY {self._thread_id}")

    def classify(self, error: Exception) -> LoadError | None:
        code = error.args[0] if error.args else None
        if code in _CONFLICTS:
            return ConflictError(_CONFLICTS[code])
        return LockTimeoutError() if code == _LOCK_WAIT_TIMEOUT else None


class MySQL(Dialect):
    driver = MySQLDriver
    values = MySQLValues()
    sqlglot = "mysql"
    row_id_definition = "bigint NOT NULL AUTO_INCREMENT PRIMARY KEY"
    takes_database_argument = True
    compares_from_a_stage = True  # a fence copies its rows anyway

    def start(self) -> None:
        self._patience = max(1, math.ceil(self.session.control.lock_timeout))
        # Under REPEATABLE READ, writers of different rows lock each other's gaps and deadlock.
        self.session.quiet("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self.session.quiet(
            "SET SESSION sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES'), "
            f"lock_wait_timeout = {self._patience}, innodb_lock_wait_timeout = {self._patience}, "
            f"tmp_table_size = CAST(GREATEST(@@tmp_table_size, {_FENCE_BYTES}) AS UNSIGNED)"
        )
        [(self.user, self.default_schema, self._folds_names)] = self.session.quiet(
            "SELECT CURRENT_USER(), DATABASE(), @@lower_case_table_names"
        ).rows

    def check_hashing(self) -> None:
        try:
            self.session.quiet("SELECT MD5('')")
        except WarehouseError as error:
            if "MD5" not in str(error.__cause__).upper() and "No database selected" not in str(error):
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
            if not (error.__cause__ and error.__cause__.args[0] in _NO_SUCH_DATABASE_OR_TABLE):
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
            keys = self._ask("non_unique, column_name", "statistics", table)
            unique = any(not non_unique and column != audit.ROW_ID for non_unique, column in keys)
            constrained = unique or bool(self._ask("1", "triggers", table))
            return Table(table, self._columns(self.spell(table)), audit.ROW_ID, constrained, comment or None)

    def _columns(self, table: str) -> tuple[Column, ...]:
        columns = []
        for row in self.session.quiet(f"SHOW FULL COLUMNS FROM {table}").rows:
            name, type_, collation, nullable, _, default, extra, _, comment = (
                value.decode() if isinstance(value, bytes) else value for value in row
            )
            computed = bool(re.search("(VIRTUAL|STORED) GENERATED", extra))
            filled = extra if computed or "auto_increment" in extra else default
            of = self.values.type(type_, collation)
            columns.append(Column(name, of, filled, computed, comment or None, required=nullable == "NO"))
        return tuple(columns)

    def describe_select(self, relation: str) -> list[Column]:
        shape = self.scratch_name()
        statement = f"CREATE TEMPORARY TABLE {shape} AS SELECT * FROM {relation} AS s LIMIT 0"
        self.session.quiet(statement, "Read the SELECT's columns")
        return [Column(column.name, column.type) for column in self._columns(shape)]

    def dependents(self, table: Table) -> list[Dependent]:
        name = table.name
        with self._definition_held(name):
            [(_, shown)] = self.session.quiet(f"SHOW CREATE TABLE {self.spell(name)}").rows
            referring = self._ask("DISTINCT constraint_name", "key_column_usage", name, prefix="referenced_")
            triggers = self._ask("trigger_name", "triggers", name)
        views = self.session.quiet(
            "SELECT table_schema, table_name FROM information_schema.views "
            f"WHERE INSTR(CAST(view_definition AS BINARY), {self.values.literal(self.spell(name))}) > 0"
        ).rows
        found = [
            Dependent(f"index {index}", f"ALTER TABLE {self.spell(aside(name))} ADD {definition}")
            if index
            else Dependent(f"constraint {constraint}")
            for definition, index, constraint in _SHOWN_DEPENDENT.findall(shown)
        ]
        found += [Dependent(f"view {schema}.{view}") for schema, view in views]
        found += [Dependent(f"constraint {constraint}") for (constraint,) in referring]
        found += [Dependent(f"trigger {trigger}") for (trigger,) in triggers]
        if re.search(r"PRIMARY KEY \((?!`row_id`\))|PARTITION BY", shown):
            found.append(Dependent("its primary key or partitioning"))
        return found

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
        """MySQL takes an index whenever there is one, though a hash join of a snapshot is twice as quick."""
        server = self.session.driver.connection.get_server_info()
        if lookups < _ROWS_WORTH_HASHING or "MariaDB" in server or [*map(int, re.findall(r"\d+", server))] < [8, 0, 20]:
            return ""
        [(most_rows,)] = self.session.quiet(f"SELECT MAX(row_id) - MIN(row_id) FROM {self.spell(table.name)}").rows
        if (most_rows or 0) > 2 * lookups:
            return ""
        self.session.quiet("SET SESSION optimizer_switch = 'block_nested_loop=on', join_buffer_size = 32 * 1024 * 1024")
        return " USE INDEX ()"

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
        statement = self.spell_create(table, columns, *map(self._index, lookups))
        self.session.publish("Create the table", f"{statement} ENGINE=InnoDB")

    def _index(self, columns: Sequence[Column]) -> str:
        long = [column for column in columns if column.type.kind in (Kind.TEXT, Kind.BINARY)]
        room = min(255, _INDEX_CHARACTERS // max(1, len(long)))
        parts = (
            self.values.quote(c.name) + (f"({room})" if c in long and (c.type.size or math.inf) > room else "")
            for c in columns
        )
        return f"KEY ({', '.join(parts)})"

    def create_index(self, table: TableName, columns: Sequence[Column]) -> None:
        indexed: dict[str, list[str]] = {}
        with self._definition_held(table):
            for index, _, column in sorted(self._ask("index_name, seq_in_index, column_name", "statistics", table)):
                indexed.setdefault(index, []).append(column)
        if not any(names[: len(columns)] == [column.name for column in columns] for names in indexed.values()):
            self.session.write("Create an index", f"ALTER TABLE {self.spell(table)} ADD {self._index(columns)}")

    def add_columns(self, table: TableName, columns: Sequence[Column]) -> None:
        if not columns:
            return
        try:
            added = ", ".join(f"ADD COLUMN {self.define(column)}" for column in columns)
            self.session.publish("Add columns", f"ALTER TABLE {self.spell(table)} {added}")
        except WarehouseError as error:
            if "Duplicate column" not in str(error):
                raise
            raise ConflictError("another writer added the same column.") from error

    def add_row_ids(self, table: Table) -> None:
        verb = "MODIFY" if table.get(audit.ROW_ID) else "ADD"
        statement = f"ALTER TABLE {self.spell(table.name)} {verb} row_id bigint NOT NULL AUTO_INCREMENT UNIQUE"
        self.session.write("Add row_id", statement)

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

    def update(self, table: Table, rows: Rows) -> int | None:
        assignments = self.assignments(rows.values, alias="t.")
        return self.session.write(rows.step, f"UPDATE {self._joined(table, rows)}\nSET {assignments}")

    def delete(self, table: Table, rows: Rows) -> int | None:
        return self.session.write(rows.step, f"DELETE t FROM {self._joined(table, rows)}")

    def _joined(self, table: Table, rows: Rows) -> str:
        # Scratch first, so that only the located rows are read and locked.
        return f"{rows.relation} AS s STRAIGHT_JOIN {self.spell(table.name)} AS t ON {self.located(table, rows)}"
