"""A connection to a DuckDB file. The file has one writer at a time, so loads queue for it."""

import itertools
import os
import re
import time
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from airflow_etl_craft.errors import ConflictError, DefinitionError, LoadError, LockTimeoutError
from airflow_etl_craft.warehouses.base import Control, Driver, Reply
from airflow_etl_craft.warehouses.base.failures import Failure, Subject
from airflow_etl_craft.warehouses.duckdb.file import FileLock, settled_version_of, version_of

# DuckDB takes a word and a colon for an extension, as in md: and ducklake:, or for a URL's scheme.
_NOT_A_FILE = re.compile(r":|\w{2,}:")
_ABOUT_THE_STATEMENT = (
    duckdb.ParserException,
    duckdb.SyntaxException,
    duckdb.BinderException,
    duckdb.CatalogException,
    duckdb.DependencyException,
    duckdb.PermissionException,
)
_ABOUT_THE_SERVER = (duckdb.IOException, duckdb.OutOfMemoryException, duckdb.ConnectionException)
_MAY_APPEAR_LATER = re.compile(r"(Table|Schema) with name .* does not exist")


class DuckDBDriver(Driver):
    error = (duckdb.Error, UnicodeDecodeError)  # the second, when its message quotes half a character
    _lock: FileLock | None = None
    _calls_error = False

    def connect(self, control: Control) -> None:
        database = self.hook.get_database()
        if _NOT_A_FILE.match(database):
            # The message leaves the text out, since it may hold a password.
            raise DefinitionError(
                "the connection names no DuckDB file: a load into memory would vanish, and MotherDuck, DuckLake and "
                "URLs are not supported. "
                'Put the path in its host: {"conn_type": "duckdb", "host": "/path/to/warehouse.duckdb"}.'
            )
        self.path = os.path.realpath(os.path.expanduser(database))
        if not self.hook.read_only:
            try:
                self._lock = FileLock(self.path)
            except OSError as error:
                raise DefinitionError(
                    f"{error.filename} cannot be opened ({error.strerror}). "
                    "Make the database's folder, and let this user write to it."
                ) from None
        deadline = time.monotonic() + control.lock_timeout
        for attempt in itertools.count():
            if (holder := (self._lock and self._lock.take()) or self._open()) is None:
                return
            if attempt == 0:
                control.log_wait(self.path, holder)
            if time.monotonic() >= deadline:
                raise LockTimeoutError
            control.back_off(attempt // 2, longest=min(3, deadline - time.monotonic()))

    def _open(self) -> str | None:
        """Open the file, or say which program has it."""
        if self._lock and not os.path.exists(self.path):
            self._create_file()
        for _ in range(2):  # the first opening may itself write, to recover from a crash
            before = settled_version_of(self.path)
            try:
                self.connection = self.hook.get_conn()
            except duckdb.Error as error:
                if "Could not set lock" in str(error):
                    holder = re.search(r"held in (.*?\(PID \d+\))", str(error))
                    return holder[1] if holder else "another process"
                if version_of(self.path) == before:
                    raise
                continue
            if version_of(self.path) == before:
                return None
            # A program that does not take our lock has written meanwhile, so DuckDB may hold an old header.
            self.connection.execute("PRAGMA disable_checkpoint_on_shutdown").close()
            self.connection = None
        return "a program that keeps writing to it"

    def _create_file(self) -> None:
        """Put an empty database in place whole. DuckDB makes the file first, and locks and fills it later."""
        # FileExistsError means that a rival was first. Any other trouble DuckDB reports when it opens the path.
        with suppress(OSError), TemporaryDirectory(prefix=".etl-craft-", dir=os.path.dirname(self.path)) as folder:
            empty = os.path.join(folder, "empty.duckdb")
            duckdb.connect(empty, config=self.hook.get_connect_config()).close()
            os.link(empty, self.path)

    def send(self, sql: str, parameters: Any) -> Reply:
        self._calls_error = bool(re.search(r"(?i)\berror\s*\(", sql))
        # Not through cursor(), which would be a second connection.
        rows = self.connection.execute(sql, parameters).fetchall()
        reads = sql.startswith(("SELECT", "DESCRIBE", "EXPLAIN"))
        return Reply(rows) if reads or not rows else Reply(count=rows[0][0])

    def cancel(self) -> None:
        self.connection.interrupt()

    def classify(self, error: Exception) -> LoadError | Failure:
        if isinstance(error, UnicodeDecodeError):
            return Failure("UnicodeDecodeError", "a value was refused", Subject.DATA)
        if isinstance(error, duckdb.TransactionException) and "conflict" in str(error).lower():
            return ConflictError("another connection changed the same rows during the load.")
        # What follows a blank line quotes the statement, or a line of a file that is being read.
        message = re.sub(r"^([\w ]+ Error: |Failed to commit: )+", "", str(error)).partition("\n\n")[0]
        message = re.sub(r'(?s)^Duplicate key ".*" violates', "Duplicate key violates", message)
        if isinstance(error, _ABOUT_THE_SERVER) or _MAY_APPEAR_LATER.match(message):
            subject = Subject.SERVER
        elif isinstance(error, _ABOUT_THE_STATEMENT) or "prepared statement parameters" in message:
            subject = Subject.STATEMENT
        elif isinstance(error, duckdb.InvalidInputException) and self._calls_error:
            subject = Subject.RAISED
        else:
            subject = Subject.DATA
        return Failure(type(error).__name__, message, subject)

    def close(self) -> None:
        try:
            super().close()
        finally:
            if self._lock:
                self._lock.close()
