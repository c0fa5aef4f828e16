"""What an action may ask of a warehouse, with the standard answer where there is one."""

from __future__ import annotations

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self
from urllib.parse import quote

from airflow_etl_craft import audit
from airflow_etl_craft.dialects.names import aside
from airflow_etl_craft.dialects.values import Values
from airflow_etl_craft.dialects.writes import EVERY_ROW, LOCATOR, Changes, Claim, Replacement, Rows
from airflow_etl_craft.errors import ConflictError, DataError, DefinitionError, WarehouseError, intercepted, rows_of
from airflow_etl_craft.schema import Column, Dependent, ForeignKey, Index, SqlType, Table, TableName
from airflow_etl_craft.session import Control, Driver, Session
from airflow_etl_craft.sqltext import name_parts


class Dialect(ABC):
    """An open connection to one kind of warehouse."""

    driver: ClassVar[type[Driver]]
    values: Values
    sqlglot: ClassVar[str]
    row_id_definition: ClassVar[str]
    scratch_options = ""
    insert_options = ""
    order_of_writes = ""  # ends a query for rows that will be written by their LOCATOR

    # Capabilities
    has_transactions: ClassVar[bool] = True
    column_names_have_case: ClassVar[bool] = False  # whether "Name" and "name" are two columns
    takes_database_argument: ClassVar[bool] = False
    compares_from_a_stage: ClassVar[bool] = False  # whether a merge does better to stage the SELECT first
    inserts_from_a_stage: ClassVar[bool] = False  # and whether an insert does

    user: str
    default_catalog: str | None = None
    default_schema: str | None = None

    def __init__(self, session: Session) -> None:
        self.session = session
        self.scratch_numbers = itertools.count(1)
        self.cleanups: list[str] = []  # statements for the end of the attempt, still under its lock
        self.final_cleanups: list[str] = []  # and for the end of the action

    @classmethod
    @contextmanager
    def connect(cls, hook: Any, control: Control) -> Iterator[Self]:
        dialect = cls(Session(cls.driver(hook), control))
        try:
            dialect.session.open()
            dialect.start()
            yield dialect
        finally:
            dialect.session.close()

    @abstractmethod
    def start(self) -> None:
        """Check the server, and learn the user and the defaults."""

    def check_hashing(self) -> None:
        """Refuse a server that cannot compute hash_key."""
        return

    # Names

    def fold(self, name: str, quoted: bool) -> str:
        """Return an identifier as the warehouse would store it."""
        return name

    def check_name(self, name: str) -> None:
        """Refuse an identifier that the warehouse would cut short."""
        return

    def resolve(self, table: str) -> TableName:
        parts = [self.fold(*part) for part in name_parts(table)]
        for part in parts:
            self.check_name(part)
        catalog, schema, name = self.complete(parts)
        if not schema:
            raise DefinitionError("the connection has no default schema. Write the table as schema.name.")
        shown = [schema, name] if catalog in (None, self.default_catalog) else [str(catalog), schema, name]
        plain = (re.fullmatch(r"[^\W\d]\w*", part) and self.fold(part, False) == part for part in shown)
        label = ".".join(p if bare else self.values.quote(p) for p, bare in zip(shown, plain, strict=True))
        return TableName(catalog, schema, name, label)

    def complete(self, parts: list[str]) -> tuple[str | None, str | None, str]:
        """Fill in the catalog and schema that a name leaves out."""
        catalog, schema = [self.default_catalog, self.default_schema][: 3 - len(parts)] + parts[:-1]
        return catalog, schema, parts[-1]

    def spell(self, table: TableName) -> str:
        return f"{self.spell_schema(table)}.{self.values.quote(table.name)}"

    def spell_schema(self, table: TableName) -> str:
        return ".".join(self.values.quote(part) for part in (table.catalog, table.schema) if part)

    def names(self, columns: Sequence[Column]) -> str:
        return ", ".join(self.values.quote(column.name) for column in columns)

    @abstractmethod
    def address(self) -> str:
        """Return the scheme and authority of this warehouse's asset URIs."""

    def uri(self, table: TableName) -> str:
        parts = (part for part in (table.catalog, table.schema, table.name) if part)
        return "/".join([self.address(), *(quote(part, safe="") for part in parts)])

    # The catalog

    @abstractmethod
    def describe(self, table: TableName) -> Table | None:
        """Return a table's definition, or None if there is no such table."""

    @abstractmethod
    def describe_select(self, relation: str) -> list[Column]:
        """Return the columns of the user's SELECT without running it."""

    @abstractmethod
    def dependents(self, table: Table) -> list[Dependent]:
        """Return what a plain DROP TABLE would remove or break."""

    def indexes(self, table: TableName) -> list[Index]:
        """Return the indexes and unique constraints that cover all of a table's rows."""
        return []

    def referring_keys(self, table: Table) -> list[ForeignKey]:
        """Return the foreign keys by which deleting the table's rows may reach other rows."""
        return []

    @abstractmethod
    def reads(self, relation: str, table: TableName) -> bool:
        """Tell whether the user's SELECT, which has just been staged, reads a table, if only through a view."""

    def generates_row_ids(self, table: Table) -> bool:
        return table[audit.ROW_ID].default is not None

    # One attempt at an action

    def recover(self, table: TableName, task_run_id: str) -> None:
        """Clear away whatever an earlier try of this task left behind."""
        return

    def finish(self) -> None:
        self._clean_up(self.final_cleanups)

    def _clean_up(self, statements: list[str]) -> None:
        while statements:
            self.session.tidy(statements.pop())

    @contextmanager
    def attempt(self, table: TableName, claim: Claim) -> Iterator[None]:
        """Hold the lock, and commit what is written inside unless it raises."""
        try:
            self.begin()
            self.lock(table.schema, table.name, shared=claim.writer is not None)
            if claim.writer is not None:
                self.lock(table.schema, table.name, "writer", claim.writer)
            yield
            if self.session.control.dry_run:
                self.session.tidy("ROLLBACK")
            else:
                self.session.publish("Commit", "COMMIT")
        except BaseException:
            self.session.tidy("ROLLBACK")
            raise
        finally:
            self._clean_up(self.cleanups)

    def begin(self) -> None:
        self.session.quiet("BEGIN")

    def introduce(self, who: str) -> None:
        """Tell the server which task this is, for those who wait for its locks."""
        return

    def lock(self, *name: str, shared: bool = False) -> None:
        """Hold a named lock until the attempt ends, if the warehouse needs one."""
        return

    def log_wait(self, lock: Sequence[str], holder: str) -> None:
        self.session.log.info("Waiting for the lock on %s, held by %s", ".".join(lock[:2]), holder)

    def source_is_read(self, table: TableName, claim: Claim) -> None:
        """Writers that may overlap run their SELECTs side by side, but compare and write in turn."""
        if claim.writer is not None:
            self.lock(table.schema, table.name, "writing", shared=not claim.may_overlap)

    def watch(self, table: Table, where: str) -> None:
        """Without locks: make this attempt's write fail if these rows change before it."""
        return

    # Scratch

    def scratch(self, step: str, query: str) -> tuple[str, int]:
        """Keep a query's rows until the action ends. Return their table and their number."""
        name = self.scratch_name()
        reply = self.session.step(step, f"CREATE TEMPORARY TABLE {name} {self.scratch_options}AS\n{query}")
        return name, reply.count or 0

    def stage(self, relation: str, columns: Sequence[Column]) -> tuple[str, int]:
        """Run the user's SELECT into scratch."""
        return self.scratch("Run the SELECT", f"SELECT * FROM {relation} AS s")

    def as_stored(self, relation: str, selected: Column, to: SqlType) -> tuple[str, str]:
        """Return a relation ``s`` that has a staged column, and its value as a column of another type stores it."""
        return relation, self.values.convert(f"s.{self.values.quote(selected.name)}", selected.type, to)

    def sparse_scratch(
        self, step: str, relation: str, always: Sequence[str], sometimes: Mapping[str, str], when: str
    ) -> str:
        """Keep a relation's rows, with the values in `sometimes` only where `when` holds. Return them as a relation."""
        kept = [*always, *(f"CASE WHEN {when} THEN {value} END AS {name}" for name, value in sometimes.items())]
        return self.scratch(step, "SELECT\n  " + ",\n  ".join(kept) + f"\nFROM {relation} AS s")[0]

    def scratch_name(self) -> str:
        return f"_etl_craft_{next(self.scratch_numbers)}"

    def fence(self, query: str) -> str:
        """Spell a subquery whose columns are computed once, however often they are used."""
        return f"({query})"

    def join_hint(self, table: Table, lookups: int) -> str:
        """Spell what follows a table's alias in a join that looks up so many keys, if the planner needs telling."""
        return ""

    def count_keys(self, relation: str, key: Sequence[Column]) -> str:
        """Spell an aggregate that counts a relation's distinct keys. It may come out low, but never high."""
        return f"COUNT(DISTINCT {self.exactly(key)})"

    def exactly(self, columns: Sequence[Column]) -> str:
        return ", ".join(self.values.exact(f"s.{self.values.quote(c.name)}", c.type) for c in columns)

    # Definitions

    def widened(self, columns: Sequence[Column], beside: Sequence[Column]) -> list[Column]:
        """Widen new columns whose size the warehouse took from one SELECT's literals."""
        return list(columns)

    def within_a_row(self, columns: Sequence[Column], beside: Sequence[Column]) -> list[Column]:
        """Give new columns types that leave room for the others, if rows have a size limit."""
        return list(columns)

    def define(self, column: Column) -> str:
        collation = f" COLLATE {column.type.collation}" if column.type.collation else ""
        return f"{self.values.quote(column.name)} {column.type.sql}{collation}"

    def create_schema(self, table: TableName) -> None:
        self.session.write("Create the schema", f"CREATE SCHEMA IF NOT EXISTS {self.spell_schema(table)}")

    def create_table(
        self,
        table: TableName,
        columns: Sequence[Column],
        lookups: Sequence[Sequence[Column]],
        properties: Mapping[str, Any],
    ) -> None:
        """Create an empty table with row_id last, made quick to search by each of `lookups`."""
        self.session.write("Create the table", self.spell_create(table, columns))
        self.comment_on(table, columns)
        for lookup in lookups:
            self.create_index(table, lookup)

    def spell_create(self, table: TableName, columns: Sequence[Column], *indexes: str) -> str:
        definitions = ",\n  ".join([*map(self.define, columns), self.define_row_id(table), *indexes])
        return f"CREATE TABLE {self.spell(table)} (\n  {definitions}\n)"

    def define_row_id(self, table: TableName) -> str:
        return f"{audit.ROW_ID} {self.row_id_definition}"

    def comment_on(self, table: TableName, columns: Sequence[Column]) -> None:
        for column in columns:
            if column.comment:
                name, text = self.values.quote(column.name), self.values.literal(column.comment)
                self.session.write("Comment", f"COMMENT ON COLUMN {self.spell(table)}.{name} IS {text}")

    def create_index(self, table: TableName, columns: Sequence[Column]) -> None:
        """Index the columns, unless the warehouse has no use for indexes or has this one already."""
        return

    def is_indexed(self, table: TableName, columns: Sequence[Column]) -> bool:
        wanted = tuple(column.name for column in columns)
        return any(index.columns[: len(wanted)] == wanted for index in self.indexes(table))

    def extend(self, table: Table, columns: Sequence[Column], lookups: Sequence[Sequence[Column]]) -> None:
        """Give an existing table more columns, row ids and indexes."""
        self.add_columns(table.name, columns)
        if not (table.get(audit.ROW_ID) and self.generates_row_ids(table)):
            self.add_row_ids(table)
        for lookup in lookups:
            self.create_index(table.name, lookup)

    def restamp(self, step: str, table: Table, values: Mapping[str, str], where: str) -> int | None:
        """Set audit columns, and leave the rest of each row as it is."""
        return self.session.write(
            step, f"UPDATE {self.spell(table.name)} SET\n  {self.assignments(values)}\nWHERE {where}"
        )

    def add_columns(self, table: TableName, columns: Sequence[Column]) -> None:
        for column in columns:
            statement = f"ALTER TABLE {self.spell(table)} ADD COLUMN IF NOT EXISTS {self.define(column)}"
            self.session.write(f"Add column {column.name}", statement)
        self.comment_on(table, columns)

    @abstractmethod
    def add_row_ids(self, table: Table) -> None:
        """Give a table a filled row_id that numbers new rows, keeping any ids that it has."""

    def build_replacement(self, new: Replacement) -> int | None:
        """Write a whole new table, unseen by readers until `swap_in`. Return its row count."""
        query = self.query(new.rows, new.rows.values)
        built = self.session.write(new.rows.step, f"CREATE TABLE {self.spell(aside(new.name))} AS\n{query}")
        self.comment_on(aside(new.name), new.columns)
        return built

    def swap_in(self, new: Replacement) -> None:
        if new.old:
            self.drop_table(new.old)
        rename = f"ALTER TABLE {self.spell(aside(new.name))} RENAME TO {self.values.quote(new.name.name)}"
        self.session.write("Swap in the new table", rename)
        if new.old and new.old.comment:
            comment = self.values.literal(new.old.comment)
            self.session.write("Keep the comment", f"COMMENT ON TABLE {self.spell(new.name)} IS {comment}")
        self.rebuild(new.dependents)

    def rebuild(self, dependents: Sequence[Dependent]) -> None:
        for dependent in dependents:
            try:
                self.session.write(f"Rebuild {dependent.label}", str(dependent.rebuild))
            except WarehouseError as error:
                raise DataError(
                    f"{dependent.label} does not fit the new table. Drop it first, or change the SELECT: {error.reason}"
                ) from error

    def number_rows(self) -> str:
        """Spell row_id for a table that is written all at once."""
        return "ROW_NUMBER() OVER ()"

    def drop_table(self, table: Table) -> None:
        self.session.write("Drop the table", f"DROP TABLE {self.spell(table.name)}")

    # Rows

    def query(self, rows: Rows, values: Mapping[str, str]) -> str:
        selected = ",\n  ".join(f"{value} AS {self.values.quote(name)}" for name, value in values.items())
        return f"SELECT\n  {selected}\nFROM {rows.relation} AS s\nWHERE {rows.where}"

    def any_row(self, table: TableName, where: str) -> bool:
        return bool(self.session.quiet(f"SELECT 1 FROM {self.spell(table)} WHERE {where} LIMIT 1").rows)

    def count(self, step: str, table: TableName, where: str = EVERY_ROW) -> int:
        return int(self.session.step(step, f"SELECT COUNT(*) FROM {self.spell(table)} WHERE {where}").rows[0][0])

    def replace(self, table: Table, where: str, rows: Rows, older: str) -> tuple[int, int]:
        """Remove the rows that meet `where` and insert `rows`. Return both counts.

        `older` tells the rows that were there from the new ones. Rows that come straight from the user's
        SELECT go in first, since it may read the table.
        """
        if not self.any_row(table.name, where):
            return 0, self.insert(table, rows)
        if rows.count is None:
            inserted = self.insert(table, rows)
            return self.remove(table, f"{where} AND {older}"), inserted
        return self.remove(table, where), self.insert(table, rows)

    def remove(self, table: Table, where: str) -> int:
        return self.session.write("Remove the earlier rows", f"DELETE FROM {self.spell(table.name)} WHERE {where}") or 0

    def apply(self, table: Table, where: str, changes: Changes) -> None:
        """Write changes to rows that all meet `where`."""
        for write, part in ((self.delete, changes.deletes), (self.update, changes.updates)):
            for rows in part:
                if (written := write(table, rows)) is not None and written != rows.count:
                    keeps_locator = write == self.update and table.locator != "ctid"
                    self._explain_short_write(table, rows, written if keeps_locator else 0)
        for rows in changes.inserts:
            skipped = (rows.count or 0) - self.insert(table, rows)
            if skipped > 0 and table.intercepted and not self.session.control.dry_run:
                raise intercepted(f"kept {rows_of(skipped)} from being inserted")

    def _explain_short_write(self, table: Table, rows: Rows, written_and_still_there: int) -> None:
        """A row that was not written is either gone, or was protected."""
        if table.intercepted:
            found = f"FROM {self.spell(table.name)} AS t, {rows.relation} AS s WHERE {self.located(table, rows)}"
            if spared := self.session.quiet(f"SELECT COUNT(*) {found}").rows[0][0] - written_and_still_there:
                raise intercepted(f"kept {rows_of(spared)} from being changed")
        raise ConflictError("another session changed the same rows during the load.")

    def insert(self, table: Table, rows: Rows) -> int:
        columns = ", ".join(map(self.values.quote, rows.values))
        statement = (
            f"INSERT INTO {self.spell(table.name)} ({columns}){self.insert_options}\n{self.query(rows, rows.values)}"
        )
        return self.session.write(rows.step, statement) or 0

    def update(self, table: Table, rows: Rows) -> int | None:
        return self.session.write(
            rows.step,
            f"UPDATE {self.spell(table.name)} AS t SET\n  {self.assignments(rows.values)}\n"
            f"FROM {rows.relation} AS s\nWHERE {self.located(table, rows)}",
        )

    def delete(self, table: Table, rows: Rows) -> int | None:
        return self.session.write(
            rows.step,
            f"DELETE FROM {self.spell(table.name)} AS t\nUSING {rows.relation} AS s\nWHERE {self.located(table, rows)}",
        )

    def assignments(self, values: Mapping[str, str], alias: str = "") -> str:
        return ",\n  ".join(f"{alias}{self.values.quote(name)} = {value}" for name, value in values.items())

    def located(self, table: Table, rows: Rows) -> str:
        return f"t.{table.locator} = s.{LOCATOR} AND {rows.where}"
