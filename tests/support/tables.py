"""A table under test: short ways to load it through the real operators, and to read it back."""

import itertools
import os
from contextlib import contextmanager
from unittest import mock

import pendulum
import pytest
from airflow.sdk import DAG

from airflow_etl_craft.errors import LoadError
from airflow_etl_craft.operators import (
    AppendTableOperator,
    CreateTableOperator,
    CreateViewOperator,
    DeleteRowsOperator,
    DropTableOperator,
    OverwriteTableOperator,
    Scd1MergeOperator,
    Scd2MergeOperator,
    SetupTableOperator,
)
from airflow_etl_craft.testing import LocalRun

OPERATORS = {
    "create": CreateTableOperator,
    "view": CreateViewOperator,
    "setup": SetupTableOperator,
    "overwrite": OverwriteTableOperator,
    "append": AppendTableOperator,
    "scd1": Scd1MergeOperator,
    "scd2": Scd2MergeOperator,
    "delete": DeleteRowsOperator,
    "drop": DropTableOperator,
}
MERGES = ("scd1", "scd2")
LOADERS = ("overwrite", "append", *MERGES)


def day(number):
    return pendulum.datetime(2027, 1, 1).add(days=number - 1)


def run_of(number, **arguments):
    return LocalRun(f"day_{number}", day(number), **arguments)


def counts(result):
    """Return the counts of a result that are not zero, by their short names."""
    return {
        key.removesuffix("_rows"): value
        for key, value in result.items()
        if key.endswith("_rows") and value and key not in ("source_rows", "target_rows")
    }


def ordered(rows):
    return sorted(rows, key=lambda row: [(value is None, value if value is not None else 0) for value in row])


class Table:
    def __init__(self, wh, name="t"):
        self.wh = wh
        self.name = f"{wh.schema}.{name}"
        self._last_day = 99

    def task(self, action, rows=None, dag="dag", task_id=None, **arguments):
        """Define a task. `rows` is a SELECT or a list of (id, val); `dag` is a DAG or a new one's id."""
        if action != "drop":
            arguments.setdefault("sql", rows if isinstance(rows, str) else self.wh.select(rows))
        if action in (*MERGES, "delete"):
            arguments.setdefault("merge_key", "id")
        dag = DAG(dag) if isinstance(dag, str) else dag
        arguments = {"conn_id": self.wh.conn_id, "table": self.name, **arguments}
        return OPERATORS[action](task_id=task_id or action, dag=dag, **arguments)

    def load(self, action, rows=None, run=None, **arguments):
        """Run a task, by default in a run later than any before it."""
        run = run or run_of(self._last_day + 1)
        self._last_day = max(self._last_day, (run.run_after - day(0)).days)
        return run.execute(self.task(action, rows, **arguments))

    def set_up(self, action, rows=None, **arguments):
        if action in MERGES:
            arguments.setdefault("merge_key", "id")
        return self.load("setup", rows, setup_for=OPERATORS[action].action, **arguments)

    def start(self, action, rows, run=None, **arguments):
        """Set the table up for an action, and load it once."""
        if action != "create":
            for_setup = {name: arguments[name] for name in ("merge_key", "shared") if name in arguments}
            self.set_up(action, rows, **for_setup)
        return self.load(action, rows, run, **arguments)

    def define(self, action, columns, key="id"):
        """Create the table from column definitions, and adopt it for an action."""
        self.wh.create_schema()
        self.wh.sql(f"CREATE TABLE {self.name} ({columns})")
        self.adopt(action, *(["--merge-key", key] if action in MERGES else []))

    def adopt(self, action, *options):
        airflow(
            "etl-craft",
            "adopt",
            "--conn-id",
            self.wh.conn_id,
            "--table",
            self.name,
            "--for",
            OPERATORS[action].action,
            *options,
        )

    def rows(self, columns="id, val", where="1 = 1"):
        return ordered(self.wh.sql(f"SELECT {columns} FROM {self.name} WHERE {where}"))

    def columns(self):
        with self.wh.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {self.name} WHERE 1 = 0")
            cursor.fetchall()
            return [column[0] for column in cursor.description]

    def everything(self, where="1 = 1"):
        return sorted(self.wh.sql(f"SELECT * FROM {self.name} WHERE {where}"), key=repr)

    def live(self, action, columns="id, val", where="1 = 1"):
        current = {"scd1": "delete_flag = 'N'", "scd2": "active_flag = 'Y'"}.get(action, "1 = 1")
        return self.rows(columns, f"{current} AND {where}")

    def history(self, columns="id, val"):
        """Return each version with its two flags, in order, having checked that intervals are sound."""
        versions = self.wh.sql(
            f"SELECT {columns}, active_flag, delete_flag, id, valid_from, valid_to FROM {self.name} AS t "
            "ORDER BY t.id, t.valid_from, CASE WHEN t.valid_to IS NULL THEN 1 ELSE 0 END, t.valid_to"
        )
        for *_, active, _deleted, _key, starts, ends in versions:
            assert (ends is None) == (active == "Y")
            assert ends is None or starts <= ends
        for (*_, key, _starts, ends), (*_, next_key, next_starts, _ends) in itertools.pairwise(versions):
            assert key != next_key or (ends is not None and ends <= next_starts)
        return [(*version[:-5], version[-5] + version[-4]) for version in versions]

    @contextmanager
    def unchanged(self):
        before = self.everything(), self.wh.tables()
        yield
        assert (self.everything(), self.wh.tables()) == before

    @contextmanager
    def refuses(self, match, error=LoadError):
        with self.unchanged(), pytest.raises(error, match=match):
            yield


def airflow(*words):
    """Run an airflow command in this process, through Airflow's own parser."""
    from airflow.cli.cli_parser import get_parser

    arguments = get_parser().parse_args(words)
    with mock.patch.dict(os.environ):
        arguments.func(arguments)
