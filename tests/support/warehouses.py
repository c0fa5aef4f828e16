"""What the tests need from each warehouse: a connection of their own, portable SELECTs, and capabilities."""

import json
import os
import re
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime

from airflow.sdk import BaseHook

from tests.support.servers import wait_until
from tests.support.type_samples import SAMPLES

ID_AND_VALUE = {"id": "integer", "val": "text"}

CAPABILITIES = {
    "case_insensitive_collation": ("duckdb", "postgres", "mysql", "mariadb"),
    "column_defaults": ("duckdb", "postgres", "mysql", "mariadb"),
    "direct_inserts": ("postgres", "mysql", "mariadb"),  # rows may go from the SELECT to the table without a stage
    "direct_joins": ("duckdb", "postgres"),  # and be compared without one
    "grants": ("postgres", "mysql", "mariadb"),
    "indexes": ("duckdb", "postgres", "mysql", "mariadb"),
    "locks": ("duckdb", "postgres", "mysql", "mariadb"),
    "nested_types": ("duckdb", "postgres", "trino"),
    "server": ("postgres", "mysql", "mariadb", "trino"),  # others can read and write during a load
}


class Warehouse:
    """A profile: one test's own schema on a warehouse, and how to speak to it."""

    types = {"text": "varchar", "instant": "timestamp(6) with time zone", "timestamp": "timestamp(6)"}  # noqa: RUF012
    tables_query = "SELECT table_name FROM information_schema.tables WHERE table_schema = '{schema}'"
    placeholder = "%s"
    capabilities = None  # a profile from another package lists its own

    def __init__(self, name, connection, schema):
        self.name, self.schema = name, schema
        self.conn_id = f"{name}_{schema}"
        self.connection = connection
        self.register(self.conn_id, connection)

    @classmethod
    def samples(cls, name):
        """Return SQL for sample values of each type that a column can have."""
        return SAMPLES.get(name, {})

    def register(self, conn_id, connection):
        os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"] = json.dumps(connection)
        return conn_id

    def variant(self, **extra):
        """Register another connection to the same place, with more extras."""
        connection = {**self.connection, "extra": {**self.connection.get("extra", {}), **extra}}
        return self.register(f"{self.conn_id}_variant", connection)

    def in_tokyo(self):
        """Return operator arguments for a session at UTC+9."""
        return {"conn_id": self.variant(timezone="Asia/Tokyo")}

    def can(self, capability):
        return self.name in CAPABILITIES[capability] if self.capabilities is None else capability in self.capabilities

    @contextmanager
    def cursor(self):
        """Open the tests' own session. Unlike an operator's, it does not run the connection's init_command."""
        with closing(BaseHook.get_connection(self.conn_id).get_hook().get_conn()) as connection:
            yield connection.cursor()
            connection.commit()

    def sql(self, *statements):
        """Run statements, and return the last one's rows with any times in UTC."""
        with self.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
                rows = cursor.fetchall() if cursor.description else []
        return [tuple(map(_plain, row)) for row in rows]

    def create_schema(self):
        self.sql(f"CREATE SCHEMA IF NOT EXISTS {self.schema}")

    def drop_schema(self):
        self.sql(f"DROP SCHEMA IF EXISTS {self.schema} CASCADE")

    def tables(self):
        """List the schema's tables, apart from the ledger."""
        names = (name for (name,) in self.sql(self.tables_query.format(schema=self.schema)))
        return sorted(name for name in names if not name.startswith("etl_craft_load"))

    def quote(self, name):
        return '"' + name.replace('"', '""') + '"'

    def type(self, name):
        return self.types.get(name, name)

    def text(self, value):
        return "'" + value.replace("'", "''") + "'"

    def value(self, value, type_):
        if isinstance(value, date):
            value = value.isoformat(" ") if isinstance(value, datetime) else value.isoformat()
        written = "NULL" if value is None else self.text(value) if isinstance(value, str) else str(value)
        return f"CAST({written} AS {self.cast_type(type_)})"

    def cast_type(self, name):
        return self.type(name)

    def select(self, rows, **types):
        """Spell a SELECT that returns these rows; by default of an integer id and a text val."""
        types = types or ID_AND_VALUE
        selects = (
            ", ".join(f"{self.value(v, types[name])} AS {self.quote(name)}" for v, name in zip(row, types, strict=True))
            for row in rows or [[None] * len(types)]
        )
        union = " UNION ALL ".join(f"SELECT {select}" for select in selects)
        return union if rows else f"SELECT * FROM ({union}) AS nothing WHERE 1 = 0"

    def slow(self, select, seconds):
        """Make a SELECT of one row take that long."""
        raise NotImplementedError

    def slow_statements(self):
        """Count this test's slow SELECTs that are running on the server."""
        raise NotImplementedError

    def wait_for_slow_statements(self, count):
        wait_until(lambda: self.slow_statements() == count, f"{count} slow statements", seconds=60)


class DuckDB(Warehouse):
    types = {"text": "varchar", "instant": "timestamptz", "binary": "blob"}  # noqa: RUF012
    placeholder = "?"
    case_insensitive_text = "varchar COLLATE NOCASE"

    @contextmanager
    def cursor(self):
        hook = BaseHook.get_connection(self.conn_id).get_hook()
        with closing(wait_until(hook.get_conn, "the DuckDB file")) as connection:
            yield connection

    def in_tokyo(self):
        return {"conn_id": self.variant(settings={"TimeZone": "Asia/Tokyo"})}

    def slow(self, select, seconds):
        pause = f"SELECT count(sleep_ms(CAST(50 + i * 0 AS integer))) FROM range({int(seconds * 20)}) AS r(i)"
        return f"SELECT * FROM ({select}) AS rows WHERE ({pause}) >= 0"


class Postgres(Warehouse):
    types = {"text": "text", "instant": "timestamptz", "double": "double precision", "binary": "bytea"}  # noqa: RUF012

    @property
    def case_insensitive_text(self):
        options = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
        self.sql(f"CREATE COLLATION IF NOT EXISTS {self.schema}.loose ({options})")
        return f"text COLLATE {self.schema}.loose"

    def in_tokyo(self):
        return {"conn_id": self.variant(options="-c TimeZone=Asia/Tokyo -c DateStyle=German -c extra_float_digits=0")}

    def slow(self, select, seconds):
        return f"SELECT * FROM ({select}) AS {self.schema}_slow WHERE (SELECT pg_sleep({seconds})::text) = ''"

    def slow_statements(self):
        return self.sql(
            f"SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query ~ '{self.schema}_slow'"
        )[0][0]


class MySQL(Warehouse):
    types = {"text": "varchar(100)", "instant": "datetime(6)", "timestamp": "datetime(6)", "binary": "blob"}  # noqa: RUF012
    case_insensitive_text = "varchar(100) COLLATE utf8mb4_general_ci"

    def in_tokyo(self):
        others = self.connection.get("extra", {}).get("init_command")
        return {"conn_id": self.variant(init_command=f"{others + ',' if others else 'SET'} time_zone = '+09:00'")}

    def drop_schema(self):
        self.sql(f"DROP SCHEMA IF EXISTS {self.schema}")

    def quote(self, name):
        return "`" + name.replace("`", "``") + "`"

    def text(self, value):
        return super().text(value.replace("\\", "\\\\"))

    def value(self, value, type_):
        if type_ == "instant" and isinstance(value, datetime):
            value = value.astimezone(UTC).replace(tzinfo=None)
        return super().value(value, type_)

    def cast_type(self, name):
        casts = {"integer": "SIGNED", "bigint": "SIGNED", "boolean": "SIGNED", "text": "CHAR(100)", "binary": "BINARY"}
        return casts.get(name) or self.type(name)

    def slow(self, select, seconds):
        return f"SELECT * FROM ({select}) AS {self.schema}_slow WHERE SLEEP({seconds}) = 0"

    def slow_statements(self):
        running = f"state = 'User sleep' AND info LIKE '%{self.schema}_slow%'"
        return self.sql(f"SELECT count(*) FROM information_schema.processlist WHERE {running}")[0][0]


class MySQLGeneratingKeys(MySQL):
    """Gives the tests' own tables an invisible key, as such a server gives one to every user's."""

    def sql(self, *statements):
        return super().sql("SET sql_generate_invisible_primary_key = ON", *statements)


class MariaDBRequiringKeys(MySQL):
    """Lets the tests make tables without a key, like those from before the server required one.

    The setting belongs to the whole server, so only one test at a time may use that server.
    """

    def sql(self, *statements):
        if not any(re.match(r"\s*(CREATE|ALTER) ", statement) for statement in statements):
            return super().sql(*statements)
        try:
            return super().sql("SET GLOBAL innodb_force_primary_key = OFF", *statements)
        finally:
            super().sql("SET GLOBAL innodb_force_primary_key = ON")


class Trino(Warehouse):
    types = {**Warehouse.types, "binary": "varbinary"}  # noqa: RUF012
    placeholder = "?"

    @contextmanager
    def cursor(self):
        with closing(BaseHook.get_connection(self.conn_id).get_hook().get_conn()) as connection:
            yield connection.cursor()

    def slow(self, select, seconds):
        pause = f"slow.default.{self.schema}_slow_{int(seconds)}"
        pages = f"split_count = 1, pages_per_split = {int(seconds)}, rows_per_page = 1, page_processing_delay = '1s'"
        self.sql(f"CREATE TABLE IF NOT EXISTS {pause} (n integer) WITH ({pages})")
        return f"SELECT * FROM ({select}) AS s WHERE (SELECT count(n) FROM {pause}) >= 0"

    def slow_statements(self):
        running = f"state = 'RUNNING' AND regexp_like(query, '(?s)CREATE.*{self.schema}_slow_\\d')"
        return self.sql(f"SELECT count(*) FROM system.runtime.queries WHERE {running}")[0][0]


KINDS = {"duckdb": DuckDB, "postgres": Postgres, "mysql": MySQL, "mariadb": MySQL, "trino": Trino}
KINDS_UNDER_SETTINGS = {
    ("mysql", "invisible_keys"): MySQLGeneratingKeys,
    ("mariadb", "required_keys"): MariaDBRequiringKeys,
}


def _plain(value):
    if isinstance(value, datetime):
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    return value
