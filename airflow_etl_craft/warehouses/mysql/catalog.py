"""Reading MySQL's catalog, which hides much from a user with few rights."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from airflow_etl_craft.errors import DefinitionError, StatementError, WarehouseError
from airflow_etl_craft.schema import Column, Dependent, ForeignKey, Index, Table, TableName
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.warehouses.base import Catalog
from airflow_etl_craft.warehouses.base.names import SHAPE_TABLE, not_a_table, stand_in_for
from airflow_etl_craft.warehouses.base.writes import USER_SELECT
from airflow_etl_craft.warehouses.mysql.definition import dependents_in, formulas_in
from airflow_etl_craft.warehouses.mysql.reads import reads
from airflow_etl_craft.warehouses.mysql.server import SCRATCH_KEY, Server

_NO_SUCH_DATABASE_OR_TABLE = ("1049", "1146")


@dataclass(frozen=True)
class MySQLCatalog(Catalog):
    server: Server

    def address(self) -> str:
        connection = self.session.driver.hook.connection
        return f"mysql://{connection.host or 'localhost'}:{connection.port or 3306}"

    def fold(self, name: str, quoted: bool) -> str:
        return name.lower() if self.server.folds_names else name

    def complete(self, parts: list[str]) -> tuple[str | None, str | None, str]:
        if len(parts) == 3:
            raise DefinitionError("MySQL has no catalogs. Write the table as database.name.")
        return super().complete(parts)

    def check_hashing(self) -> None:
        try:
            self.session.ask("SELECT MD5('')")
        except StatementError as error:
            raise DefinitionError(
                "this server has no MD5(), which hash_key needs. Have an administrator run: "
                "INSTALL COMPONENT 'file://component_classic_hashing'"
            ) from error

    def has_schema(self, table: TableName) -> bool:
        name = self.values.literal(table.schema)
        return bool(self.session.ask(f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {name}"))

    def describe(self, table: TableName) -> Table | None:
        with self._definition_held(table) as exists:
            if not exists:
                return None
            [(kind, engine, comment)] = self._look_up("table_type, engine, table_comment", "tables", table)
            if kind == "VIEW":
                raise not_a_table("view")
            if engine != "InnoDB":
                raise DefinitionError(f"{engine} tables have no transactions. Run ALTER TABLE ... ENGINE=InnoDB.")
            may_have_triggers = not self.server.shows_triggers(table) or bool(self._look_up("1", "triggers", table))
            columns = self._columns(self.values.table(table))
            constrained = may_have_triggers or _has_unique_key(self._indexes(table), Table(table, columns).row_id)
            if any(column.computed for column in columns):
                formulas = formulas_in(self.definition(table))
                columns = tuple(replace(c, default=formulas.get(c.name, c.default)) for c in columns)
            return Table(table, columns, None, constrained, comment or None, may_have_triggers)

    def describe_select(self, select: Select, target: TableName) -> list[Column]:
        if not self.default_schema:
            self._use_database_of(target)
        query = f"SELECT * FROM {USER_SELECT} AS s LIMIT 0"
        statement = f"CREATE TEMPORARY TABLE {SHAPE_TABLE} {self.server.scratch_columns([])}AS {query}"
        self.session.ask(f"DROP TEMPORARY TABLE IF EXISTS {SHAPE_TABLE}")  # an earlier attempt's
        # MySQL gives some date columns a zero default, and would then refuse its own default.
        with self._in_mode(m for m in self.server.sql_mode.split(",") if not re.match("NO_ZERO|TRADITIONAL", m)):
            self.session.ask(statement, "Read the SELECT's columns", select)
        if columns := [Column(c.name, c.type) for c in self._columns(SHAPE_TABLE) if c.name != SCRATCH_KEY]:
            return columns
        raise DefinitionError(
            "the server hides the columns of this user's temporary tables. "
            f"Grant it SELECT ON {self.values.quote(self.default_schema or target.schema)}.*"
        )

    def _use_database_of(self, table: TableName) -> None:
        """Temporary tables need a database, and the connection names none."""
        if not self.has_schema(table):
            if self.session.control.dry_run:
                raise DefinitionError("a dry run needs a database for its scratch. Name one in the connection.")
            self.session.step("Create the schema", f"CREATE SCHEMA IF NOT EXISTS {self.values.schema(table)}")
        self.session.ask(f"USE {self.values.schema(table)}", "Use the table's database")

    def dependents(self, table: Table) -> list[Dependent]:
        name = table.name
        with self._definition_held(name):
            found = [*dependents_in(self.definition(name), self.values.table(stand_in_for(name)), table.row_id)]
            found += [Dependent(f"trigger {trigger}") for (trigger,) in self._look_up("trigger_name", "triggers", name)]
        found += self.views_reading(name)
        found += [Dependent(key.label) for key in self.referring_keys(table)]
        if not self.server.shows_triggers(name):
            found.append(Dependent("any trigger, which only a user with the TRIGGER privilege can rule out"))
        if self.may_have_unseen_children(table):
            found.append(Dependent("any foreign key to it, which only a user with SELECT ON *.* can rule out"))
        return found

    def views_reading(self, name: TableName) -> list[Dependent]:
        views = self.session.ask(
            "SELECT table_schema, table_name FROM information_schema.views "
            f"WHERE INSTR(CAST(view_definition AS BINARY), {self.values.literal(self.values.table(name))}) > 0"
        )
        return [Dependent(f"view {schema}.{view}") for schema, view in views]

    def reads_as_its_user(self, view: TableName) -> bool:
        return any(security == "INVOKER" for (security,) in self._look_up("security_type", "views", view))

    def view_text(self, view: TableName) -> str | None:
        return next((text for (text,) in self._look_up("view_definition", "views", view)), None)

    def indexes(self, table: TableName) -> list[Index]:
        with self._definition_held(table):
            return self._indexes(table)

    def referring_keys(self, table: Table) -> list[ForeignKey]:
        what = "table_schema, table_name, constraint_name, column_name, referenced_column_name"
        parts = sorted(self._look_up(what, "key_column_usage", table.name, prefix="referenced_"))
        return [
            ForeignKey(name, TableName(None, schema, child), [pair[3] for pair in pairs], [pair[4] for pair in pairs])
            for (schema, child, name), group in groupby(parts, key=lambda part: part[:3])
            if (pairs := list(group))
        ]

    def may_have_unseen_children(self, table: Table) -> bool:
        is_in_doubt = table.constrained and not self.server.shows_foreign_keys
        return is_in_doubt and _has_unique_key(self.indexes(table.name), table.row_id)

    def reads(self, select: Select, tables: Sequence[TableName], target: TableName) -> list[TableName]:
        return [table for table in tables if reads(self, select.text, self.default_schema or target.schema, table)]

    def tables_among(self, names: Sequence[str], beside: TableName) -> set[str]:
        return {name for name in names if self._look_up("1", "tables", replace(beside, name=name))}

    def writers_of(self, table: TableName) -> set[str]:
        """Return the accounts that have been granted writes to this very table."""
        granted = self._look_up("grantee, privilege_type", "table_privileges", table)
        return {account for account, right in granted if right in ("INSERT", "UPDATE", "DELETE")}

    def glance(self, query: str, step: str) -> Sequence[Any]:
        with self._letting_go():
            return self.session.ask(query, step)

    def _look_up(self, what: str, view: str, table: TableName, prefix: str = "") -> Sequence[Any]:
        schema, name = self.values.literal(table.schema), self.values.literal(table.name)
        by = ("event_object_schema", "event_object_table") if view == "triggers" else ("table_schema", "table_name")
        where = f"{prefix}{by[0]} = {schema} AND {prefix}{by[1]} = {name}"
        return self.session.ask(f"SELECT {what} FROM information_schema.{view} WHERE {where}")

    def _indexes(self, table: TableName) -> list[Index]:
        parts = sorted(self._look_up("index_name, non_unique, seq_in_index, column_name", "statistics", table))
        return [
            Index(name, not non_unique, tuple(part[3] for part in columns))
            for (name, non_unique), columns in groupby(parts, key=lambda part: part[:2])
        ]

    def _columns(self, table: str) -> tuple[Column, ...]:
        columns = []
        for row in self.session.ask(f"SHOW FULL COLUMNS FROM {table}"):
            name, type_, collation, nullable, _, default, extra, _, comment = (
                value.decode() if isinstance(value, bytes) else value for value in row
            )
            computed = bool(re.search("(VIRTUAL|STORED) GENERATED", extra))
            filled = extra if computed or re.search("auto_increment|on update", extra) else default
            of = self.values.type(type_, collation)
            columns.append(Column(name, of, filled, computed, comment or None, nullable == "NO", "INVISIBLE" in extra))
        return tuple(columns)

    def definition(self, table: TableName) -> str:
        with self._in_mode([]):  # some modes change the quotes, or leave options out
            return str(self.session.ask(f"SHOW CREATE TABLE {self.values.table(table)}")[0][1])

    @contextmanager
    def _in_mode(self, modes: Iterable[str]) -> Iterator[None]:
        self.session.ask(f"SET SESSION sql_mode = '{','.join(modes)}'")
        try:
            yield
        finally:
            self.session.tidy(f"SET SESSION sql_mode = '{self.server.sql_mode}'")

    @contextmanager
    def _definition_held(self, table: TableName) -> Iterator[bool]:
        """Say whether the table exists, and hold off DDL, during which the catalog would leave the table out."""
        with self._letting_go():
            exists = True
            try:
                self.session.ask(f"SELECT 1 FROM {self.values.table(table)} LIMIT 0", "Find the table")
            except WarehouseError as error:
                if error.code not in _NO_SUCH_DATABASE_OR_TABLE:
                    raise
                exists = False
            yield exists

    @contextmanager
    def _letting_go(self) -> Iterator[None]:
        """Let go of the tables that are read inside, or another writer's new column would wait for our SELECT."""
        self.session.ask("SAVEPOINT unheld")
        yield
        self.session.ask("ROLLBACK TO SAVEPOINT unheld")


def _has_unique_key(indexes: Iterable[Index], row_id: str) -> bool:
    return any(index.unique and index.columns != (row_id,) for index in indexes)
