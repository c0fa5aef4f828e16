"""Trino, on Iceberg tables.

There are no transactions or locks. Each action publishes in one statement, which fails if the rows that
it was planned on have changed; the action then starts again.
"""

from __future__ import annotations

import json
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from airflow_etl_craft import audit
from airflow_etl_craft.dialects.base import Dialect
from airflow_etl_craft.dialects.names import digest, not_a_table
from airflow_etl_craft.dialects.trino_driver import ROWS_CHANGED, TrinoDriver
from airflow_etl_craft.dialects.trino_values import TrinoValues
from airflow_etl_craft.dialects.writes import LOCATOR, Changes, Claim, Replacement, Rows
from airflow_etl_craft.errors import (
    ConflictError,
    DataError,
    DefinitionError,
    LockTimeoutError,
    WarehouseError,
)
from airflow_etl_craft.schema import Column, Dependent, Table, TableName
from airflow_etl_craft.sqltext import name_parts, tables_in

FIRST_SAFE_VERSION = 436
ALLOW_OLD_SERVER = "etl_craft_allow_old_trino"

_SECONDS_TO_DIE = 5
_COLLECT_STATISTICS = "collect_extended_statistics_on_write"
_SHOWN_PROPERTY = re.compile(r"(?ms)^   (\w+) = (.*?)(?=,\n   \w+ = |\n\)\Z)")


class Trino(Dialect):
    driver = TrinoDriver
    values = TrinoValues()
    sqlglot = "trino"
    row_id_definition = "varchar"
    has_transactions = False
    compares_from_a_stage = True  # a lost race is routine, and the next attempt reads the same stage
    _skipped_statistics = ""  # the session property that was turned off for scratch tables

    def start(self) -> None:
        [(self.user, self.default_catalog, self.default_schema, version, self._started)] = self.session.quiet(
            "SELECT current_user, current_catalog, current_schema, version(), CAST(to_unixtime(now()) * 1000 AS bigint)"
        ).rows
        number = re.match(r"\d+", version)
        allowed = str(self._connection().extra_dejson.get(ALLOW_OLD_SERVER)).lower() == "true"
        if number and int(number[0]) < FIRST_SAFE_VERSION and not allowed:
            raise DefinitionError(
                f"Trino {version} can lose a commit that it has acknowledged when writers run at once. "
                f"Upgrade to {FIRST_SAFE_VERSION} or later, or accept the risk with the connection extra "
                f'"{ALLOW_OLD_SERVER}": true.'
            )

    def _connection(self) -> Any:
        return self.session.driver.hook.connection

    def address(self) -> str:
        return f"trino://{self._connection().host}:{self._connection().port or 8080}"

    def fold(self, name: str, quoted: bool) -> str:
        return name.lower()

    def _ask(self, what: str, view: str, table: TableName, where: str) -> Sequence[Any]:
        catalog, schema = self.values.quote(str(table.catalog)), self.values.literal(table.schema)
        in_schema = f"{'schema_name' if view == 'schemata' else 'table_schema'} = {schema}"
        return self.session.quiet(
            f"SELECT {what} FROM {catalog}.information_schema.{view} WHERE {in_schema} AND {where}"
        ).rows

    def describe(self, table: TableName) -> Table | None:
        for (kind,) in self._ask("table_type", "tables", table, f"table_name = {self.values.literal(table.name)}"):
            if kind == "VIEW":
                raise not_a_table("view")
            described = self.session.quiet(f"DESCRIBE {self.spell(table)}").rows
            columns = (Column(name, self.values.type(t), comment=note or None) for name, t, _, note in described)
            return Table(table, tuple(columns), audit.ROW_ID)
        return None

    def describe_select(self, relation: str) -> list[Column]:
        reply = self.session.quiet(f"SELECT * FROM {relation} AS s LIMIT 0", "Read the SELECT's columns")
        return [Column(name.lower(), self.values.type(type_)) for name, type_, *_ in reply.description]

    def dependents(self, table: Table) -> list[Dependent]:
        # Only in the table's own schema: listing a whole lake's views can take minutes.
        name = table.name
        mentions = f"strpos(lower(view_definition), {self.values.literal(name.name)}) > 0"

        def means_table(written: str) -> bool:
            parts = [part.lower() for part, _ in name_parts(written)]
            return parts == [name.catalog, name.schema, name.name][-len(parts) :]

        return [
            Dependent(f"view {name.schema}.{view}")
            for view, sql in self._ask("table_name, view_definition", "views", name, mentions)
            if not (read := tables_in(sql, self.sqlglot)) or any(map(means_table, read))
        ]

    def reads(self, relation: str, table: TableName) -> bool:
        [(plan,)] = self.session.quiet(f"EXPLAIN (TYPE IO, FORMAT JSON) SELECT * FROM {relation} AS s").rows
        scanned = (scan["table"] for scan in json.loads(plan)["inputTableColumnInfos"])
        # A name such as orders$partitions is a view of the table's metadata.
        return any(
            TableName(scan["catalog"], scan["schemaTable"]["schema"], scan["schemaTable"]["table"].split("$")[0])
            == table
            for scan in scanned
        )

    def generates_row_ids(self, table: Table) -> bool:
        return table[audit.ROW_ID].type.sql == self.row_id_definition

    def recover(self, table: TableName, task_run_id: str) -> None:
        catalog = self.values.literal(str(table.catalog))
        connector = self.session.quiet(
            f"SELECT connector_name FROM system.metadata.catalogs WHERE catalog_name = {catalog}"
        )
        if [list(row) for row in connector.rows] != [["iceberg"]]:
            raise DefinitionError(f"{catalog} is not an Iceberg catalog. Write the table as catalog.schema.name.")
        family = f"_etl_craft_{digest(table.schema, table.name, task_run_id)}"
        # Names sort by the server's clock, so that of two tries at once only the later stops the other.
        this_try = f"{family}_{self._started:012x}{secrets.token_hex(4)}"
        self._scratch_home = replace(table, name=this_try)
        if self.session.control.dry_run and not self._ask("1", "schemata", table, "TRUE"):
            self._scratch_home = self.resolve(this_try)
        self.session.driver.tag = f"/* {this_try} */ "  # type: ignore[attr-defined]
        self._stop_statements(rf"regexp_extract(query, '/\* ({family}\w+)', 1) < '{this_try}'")
        earlier = f"starts_with(table_name, '{family}') AND table_name < '{this_try}'"
        for (name,) in self._ask("table_name", "tables", self._scratch_home, earlier):
            left_over = self.spell(replace(self._scratch_home, name=name))
            with suppress(WarehouseError, ConflictError):  # that try may be removing it too
                self.session.step("Remove an earlier try's scratch", f"DROP TABLE IF EXISTS {left_over}")

    def _stop_statements(self, where: str) -> None:
        running = f"SELECT query_id FROM system.runtime.queries WHERE state NOT IN ('FINISHED', 'FAILED') AND {where}"
        deadline = time.monotonic() + max(self.session.control.lock_timeout, _SECONDS_TO_DIE)
        while found := self.session.quiet(running).rows:
            if time.monotonic() > deadline:
                raise LockTimeoutError(
                    f"query {found[0][0]} of an earlier try is still running, and could not be killed. "
                    "Kill it, or allow this user to kill its own queries, then run the task again."
                )
            for (query_id,) in found:
                with suppress(WarehouseError):  # it may have ended meanwhile, and the loop checks
                    kill = f"CALL system.runtime.kill_query('{query_id}', 'A later try of the task took over')"
                    self.session.step("Stop an earlier try's statement", kill)
            self.session.control.back_off(3, longest=1)

    @contextmanager
    def attempt(self, table: TableName, claim: Claim) -> Iterator[None]:
        self._unchanged = ""
        try:
            yield
        except DataError:
            # Each statement reads its own snapshot, so a refusal stands only if the rows stood still.
            if self._unchanged:
                self.session.quiet(f"SELECT {self._unchanged}")
            raise

    def watch(self, table: Table, where: str) -> None:
        # Every write adds or removes a row_id, or moves an update_date.
        stamp = f"ROW({audit.ROW_ID}, update_date)" if table.get("update_date") else audit.ROW_ID
        state = f"COALESCE(to_hex(checksum({stamp})), '')"
        rows = f"FROM {self.spell(table.name)} WHERE {where}"
        [(seen,)] = self.session.quiet(f"SELECT {state} {rows}").rows
        self._unchanged = f"(SELECT IF({state} = '{seen}', TRUE, fail('{ROWS_CHANGED}')) {rows})"

    def scratch(self, step: str, query: str) -> tuple[str, int]:
        name = self.spell(replace(self._scratch_home, name=f"{self._scratch_home.name}_{next(self.scratch_numbers)}"))
        self.final_cleanups.append(f"DROP TABLE IF EXISTS {name}")
        if not self._skipped_statistics:
            # Estimating distinct values takes longer than writing them. Access rules may refuse, at no other cost.
            self._skipped_statistics = f"{self.values.quote(str(self._scratch_home.catalog))}.{_COLLECT_STATISTICS}"
            self.session.tidy(f"SET SESSION {self._skipped_statistics} = false")
        return name, self.session.step(step, f"CREATE TABLE {name} AS\n{query}").count or 0

    def count_keys(self, relation: str, key: Sequence[Column]) -> str:
        return f"COUNT(DISTINCT ROW({self.exactly(key)}))" if len(key) > 1 else super().count_keys(relation, key)

    def create_schema(self, table: TableName) -> None:
        if not self._ask("1", "schemata", table, "TRUE"):
            super().create_schema(table)

    def define(self, column: Column) -> str:
        return super().define(column) + (f" COMMENT {self.values.literal(column.comment)}" if column.comment else "")

    def create_table(
        self,
        table: TableName,
        columns: Sequence[Column],
        lookups: Sequence[Sequence[Column]],
        properties: Mapping[str, Any],
    ) -> None:
        # Writers in separate partitions commit side by side.
        writers = [self.values.quote(c.name.lower()) for c in columns if c.comment == audit.WRITER_COMMENT]
        given = properties.get("partitioning", [])
        given = [
            part for part in ([given] if isinstance(given, str) else given) if self.values.quote(part) not in writers
        ]
        if writers or given:
            properties = {**properties, "partitioning": [*writers, *given]}
        self.session.publish("Create the table", self.spell_create(table, columns) + self._with({}, properties))

    def _with(self, kept: Mapping[str, str], given: Mapping[str, Any]) -> str:
        properties = {**kept, **{name.lower(): self.values.property(name, value) for name, value in given.items()}}
        listing = ", ".join(f"{self.values.quote(name)} = {value}" for name, value in properties.items())
        return f"\nWITH ({listing})" if properties else ""

    def add_columns(self, table: TableName, columns: Sequence[Column]) -> None:
        for column in columns:
            statement = f"ALTER TABLE {self.spell(table)} ADD COLUMN IF NOT EXISTS {self.define(column)}"
            self.session.publish(f"Add column {column.name}", statement)

    def add_row_ids(self, table: Table) -> None:
        if table.get(audit.ROW_ID):
            raise DefinitionError("the table's row_id is not varchar, which loads write here. Rename that column.")
        # Filled under another name, so that an interrupted adoption does not look complete.
        alter = f"ALTER TABLE {self.spell(table.name)}"
        self.session.write("Add row_id", f"{alter} ADD COLUMN IF NOT EXISTS _etl_row_id varchar")
        self.session.write("Fill row_id", f"UPDATE {self.spell(table.name)} SET _etl_row_id = {self.number_rows()}")
        self.session.write("Name row_id", f"{alter} RENAME COLUMN _etl_row_id TO {audit.ROW_ID}")

    def number_rows(self) -> str:
        return "CAST(uuid() AS varchar)"

    def build_replacement(self, new: Replacement) -> int | None:
        name, comment, kept = self.spell(new.name), "", {}
        if new.old:
            [(shown,)] = self.session.quiet(f"SHOW CREATE TABLE {name}").rows
            head, _, properties = shown.rpartition("\nWITH (")
            if required := re.findall(r"(?m)^   (\S+) [^'\n]* NOT NULL", head):
                raise DefinitionError(
                    f"a new table would lose NOT NULL on {', '.join(required)}. Drop the table, or overwrite it."
                )
            comment = "".join(re.findall(r"(?s)\n\)(\nCOMMENT .*)", head))
            kept = dict(_SHOWN_PROPERTY.findall(properties))
        if self._skipped_statistics:
            self.session.tidy(f"RESET SESSION {self._skipped_statistics}")
        query = self.query(new.rows, new.rows.values)
        statement = f"CREATE OR REPLACE TABLE {name}{comment}{self._with(kept, new.properties)} AS\n{query}"
        return self.session.publish(new.rows.step, statement)

    def swap_in(self, new: Replacement) -> None:
        self.comment_on(new.name, new.columns)

    def drop_table(self, table: Table) -> None:
        self.session.publish("Drop the table", f"DROP TABLE IF EXISTS {self.spell(table.name)}")

    def replace(self, table: Table, where: str, rows: Rows, older: str) -> tuple[int, int]:
        # One marker row matches every row to remove. The equality makes that a hash join.
        marker = Rows("", "(VALUES 1)", 1)
        matches = f"s._etl_part = (CASE WHEN {where} THEN 0 END) AND {where}"
        written = self._merge(
            table, "Replace the rows", matches, Changes(deletes=(marker,), inserts=(rows,)), located=False
        )
        return written - (rows.count or 0), rows.count or 0

    def apply(self, table: Table, where: str, changes: Changes) -> None:
        if changes != Changes():
            self._merge(
                table, "Write the changes", f"t.{audit.ROW_ID} = s.{LOCATOR} AND {where}", changes, located=True
            )

    def _merge(self, table: Table, step: str, matches: str, changes: Changes, *, located: bool) -> int:
        """Send all the changes as one MERGE, whose source is their union."""
        inserts = [replace(r, values={**r.values, audit.ROW_ID: self.number_rows()}) for r in changes.inserts]
        parts = [*changes.deletes, *changes.updates, *inserts]
        slots = {name: f"_etl_{n}" for n, name in enumerate(dict.fromkeys(c for rows in parts for c in rows.values))}
        selects, clauses = [], []
        for part, rows in enumerate(parts):
            carried = {name: f"s.{slots[name]}" for name in rows.values}
            if rows in inserts:
                names = ", ".join(map(self.values.quote, carried))
                clause = (
                    f"NOT MATCHED AND s._etl_part = {part} THEN INSERT ({names}) VALUES ({', '.join(carried.values())})"
                )
            else:
                clause = f"MATCHED AND s._etl_part = {part} THEN "
                clause += "DELETE" if rows in changes.deletes else f"UPDATE SET\n  {self.assignments(carried)}"
            locator = f"s.{LOCATOR}" if located and rows not in inserts else "CAST(NULL AS varchar)"
            padded = {slot: rows.values.get(name, "NULL") for name, slot in slots.items()}
            selects.append(self.query(rows, {"_etl_part": str(part), LOCATOR: locator, **padded}))
            clauses.append(f"WHEN {clause}")
        union = "\nUNION ALL\n".join(selects)
        source = f"(SELECT * FROM (\n{union}\n) WHERE {self._unchanged})"
        statement = f"MERGE INTO {self.spell(table.name)} AS t\nUSING {source} AS s\nON {matches}\n" + "\n".join(
            clauses
        )
        return self.session.publish(step, statement) or 0
