"""The warehouse that a benchmark runs on. Servers have their default, durable settings."""

import os
import shutil
from pathlib import Path

from benchmarks.cases import ON_MYSQL
from tests.support import servers
from tests.support.warehouses import KINDS


class Site:
    """Source tables in schema src, and a schema dw that each contender gets empty."""

    def __init__(self, name, folder):
        self.name = name
        self.folder = Path(folder) / name
        self.file = self.folder / "warehouse.duckdb"
        home = servers.Home(self.folder)
        if name == "duckdb":
            self.connection = {"conn_type": "duckdb", "host": str(self.file)}
        else:
            self.connection = servers.STARTERS[name](home, True)
        self.wh = KINDS[name](name, self.connection, "dw")
        self.sql = self.wh.sql

    def fill(self, sources):
        """Replace the source tables."""
        self.file.unlink(missing_ok=True)
        self._drop_schemas("src")
        self._apply("CREATE SCHEMA src", *(f"CREATE TABLE src.{name} AS {sql}" for name, sql in sources.items()))
        self.settle(*(f"src.{name}" for name in sources))
        if self.name == "duckdb":
            shutil.copy(self.file, self.file.with_suffix(".sources"))
            self.file.with_suffix(".older").unlink(missing_ok=True)

    def reset(self, older_format=False):
        """Empty dw. SQLMesh needs DuckDB 1.5, which cannot read a file in today's format."""
        if self.name == "duckdb":
            sources, older = self.file.with_suffix(".sources"), self.file.with_suffix(".older")
            if older_format and not older.exists():
                attach = f"ATTACH '{sources}' AS a (READ_ONLY); ATTACH '{older}' AS b (STORAGE_VERSION 'v1.5.0')"
                self._apply(attach, "COPY FROM DATABASE a TO b")
            shutil.copy(older if older_format else sources, self.file)
        else:
            self._drop_schemas("dw", "sqlmesh", "sqlmesh__dw")
        self._apply("CREATE SCHEMA dw")

    def point_source_at(self, table):
        self._apply(f"CREATE OR REPLACE VIEW src.customer AS SELECT * FROM src.{table}")

    def settle(self, *tables):
        """Do what the warehouse would do overnight, so that nobody pays for an earlier step."""
        if self.name == "postgres":
            self._apply(*(f"VACUUM ANALYZE {table}" for table in tables), "CHECKPOINT")
        elif self.name in ON_MYSQL and tables:
            self._apply(*(f"ANALYZE TABLE {table}" for table in tables))
        os.sync()

    def fingerprint(self, query, columns):
        """Sum up a query's rows, whatever their order."""
        listed = ", ".join(columns)
        summary = {
            "postgres": f"sum(hashtextextended(ROW({listed})::text, 0))",
            "duckdb": f"sum(hash({listed}))",
            "trino": f"checksum(ROW({listed}))",
        }.get(self.name, f"SUM(CRC32(CONCAT_WS('|', {listed})))")
        return self.sql(f"SELECT count(*), {summary} FROM ({query}) AS q")[0]

    def _drop_schemas(self, *schemas):
        cascade = "" if self.name in ON_MYSQL else " CASCADE"
        self._apply(*(f"DROP SCHEMA IF EXISTS {schema}{cascade}" for schema in schemas))

    def _apply(self, *statements):
        with self.wh.cursor() as cursor:
            if self.name == "postgres":
                cursor.connection.autocommit = True
            for statement in statements:
                cursor.execute(statement)
                if cursor.description:
                    cursor.fetchall()
