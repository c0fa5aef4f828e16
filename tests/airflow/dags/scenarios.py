"""DAGs that the tests drive through a real scheduler."""

import os
import signal
import time
from datetime import timedelta
from pathlib import Path

import pendulum
from airflow.providers.openlineage.utils.selective_enable import enable_lineage
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, CronDataIntervalTimetable, CronTriggerTimetable, task, task_group
from airflow.sdk.exceptions import AirflowSkipException

from airflow_etl_craft import SharedOptions
from airflow_etl_craft.checks import Check, RowCount, Unique
from airflow_etl_craft.operators import (
    AppendTableOperator,
    CreateTableOperator,
    CreateViewOperator,
    DropTableOperator,
    OverwriteTableOperator,
    Scd1MergeOperator,
    Scd2MergeOperator,
    SetupTableOperator,
)

ROWS = "SELECT * FROM (VALUES {{ params.rows }}) AS v (id, val)"
# Waits for as long as a test holds advisory lock 42.
HELD = "SELECT {{ ti.try_number }} AS id, pg_advisory_xact_lock_shared(42)::text AS val"


def scenario(name, sql, **arguments):
    defaults = {"conn_id": "warehouse", "table": f"live.{name}", "sql": sql, "retry_delay": timedelta(0)}
    return DAG(name, default_args=defaults | arguments.pop("default_args", {}), **arguments)


def fail_the_first_try(context, *_):
    if context["ti"].try_number == 1:
        raise RuntimeError("failing on purpose")


with scenario("retried", "SELECT generate_series(1, {{ ti.try_number + 1 }}) AS id"):
    append = AppendTableOperator(task_id="append", retries=1, post_execute=fail_the_first_try)

    @task
    def downstream(inserted):
        return inserted

    SetupTableOperator(task_id="setup") >> append
    downstream(append.output["inserted_rows"])

with scenario("history", ROWS, params={"rows": "(1, 'a')"}):
    SetupTableOperator(task_id="setup") >> Scd2MergeOperator(task_id="merge", merge_key="id", delete_missing=True)
    SetupTableOperator(task_id="setup_log", table="live.log") >> AppendTableOperator(task_id="log", table="live.log")

with scenario(
    "backfilled",
    "SELECT 1 AS id, '{{ ds }}' AS val UNION ALL SELECT {{ ds_nodash }}, 'own'",
    schedule="@daily",
    start_date=pendulum.datetime(2025, 1, 1),
    end_date=pendulum.datetime(2025, 1, 5),
):
    SetupTableOperator(task_id="setup") >> Scd2MergeOperator(task_id="merge", merge_key="id", effective_at="{{ ds }}")

with scenario("held", HELD):
    SetupTableOperator(task_id="setup") >> AppendTableOperator(task_id="append")

with scenario("timed_out", HELD):
    CreateTableOperator(task_id="create", execution_timeout=timedelta(seconds=4))

with scenario("mistaken", "SELECT 1 AS id", default_args={"retries": 3}):
    AppendTableOperator(task_id="no_table")
    AppendTableOperator(task_id="no_file", sql="absent.sql")

with scenario("mapped", "SELECT 0 AS id, '' AS val"):

    @task
    def regions():
        return [{"sql": f"SELECT 1 AS id, '{name}' AS val", "shared": {"writer_id": name}} for name in ("eu", "us")]

    @task_group
    def each(name):
        create = CreateTableOperator(task_id="create", table=name)
        create >> DropTableOperator(task_id="drop", table=name).as_teardown(setups=create)

    arguments = regions()
    (
        arguments
        >> SetupTableOperator(task_id="setup")
        >> Scd1MergeOperator.partial(task_id="merge", merge_key="id").expand_kwargs(arguments)
    )
    each.expand(name=["live.mapped_1", "live.mapped_2"])


@task
def shrinking_selects(ti=None):
    return [f"SELECT {n} AS id" for n in ([1, 2, 3] if ti.try_number == 1 else [2, 3])]


with scenario("shrunk_task", "SELECT 0 AS id"):
    SetupTableOperator(task_id="setup") >> AppendTableOperator.partial(task_id="append").expand(sql=shrinking_selects())

with scenario("shrunk_group", "SELECT 0 AS id"):

    @task_group
    def appends(sql):
        AppendTableOperator(task_id="append", sql=sql)

    SetupTableOperator(task_id="setup") >> appends.expand(sql=shrinking_selects())


def wait_for_a_second_task(context):
    """A busy machine may start tasks so far apart that they would never meet."""
    home = Path(os.environ["AIRFLOW_HOME"])
    (home / f"{context['ti'].task_id}.arrived").touch()
    while len(list(home.glob("*.arrived"))) < 2:
        time.sleep(0.02)


with scenario("one_file", "SELECT 0 AS id", default_args={"conn_id": "duckdb_file"}):
    slow = "SELECT {} + count(sleep_ms(1000)) AS id"
    SetupTableOperator(task_id="setup") >> [
        OverwriteTableOperator(
            task_id=f"load_{n}",
            sql=slow.format(n),
            shared=SharedOptions(writer_id=f"{{{{ {n} }}}}"),
            pre_execute=wait_for_a_second_task,
        )
        for n in range(4)
    ]


def misbehave(context):
    if context["params"]["create"] == "skips":
        raise AirflowSkipException
    if context["params"]["create"] == "fails":
        raise RuntimeError("failing on purpose")


with scenario("gate", "SELECT 1 AS id", params={"create": "works", "name": "gate", "other": ""}):
    (
        CreateTableOperator(
            task_id="create", table="live.{{ params.other or params.name }}", pre_execute=misbehave, pool="creates"
        )
        >> EmptyOperator(task_id="between", trigger_rule="all_done")
        # Its first try fails, so that a test can change the create's state and then clear the drop.
        >> DropTableOperator(task_id="drop", table="live.{{ params.name }}", pre_execute=fail_the_first_try)
    )

with scenario("traced", "SELECT id, val FROM live.origin JOIN live.other USING (id)", params={"dry": False}) as traced:
    declared = Asset("declared", uri="file:///declared")
    SetupTableOperator(task_id="setup") >> Scd1MergeOperator(
        task_id="merge", merge_key="id", dry_run="{{ params.dry }}", outlets=[declared]
    )
enable_lineage(traced)

with scenario("marked_up", "SELECT 1 AS id"):
    CreateTableOperator(task_id="create", table='live."<img src=x onerror=alert(1)>"')

with scenario("charted", ROWS, params={"rows": "(1, 'a')"}):
    SetupTableOperator(task_id="setup") >> Scd1MergeOperator(task_id="merge", merge_key="id")


def die_in_the_first_try(context, *_):
    if context["ti"].try_number == 1:
        os.kill(os.getpid(), signal.SIGKILL)


with scenario("killed", "SELECT 1 AS id, 'a' AS val"):
    SetupTableOperator(task_id="setup") >> Scd1MergeOperator(
        task_id="merge", merge_key="id", announce="changes", retries=1, post_execute=die_in_the_first_try
    )

with scenario("recorded", "SELECT 1 AS id", params={"conn_id": "warehouse"}):
    CreateTableOperator(task_id="create", conn_id="{{ params.conn_id }}")

with scenario(
    "one_stage",
    "SELECT day FROM live.the_stage",
    schedule="@daily",
    start_date=pendulum.datetime(2025, 1, 1),
    end_date=pendulum.datetime(2025, 1, 31),
):
    (
        CreateTableOperator(task_id="stage", table="live.the_stage", sql="SELECT DATE '{{ ds }}' AS day")
        >> SetupTableOperator(task_id="setup")
        >> AppendTableOperator(task_id="append")
    )

for name, timetable in {"trigger": CronTriggerTimetable, "interval": CronDataIntervalTimetable}.items():
    every_minute = timetable("* * * * *", timezone="UTC")
    with scenario(f"minutely_{name}", "SELECT 1 AS id, '{{ run_id }}'::text AS val", schedule=every_minute):
        SetupTableOperator(task_id="setup") >> Scd1MergeOperator(task_id="merge", merge_key="id")

with scenario("incremental", "SELECT * FROM live.numbers", params={"most": 3}) as incremental:
    numbers = CreateViewOperator(
        task_id="numbers", table="live.numbers", sql="SELECT generate_series(0, {{ params.most }}) AS id"
    )
    numbers >> AppendTableOperator.partial(
        task_id="take",
        watermark="id",
        lookback=1,
        create_if_missing=True,
        schema_evolution={"add"},
        checks={"positive": Check("id > {{ 1 - 1 }}", on_fail="reject"), "once": Unique("id"), "some": RowCount()},
    ).expand(shared=[{"writer_id": "a"}, {"writer_id": "b"}])
enable_lineage(incremental)
