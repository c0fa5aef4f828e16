"""PostgreSQL 14 and later."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any, ClassVar

import psycopg
from psycopg.rows import tuple_row

from airflow_etl_craft import audit
from airflow_etl_craft.dialects import postgres_catalog as catalog
from airflow_etl_craft.dialects.base import Dialect
from airflow_etl_craft.dialects.names import digest, not_a_table
from airflow_etl_craft.dialects.values import Values
from airflow_etl_craft.dialects.writes import EVERY_ROW, LOCATOR, Replacement, Rows
from airflow_etl_craft.errors import ConflictError, DefinitionError, LoadError, LockTimeoutError
from airflow_etl_craft.schema import Column, Dependent, Kind, SqlType, Table, TableName
from airflow_etl_craft.session import Control, Driver, Reply

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_LONGEST_NAME = 63
_ROWS_WORTH_ANALYZING = 10_000

# All local to the transaction. The output styles keep hashes alike between sessions. Raising work_mem gains
# nothing measurable, and a parallel join would then overflow a container's shared memory.
_BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = {lock_timeout_ms};
SET LOCAL jit = off;
SET LOCAL DateStyle = ISO;
SET LOCAL IntervalStyle = postgres;
SET LOCAL extra_float_digits = 1;
SET LOCAL bytea_output = hex;
DO $$ BEGIN
  -- Ends the statement of a killed worker. Servers on some platforms cannot.
  SET LOCAL client_connection_check_interval = '1s';
EXCEPTION WHEN invalid_parameter_value THEN NULL;
END $$"""


class PostgresDriver(Driver):
    error = psycopg.Error
    binds_with_percent = True

    def connect(self, control: Control) -> None:
        super().connect(control)
        self.connection.autocommit = True  # the dialect says BEGIN itself
        self.connection.prepare_threshold = None

    def send(self, sql: str, parameters: Any) -> Reply:
        with self.connection.cursor(row_factory=tuple_row) as cursor:
            cursor.execute(sql, parameters)
            if cursor.description:
                return Reply(rows=cursor.fetchall())
            return Reply(count=cursor.rowcount if cursor.rowcount >= 0 else None)

    def cancel(self) -> None:
        self.connection.cancel_safe(timeout=5)

    def classify(self, error: Exception) -> LoadError | None:
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return LockTimeoutError()
        if isinstance(error, psycopg.errors.DeadlockDetected | psycopg.errors.SerializationFailure):
            return ConflictError("the load deadlocked with another session.")
        return None


class PostgresValues(Values):
    own_kinds: ClassVar = {"citext": Kind.TEXT, "bpchar": Kind.TEXT, "name": Kind.TEXT}
    text_type = "text"
    time_type = "timestamp with time zone"
    widest_decimal = "numeric"

    def literal(self, text: str) -> str:
        # E'' means the same whatever standard_conforming_strings says.
        return "E" + super().literal(text.replace("\\", "\\\\")) if "\\" in text else super().literal(text)

    def convert(self, value: str, source: SqlType, to: SqlType) -> str:
        if source.kind is Kind.FLOAT and to.kind is Kind.DECIMAL:
            value = self.as_text(value)  # the direct cast keeps only 15 digits
        converted = super().convert(value, source, to)
        if to.kind is Kind.TEXT and source.collation != to.collation:
            return f"({converted} COLLATE {to.collation or self.quote('default')})"
        return converted

    def exact(self, value: str, of: SqlType) -> str:
        # Many other types have no = at all, or one that calls '1 day' and '24 hours' the same.
        if of.kind in (Kind.TEXT, Kind.JSON, Kind.OTHER) and of.sql not in ("uuid", "jsonb"):
            return f'{self.as_text(value)} COLLATE "C"'
        return value

    def canonical(self, value: str, of: SqlType) -> str:
        if of.sql.endswith("with time zone[]") and of.sql.startswith("timestamp"):
            in_utc = f"ARRAY(SELECT {self.utc_clock('item')} FROM unnest({value}) AS item)"
            return self.as_text(f"CASE WHEN {value} IS NOT NULL THEN {in_utc} END")
        match of.kind:
            case Kind.DECIMAL:
                return f"trim_scale({value})"
            case Kind.BOOLEAN:
                return f"CAST({value} AS integer)"
            case Kind.INSTANT:
                return self.utc_clock(value)
            case Kind.BINARY:
                return f"encode({value}, 'hex')"
            case Kind.TEXT | Kind.JSON | Kind.OTHER:
                return f'{self.as_text(value)} COLLATE "C"'
        return value


class OtherEncodingValues(PostgresValues):
    """For a database whose text is not UTF-8, which the hash format is."""

    def md5(self, text: str) -> str:
        return f"md5(convert_to({text}, 'UTF8'))"


class Postgres(Dialect):
    driver = PostgresDriver
    values = PostgresValues()
    sqlglot = "postgres"
    row_id_definition = "bigint GENERATED BY DEFAULT AS IDENTITY (CACHE 1000)"
    scratch_options = "ON COMMIT DROP "
    order_of_writes = f"\nORDER BY {LOCATOR}"  # so that each page is visited once
    takes_database_argument = True

    def start(self) -> None:
        server = self.session.driver.connection.info
        if server.server_version < 140000:
            raise DefinitionError("this server is older than PostgreSQL 14. Upgrade it.")
        if server.parameter_status("server_encoding") != "UTF8":
            self.values = OtherEncodingValues()
        [(self.user, self.default_catalog, self.default_schema)] = self.session.quiet(
            "SELECT current_user, current_database(), current_schema()"
        ).rows

    def address(self) -> str:
        connection = self.session.driver.hook.connection
        return f"postgres://{connection.host or 'localhost'}:{connection.port or 5432}"

    def fold(self, name: str, quoted: bool) -> str:
        return name if quoted else name.translate(_ASCII_LOWER)

    def check_name(self, name: str) -> None:
        if len(name.encode()) > _LONGEST_NAME:
            raise DefinitionError(f"PostgreSQL would cut {name!r} at {_LONGEST_NAME} bytes. Shorten the name.")

    def complete(self, parts: list[str]) -> tuple[str | None, str | None, str]:
        database, schema, name = super().complete(parts)
        if database != self.default_catalog:
            raise DefinitionError(
                f"the connection is to database {self.default_catalog!r}, not {database!r}. "
                f"Pass database={database!r}, or use another connection."
            )
        if len(parts) == 1:
            on_search_path = catalog.SCHEMA_OF.format(table=self.values.literal(self.values.quote(name)))
            schema = next((found for (found,) in self.session.quiet(on_search_path).rows), schema)
        return database, schema, name

    def spell_schema(self, table: TableName) -> str:
        return self.values.quote(table.schema)

    def _ask(self, query: str, table: TableName) -> Sequence[Sequence[Any]]:
        return self.session.quiet(query.format(table=self.values.literal(self.spell(table)))).rows

    def describe(self, table: TableName) -> Table | None:
        for kind, has_children, constrained, comment in self._ask(catalog.TABLE, table):
            if kind not in ("r", "p"):
                raise not_a_table("view" if kind in ("v", "m") else "different kind of object")
            # A ctid is unique only within one partition.
            locator = audit.ROW_ID if has_children or kind == "p" else "ctid"
            return Table(table, self._columns(table), locator, constrained, comment)
        return None

    def _columns(self, table: TableName) -> tuple[Column, ...]:
        return tuple(
            Column(name, self.values.type(type_, collation, loose=loose or type_ == "citext"), *rest)
            for name, type_, collation, loose, *rest in self._ask(catalog.COLUMNS, table)
        )

    def describe_select(self, relation: str) -> list[Column]:
        shape = TableName(None, "pg_temp", self.scratch_name())
        query = f"SELECT * FROM {relation} AS s WITH NO DATA"
        statement = f"CREATE TEMPORARY TABLE {shape.name} ON COMMIT DROP AS {query}"
        self.session.quiet(statement, "Read the SELECT's columns")
        return list(self._columns(shape))

    def dependents(self, table: Table) -> list[Dependent]:
        return [Dependent(*row) for row in self._ask(catalog.DEPENDENTS, table.name)]

    def begin(self) -> None:
        milliseconds = max(1, round(self.session.control.lock_timeout * 1000))
        self.session.quiet(_BEGIN.format(lock_timeout_ms=milliseconds))

    def lock(self, *name: str, shared: bool = False) -> None:
        key = int(digest(*name)[:15], 16)
        lock = f"advisory_xact_lock{'_shared' if shared else ''}({key})"
        if not self.session.quiet(f"SELECT pg_try_{lock}").rows[0][0]:
            holders = self.session.quiet(catalog.LOCK_HOLDERS.format(key=key)).rows
            self.log_wait(name, "; ".join(holder for (holder,) in holders) or "a session that has just ended")
            self.session.quiet(f"SELECT pg_{lock}", "Wait for the lock")

    def introduce(self, who: str) -> None:
        self.session.quiet(f"SELECT set_config('application_name', {self.values.literal(who)}, true)")

    def fence(self, query: str) -> str:
        # The planner will not flatten a subquery that looks volatile. OFFSET 0 would cost the parallel plan.
        return f"(SELECT CASE WHEN FALSE THEN clock_timestamp() END AS _etl_fence,{query.removeprefix('SELECT')})"

    def count_keys(self, relation: str, key: Sequence[Column]) -> str:
        if len(key) == 1 and key[0].type.kind is not Kind.TEXT:
            return super().count_keys(relation, key)
        # Sorting numbers is much quicker than sorting or grouping text.
        return f"COUNT(DISTINCT hash_record_extended(ROW({self.exactly(key)}), 0))"

    def create_schema(self, table: TableName) -> None:
        # IF NOT EXISTS alone needs the right to create schemas, and fails in a race.
        exists = f"SELECT 1 FROM pg_namespace WHERE nspname = {self.values.literal(table.schema)}"
        if not self.session.quiet(exists).rows:
            self.lock(table.schema)
            super().create_schema(table)

    def spell_create(self, table: TableName, columns: Sequence[Column], *indexes: str) -> str:
        # With room left in each page, a merge's update stays in it and need not touch the indexes.
        is_merged = any(column.name == "hash_key" for column in columns)
        return super().spell_create(table, columns, *indexes) + (" WITH (fillfactor = 90)" if is_merged else "")

    def create_index(self, table: TableName, columns: Sequence[Column]) -> None:
        wanted = [column.name for column in columns]
        if not any(indexed[: len(wanted)] == wanted for (indexed,) in self._ask(catalog.INDEXED, table)):
            self.session.write("Create an index", f"CREATE INDEX ON {self.spell(table)} ({self.names(columns)})")

    def add_row_ids(self, table: Table) -> None:
        name = self.spell(table.name)
        if not table.get(audit.ROW_ID):
            # An identity cannot be added to a table that has partitions.
            definition = self.row_id_definition if table.locator == "ctid" else "bigserial"
            self.session.write("Add row_id", f"ALTER TABLE {name} ADD row_id {definition}")
            return
        [(start,)] = self.session.quiet(f"SELECT COALESCE(MAX(row_id), 0) + 1 FROM {name}").rows
        self.session.write(
            "Number new rows",
            f"ALTER TABLE {name} ALTER row_id SET NOT NULL, "
            f"ALTER row_id ADD GENERATED BY DEFAULT AS IDENTITY (START {start} CACHE 1000)",
        )

    def swap_in(self, new: Replacement) -> None:
        grants = self._ask(catalog.GRANTS, new.name)
        super().swap_in(new)
        if new.old and not self.session.control.dry_run:
            # Default privileges may have given the new table grants that the old one did not have.
            present = {column.name for column in new.columns}
            statements = [revoke for (revoke,) in self._ask(catalog.REVOKES, new.name)]
            statements += [grant for column, grant in grants if column is None or column in present]
            self.session.write("Keep the owner and grants", ";\n".join(statements))

    def any_row(self, table: TableName, where: str) -> bool:
        if where == EVERY_ROW:
            return super().any_row(table, where)
        # The planner expects matches all over the table and would scan for one, but a writer's rows lie together.
        self.session.quiet("SET LOCAL enable_seqscan = off")
        found = super().any_row(table, where)
        self.session.quiet("SET LOCAL enable_seqscan TO DEFAULT")
        return found

    def insert(self, table: Table, rows: Rows) -> int:
        inserted = super().insert(table, rows)
        # Until autovacuum comes by, the next small load would scan the table instead of using its index.
        if inserted >= _ROWS_WORTH_ANALYZING and inserted > self._ask(catalog.KNOWN_ROWS, table.name)[0][0]:
            indexed = {name for (names,) in self._ask(catalog.INDEXED, table.name) for name in names}
            if columns := self.names([column for column in table.columns if column.name in indexed]):
                self.session.write("Analyze", f"ANALYZE (SKIP_LOCKED) {self.spell(table.name)} ({columns})")
        return inserted
