"""Work is the whole of the task's execution: rendering, connecting, every check, the commit, and closing."""

import json
import os
import time

import airflow.sdk.execution_time.supervisor  # noqa: F401  (a task's process has it already)
import sqlglot
from airflow.sdk import DAG, Asset, Connection

from airflow_etl_craft import operators
from airflow_etl_craft.testing import LocalRun
from airflow_etl_craft.warehouses import warehouse_for

for conn_type in json.loads(os.environ["BENCH_CONN_TYPES"]):  # imports belong to start-up
    Asset(f"{conn_type}://host/a/b" + "/c" * (conn_type != "mysql"))
    sqlglot.tokenize("SELECT 1", warehouse_for(conn_type).sqlglot_dialect)
    Connection(conn_id="none", conn_type=conn_type).get_hook()


def load(connection, tasks):
    os.environ["AIRFLOW_CONN_WAREHOUSE"] = json.dumps(connection)
    with DAG("bench", default_args={"conn_id": "warehouse"}):
        made = [getattr(operators, name)(**arguments) for name, arguments in tasks]
    started, run = time.perf_counter(), LocalRun()
    for task in made:
        run.execute(task)
    return time.perf_counter() - started
