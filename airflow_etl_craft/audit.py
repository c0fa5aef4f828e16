"""The audit columns: which tables have which, and whose run they record. This is a stored format."""

import hashlib
import json
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum

import pendulum

from airflow_etl_craft.schema import ROW_ID, RUN_COLUMNS, Table
from airflow_etl_craft.shared import DEFAULT_WRITER_COLUMN


class ActionName(StrEnum):
    CREATE_TABLE = "CREATE_TABLE"
    CREATE_VIEW = "CREATE_VIEW"
    SETUP_TABLE = "SETUP_TABLE"
    OVERWRITE_TABLE = "OVERWRITE_TABLE"
    APPEND_TABLE = "APPEND_TABLE"
    SCD1_MERGE = "SCD1_MERGE"
    SCD2_MERGE = "SCD2_MERGE"
    DELETE_ROWS = "DELETE_ROWS"
    DROP_TABLE = "DROP_TABLE"


WRITER_COMMENT = "etl-craft: the writer that owns the row"
# Stands for the DAG, run and writer of rows that were there before `adopt`. No DAG id can equal it.
ADOPTED = "(adopted)"

# When a version really started, if first_valid_from has moved its valid_from. It takes no audit_prefix.
FIRST_SEEN = "_etl_craft_first_seen"

_MERGE = ("create_date", "update_date", "created_by", "updated_by", "run_date", "hash_key", "delete_flag")
HISTORY = ("active_flag", "valid_from", "valid_to")

# In table order. The writer column, if any, and row_id follow.
COLUMNS_FOR: dict[ActionName, tuple[str, ...]] = {
    ActionName.CREATE_TABLE: RUN_COLUMNS,
    ActionName.OVERWRITE_TABLE: (*RUN_COLUMNS, "update_date"),
    ActionName.APPEND_TABLE: (*RUN_COLUMNS, "create_date"),
    ActionName.SCD1_MERGE: (*RUN_COLUMNS, *_MERGE),
    ActionName.SCD2_MERGE: (*RUN_COLUMNS, *_MERGE, *HISTORY),
}
ALL_COLUMNS = (*COLUMNS_FOR[ActionName.SCD2_MERGE], ROW_ID)
MERGES = (ActionName.SCD1_MERGE, ActionName.SCD2_MERGE)
# The actions that make all of their rows anew, so that a load downstream may use them as a stage
BUILDS = (ActionName.CREATE_TABLE, ActionName.CREATE_VIEW, ActionName.OVERWRITE_TABLE)
# The actions that fill a table which setup has made.
LOADERS = (ActionName.OVERWRITE_TABLE, ActionName.APPEND_TABLE, *MERGES)

TIME_COLUMNS = ("create_date", "update_date", "run_date", "valid_from", "valid_to")
TEXT_WIDTHS = {
    "pipeline_run_id": 250,
    "pipeline_id": 250,
    "task_run_id": 32,
    "created_by": 320,
    "updated_by": 320,
    "hash_key": 32,
    "delete_flag": 1,
    "active_flag": 1,
}
WRITER_ID_WIDTH = 512
TASK_RUN_ID_WIDTH = 20  # without an ownership mark
# When an adopted row's first version starts, since nothing says how long it has held.
BEGINNING_OF_TIME = datetime(1900, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class TaskRun:
    """One task in one DAG run. Nothing here changes on a retry or a clear."""

    dag_id: str
    task_id: str
    run_id: str
    data_time: datetime  # its place among the DAG's runs
    map_index: int = -1
    logical_date: datetime | None = None

    @property
    def id(self) -> str:
        identity = json.dumps([self.dag_id, self.task_id, self.run_id, self.map_index])
        return hashlib.sha256(identity.encode()).hexdigest()[:TASK_RUN_ID_WIDTH]


def data_time(run_after: datetime, logical_date: datetime | None, interval: timedelta) -> datetime:
    """Date a run by its data. Only in a manual run for an old date does that differ from `run_after`."""
    return min(run_after, logical_date + interval) if logical_date else run_after


def run_key(dag_id: str, run_id: str) -> str:
    """Name a run in a way that any table's name can hold."""
    return "r" + hashlib.sha256(json.dumps([dag_id, run_id]).encode()).hexdigest()[:12]


def audit_names(table: Table) -> set[str]:
    """Return the audit columns that a table has, without their prefix.

    An audit name that stands before pipeline_run_id came from the SELECT: an appended table may well
    have an update_date of its own.
    """
    names = unprefixed_names(table)
    block = set(names[names.index("pipeline_run_id") :]) if set(RUN_COLUMNS) <= set(names) else set()
    if "active_flag" in block:
        block.update(set(HISTORY) & set(names))
    return block & set(ALL_COLUMNS)


def unprefixed_names(table: Table) -> list[str]:
    """List what follows the audit prefix in each column's name, or nothing if it does not have that."""
    names, prefix = (column.name.lower() for column in table.columns), table.audit_prefix
    return [name.removeprefix(prefix) if name.startswith(prefix) else "" for name in names]


def writer_column(table: Table) -> str | None:
    """Return the table's writer column, known by its comment, its default name or its place."""
    for column in table.columns:
        if column.comment == WRITER_COMMENT or column.name.lower() == DEFAULT_WRITER_COLUMN:
            return column.name
    names = unprefixed_names(table)
    for place in range(2, len(names)):
        if names[place] == ROW_ID and names[place - 1] not in ALL_COLUMNS:
            follows_audit_columns = "task_run_id" in names[: place - 1] and names[place - 2] in ALL_COLUMNS
            return table.columns[place - 1].name if follows_audit_columns else None
    return None


class _LoadClock:
    """UTC that never repeats a reading, even under a test's frozen clock: loads tell their rows by it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last = pendulum.datetime(1970, 1, 1)
        self._last_reading = self._last

    def __call__(self) -> datetime:
        with self._lock:
            reading = pendulum.now("UTC")
            stalled = self._last_reading <= reading <= self._last
            self._last = self._last.add(microseconds=1) if stalled else reading
            self._last_reading = reading
            return self._last


load_time = _LoadClock()
