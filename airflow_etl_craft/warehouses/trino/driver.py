"""A connection to Trino."""

import re
from collections.abc import Mapping
from typing import Any

import requests
import trino.exceptions

from airflow_etl_craft.errors import ConflictError, DefinitionError, LoadError
from airflow_etl_craft.warehouses.base import Driver, Reply
from airflow_etl_craft.warehouses.base.failures import Failure, Subject
from airflow_etl_craft.warehouses.base.protection import ROWS_CHANGED

_CONFLICT_NAMES = re.compile("ICEBERG_COMMIT_ERROR|HIVE_CONCURRENT_MOD.*|TRANSACTION_CONFLICT|.*ALREADY_EXISTS")
_CONFLICT_WORDS = re.compile(f"{ROWS_CHANGED}|concurrent updates|is not an ancestor|is not same|Failed to commit")
_ABOUT_THE_SERVER = re.compile(
    "(TABLE|SCHEMA)_NOT_FOUND|.*_KILLED|.*_CANCELED|EXCEEDED_.*|.*OUT_OF_MEMORY|SERVER_.*|NO_NODES_.*|QUERY_QUEUE_FULL"
)
_ABOUT_THE_STATEMENT = re.compile(
    "SYNTAX_ERROR|PERMISSION_DENIED|NOT_SUPPORTED|TYPE_MISMATCH|AMBIGUOUS_.*|DUPLICATE_(COLUMN|NAMED|WINDOW).*"
    "|(CATALOG|COLUMN|FUNCTION|OPERATOR|TYPE)_NOT_FOUND|MISSING_.*|EXPRESSION_NOT_.*|INVALID_(TABLE_PROPERTY|PARAMETER_USAGE)"
)


class TrinoDriver(Driver):
    error = (trino.exceptions.Error, trino.exceptions.HttpError, requests.RequestException)

    def send(self, sql: str, parameters: Any) -> Reply:
        if isinstance(parameters, Mapping):
            raise DefinitionError("Trino binds parameters by position. Give it a list, for the ? in the SELECT.")
        self._cursor = cursor = self.connection.cursor()
        cursor.execute(sql, parameters)
        rows = cursor.fetchall()
        return Reply(rows, cursor.rowcount if cursor.rowcount >= 0 else None, cursor.description or ())

    def cancel(self) -> None:
        self._cursor.cancel()

    def classify(self, error: Exception) -> LoadError | Failure:
        if not isinstance(error, trino.exceptions.TrinoQueryError):
            return Failure(type(error).__name__, str(error), Subject.SERVER)
        name, message = error.error_name or "", re.sub(r"^line \d+:\d+: ", "", error.message)
        if _CONFLICT_NAMES.fullmatch(name) or _CONFLICT_WORDS.search(message):
            # Iceberg's own words would quote the values of partitions.
            return ConflictError(f"another writer committed first ({name}, in query {error.query_id}).")
        if _ABOUT_THE_SERVER.fullmatch(name):
            subject = Subject.SERVER
        elif _ABOUT_THE_STATEMENT.fullmatch(name):
            subject = Subject.STATEMENT
        else:
            subject = Subject.RAISED if name == "GENERIC_USER_ERROR" else Subject.DATA
        return Failure(f"{name}, in query {error.query_id}", message, subject)
