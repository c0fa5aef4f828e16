"""Runs the airports DAG through Airflow, once for each snapshot, and shows what it did.

With --ui, it then serves Airflow's UI on loopback. Everything it writes is under .demo.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1]
HOME = Path(os.environ.get("DEMO_HOME", EXAMPLES.parent / ".demo")).resolve() / "airflow"
LOG, WAREHOUSE = HOME / "demo.log", HOME / "airports.duckdb"
PORT = os.environ.get("DEMO_PORT", "8080")
AIRFLOW = [sys.executable, "-m", "airflow"]
COUNTS = ("source", "inserted", "updated", "deleted", "unchanged", "target")


def use_a_fresh_airflow_home():
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir(parents=True)
    for name in [name for name in os.environ if name.startswith("AIRFLOW_")]:
        del os.environ[name]
    os.environ.update(
        AIRFLOW_HOME=str(HOME),
        AIRFLOW__CORE__DAGS_FOLDER=str(EXAMPLES),
        AIRFLOW__CORE__LOAD_EXAMPLES="False",
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS="True",
        AIRFLOW_CONN_DUCKDB_FILE=json.dumps({"conn_type": "duckdb", "host": str(WAREHOUSE)}),
    )


def send_other_output_to_the_log():
    """Return the terminal, which from now on shows only what is printed to it."""
    terminal = os.fdopen(os.dup(1), "w", buffering=1)
    with LOG.open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    return terminal


def as_table(header, rows):
    cells = [["-" if value is None else str(value) for value in row] for row in (header, *rows)]
    aligns = [">" if any(isinstance(row[n], int) for row in rows) else "<" for n in range(len(header))]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  " + "  ".join(f"{cell:{a}{w}}" for cell, a, w in zip(row, aligns, widths, strict=True)).rstrip()
        for row in cells
    )


def load(dag, snapshot):
    """Run the DAG, and return a table of each task's counts."""
    import pendulum

    run = dag.test(logical_date=pendulum.parse(snapshot), run_conf={"snapshot": snapshot})
    if run.state != "success":
        raise RuntimeError(f"the run for {snapshot} ended in state {run.state}")
    rows = []
    for ti in sorted(run.get_task_instances(), key=lambda ti: ti.end_date):
        result = ti.xcom_pull(task_ids=ti.task_id)
        rows.append([ti.task_id, result["action"], result["table"], *(result[f"{name}_rows"] for name in COUNTS)])
    return as_table(["task", "action", "table", *COUNTS], rows)


def history_of(icao):
    import duckdb

    columns = "name, elevation, valid_from::DATE AS valid_from, valid_to::DATE AS valid_to, active_flag, delete_flag"
    with duckdb.connect(WAREHOUSE, read_only=True) as warehouse:
        warehouse.execute("SET TimeZone = 'UTC'")
        found = warehouse.execute(f"SELECT {columns} FROM dw.airport_history WHERE icao = ? ORDER BY 3", [icao])
        return as_table([column[0] for column in found.description], found.fetchall())


def demonstrate(terminal):
    print("Preparing Airflow...", file=terminal)
    subprocess.run([*AIRFLOW, "db", "migrate"], check=True)
    sys.path.insert(0, str(EXAMPLES))
    from airports import SNAPSHOTS, dag

    for snapshot in SNAPSHOTS:
        print(f"\nSnapshot {snapshot}", file=terminal)
        print(load(dag, snapshot), file=terminal)
    print(f"\nThe history of UTKF, which one snapshot lacks\n{history_of('UTKF')}", file=terminal)
    print(f"\nWarehouse: {os.path.relpath(WAREHOUSE)}\nTask logs: {os.path.relpath(LOG)}", file=terminal)


def serve(terminal):
    print(f"\nIn a moment, open http://127.0.0.1:{PORT}/dags/airports/plugin/loads (Ctrl-C stops)", file=terminal)
    subprocess.run([*AIRFLOW, "api-server", "--host", "127.0.0.1", "--port", PORT], check=True)


def main():
    use_a_fresh_airflow_home()
    terminal = send_other_output_to_the_log()
    try:
        demonstrate(terminal)
        if "--ui" in sys.argv:
            serve(terminal)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        print(f"The demo failed: {error}. See {LOG}", file=terminal)
        raise


if __name__ == "__main__":
    main()
