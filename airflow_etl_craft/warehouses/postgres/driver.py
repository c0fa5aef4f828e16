"""A connection to PostgreSQL, through psycopg 3."""

from typing import Any

import psycopg
from psycopg.rows import tuple_row

from airflow_etl_craft.errors import ConflictError, LoadError, LockTimeoutError
from airflow_etl_craft.warehouses.base import Control, Driver, Reply
from airflow_etl_craft.warehouses.base.failures import Failure, Subject

# Prefixes of SQLSTATE codes. The first that matches decides.
_SUBJECTS = {
    Subject.SERVER: ("42P01", "3F000", "08", "25", "28", "3D", "53", "57", "58"),
    Subject.STATEMENT: ("42", "0A", "2B", "54011", "55000"),
}


class PostgresDriver(Driver):
    error = psycopg.Error
    binds_with_percent = True

    def connect(self, control: Control) -> None:
        super().connect(control)
        self.connection.autocommit = True  # the publisher says BEGIN itself
        self.connection.prepare_threshold = None
        if self.connection.info.parameter_status("client_encoding") == "SQL_ASCII":
            self.connection.execute("SET client_encoding = UTF8")  # or text would arrive as bytes

    def send(self, sql: str, parameters: Any) -> Reply:
        with self.connection.cursor(row_factory=tuple_row) as cursor:
            cursor.execute(sql, parameters)
            if cursor.description:
                return Reply(rows=cursor.fetchall())
            return Reply(count=cursor.rowcount if cursor.rowcount >= 0 else None)

    def cancel(self) -> None:
        self.connection.cancel_safe(timeout=5)

    def classify(self, error: Exception) -> LoadError | Failure:
        assert isinstance(error, psycopg.Error)
        report = error.diag
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return LockTimeoutError()
        if isinstance(error, psycopg.errors.DeadlockDetected | psycopg.errors.SerializationFailure):
            return ConflictError("the load deadlocked with another session.")
        if isinstance(error, psycopg.errors.UniqueViolation) and report.schema_name == "pg_catalog":
            return ConflictError("another session created the same schema or table.")
        # The detail and the context are left out: they hold rows and parameters.
        names = [name for name in (report.table_name, report.column_name, report.constraint_name) if name]
        message = report.message_primary or str(error)
        return Failure(error.sqlstate or type(error).__name__, message, _subject(error), names)


def _subject(error: psycopg.Error) -> Subject:
    if error.diag.source_function in ("exec_stmt_raise", "exec_stmt_assert"):
        return Subject.RAISED
    if error.diag.source_function == "errorMissingRTE":  # a wrong alias, which has the code of a missing table
        return Subject.STATEMENT
    if error.sqlstate:
        return next((about for about, codes in _SUBJECTS.items() if error.sqlstate.startswith(codes)), Subject.DATA)
    if isinstance(error, psycopg.ProgrammingError):  # the parameters do not fit the SELECT
        return Subject.STATEMENT
    return Subject.SERVER if isinstance(error, psycopg.OperationalError) else Subject.DATA
