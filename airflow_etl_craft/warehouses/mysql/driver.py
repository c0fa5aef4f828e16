"""A connection to MySQL or MariaDB, through mysqlclient."""

import re
from contextlib import closing
from typing import Any

import MySQLdb
import MySQLdb.cursors

from airflow_etl_craft.errors import ConflictError, DefinitionError, LoadError, LockTimeoutError
from airflow_etl_craft.warehouses.base import Control, Driver, Reply
from airflow_etl_craft.warehouses.base.failures import Failure, Subject

_LOCK_WAIT_TIMEOUT = 1205
_SYNTAX_ERROR = 1064
_CONFLICTS = {
    **dict.fromkeys((1213, 3058), "the load deadlocked with another session."),
    **dict.fromkeys((1412, 1684), "another session was changing the table's definition."),
}
_LACKING_RIGHTS = (1044, 1142, 1143, 1227, 1345, 1370)
_BAD_NAMES = (1046, 1051, 1052, 1054, 1059, 1060, 1066, 1072, 1103, 1109, 1166, 1248, 1305, 1356, 1630)
_BAD_QUERIES = (1055, 1056, 1111, 1140, 1149, 1210, 1221, 1222, 1235, 1241, 1253, 1267, 1271, 1273, 1318, 1582, 3065)
_BAD_DEFINITIONS = (1067, 1070, 1071, 1074, 1075, 1117, 1118, 1170, 1173, 1364, 1846, 3105, 3152, 3750, 4119)
_UNAVAILABLE = (1021, 1038, 1040, 1045, 1049, 1053, 1114, 1146, 1290, 1317, 1792, 1927, 1969, 3024)
_CLIENT_ERRORS = range(2000, 3000)
# These name the column or the constraint, and quote no value.
_BROKEN_RULES = (1048, 1264, 1265, 1406, 1451, 1452, 3819, 4025)
_SUBJECTS = {
    **dict.fromkeys(
        (_SYNTAX_ERROR, *_LACKING_RIGHTS, *_BAD_NAMES, *_BAD_QUERIES, *_BAD_DEFINITIONS), Subject.STATEMENT
    ),
    **dict.fromkeys((*_UNAVAILABLE, *_CLIENT_ERRORS, *_BROKEN_RULES), Subject.SERVER),
    **dict.fromkeys((1643, 1644), Subject.RAISED),
}
_VALUE_THEN_PLACE = re.compile(r"(?s)([\w ]+?):? '.*' (for (?:key|column) (?:'[^']*'|`.*`))(?: at row \d+)?")


class MySQLDriver(Driver):
    error = MySQLdb.Error
    binds_with_percent = True
    _has_parameters = False

    def connect(self, control: Control) -> None:
        if self.hook.connection.extra_dejson.get("client", "mysqlclient") != "mysqlclient":
            raise DefinitionError("only the mysqlclient driver is supported. Remove the connection's client extra.")
        super().connect(control)
        self.connection.set_character_set("utf8mb4")
        self.connection.autocommit(False)  # so that a transaction resumes after DDL, which commits
        self._thread_id = self.connection.thread_id()

    def send(self, sql: str, parameters: Any) -> Reply:
        self._has_parameters = bool(parameters)
        with self.connection.cursor(MySQLdb.cursors.Cursor) as cursor:
            cursor.execute(sql, parameters)
            if cursor.description:
                return Reply(rows=cursor.fetchall())
            return Reply(count=cursor.rowcount if re.match(r"INSERT|UPDATE|DELETE|CREATE TEMP", sql) else None)

    def cancel(self) -> None:
        with closing(self.hook.get_conn()) as other:
            other.query(f"KILL QUERY {self._thread_id}")

    def classify(self, error: Exception) -> LoadError | Failure:
        if len(error.args) != 2:  # the driver's own: the parameters do not fit the SELECT
            return Failure(type(error).__name__, str(error), Subject.STATEMENT)
        code, message = error.args
        if code in _CONFLICTS:
            return ConflictError(_CONFLICTS[code])
        if code == _LOCK_WAIT_TIMEOUT:
            return LockTimeoutError()
        if code == _SYNTAX_ERROR and self._has_parameters:
            # The driver writes parameters into the statement, so the part that the server quotes may hold them.
            message = re.sub(r"(?s) near '.*'", "", message)
        if code not in _SUBJECTS and (parts := _VALUE_THEN_PLACE.fullmatch(message)):
            return Failure(str(code), f"{parts[1]} {parts[2]}", Subject.DATA, names=[parts[2]])
        return Failure(str(code), message, _SUBJECTS.get(code, Subject.DATA))
