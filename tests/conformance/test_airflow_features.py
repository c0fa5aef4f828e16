"""TaskFlow, XComs, logs and the example DAGs, without a scheduler."""

import re
import sys

import pytest
from airflow.sdk import DAG, task

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.operators import CreateTableOperator
from tests.support.servers import ROOT
from tests.support.tables import counts, run_of


def test_decorated_tasks_are_seen_by_setup_sharing_and_drop(t, wh):
    with DAG("dag", default_args={"conn_id": wh.conn_id, "table": t.name}):

        def rows(val, ds=None):
            return wh.select([(1, f"{val} {ds}")])

        stage = task.create_table(rows, table=f"{wh.schema}.stage")("a")
        drop = t.task("drop", dag=None, table=f"{wh.schema}.stage")
        setup = task.setup_table(rows)("a")
        merge = task.scd2_merge(merge_key="id", shared=True)(rows)("{{ '{{ 1 }}' }}")
        delete = task.delete_rows(merge_key="id", shared=True)(rows)("a")
    run = run_of(1)
    results = [counts(run.execute(step)) for step in (stage, drop, setup, merge, delete)]
    assert results == [{"inserted": 1}, {"deleted": 1}, {}, {"inserted": 1}, {"deleted": 1}]
    assert t.history("val, _etl_craft_writer") == [("{{ 1 }} 2027-01-01", "dag.rows__2", "NY")]


def test_a_mapped_decorated_task_names_its_writer_from_its_arguments(t, wh):
    with DAG("dag", default_args={"conn_id": wh.conn_id, "table": t.name}):

        @task.overwrite_table(shared={"writer_id": "{{ task.op_kwargs.region }}"})
        def load(region):
            return wh.select([(1, region)])

        setup, loads = t.task("setup", [], dag=None), load.expand(region=["eu", "us"])
        forgetful = task.create_table(lambda: None, task_id="forgetful", table=f"{wh.schema}.other")()
    run_of(1).execute(setup)
    run_of(1).execute(loads)
    assert t.rows("val, _etl_craft_writer") == [("eu", "eu"), ("us", "us")]
    with pytest.raises(DefinitionError, match="the function returned None"):
        run_of(1).execute(forgetful)


def test_a_count_can_be_used_downstream(t, wh):
    dag, run = DAG("dag"), run_of(1)
    first = t.task("create", [(1, "a"), (2, "b")], dag)
    second = t.task(
        "create", f"SELECT {wh.placeholder} AS id", dag, "second", parameters=[first.output["inserted_rows"]]
    )
    assert second.upstream_task_ids == {"create"}
    run.execute(first)
    run.execute(second)
    assert t.rows("id") == [(2,)]


def test_the_log_shows_steps_folds_sql_and_keeps_secrets(t, wh, log):
    t.set_up("scd1")
    hook_params = {"log_sql": False}
    select = f"SELECT 1 AS id, {wh.placeholder} AS val"
    t.load("scd1", select, parameters=["hunter2"], hook_params=hook_params, **wh.in_tokyo())
    assert select in log()
    assert "SELECT 1" not in re.sub(r"(?s)::group::.*?::endgroup::", "", log())
    write = "Write the changes" if wh.name == "trino" else "Insert the rows"
    assert re.search(rf"\n{write}: 1 row in \d+\.\d\d s\n", log())
    summary = "source 1, target 1, inserted 1, updated 0, deleted 0, unchanged 0, duplicate 0, stale 0"
    assert log().endswith(f"\nSCD1_MERGE {t.name}: {summary}")
    assert "hunter2" not in log()
    assert hook_params == {"log_sql": False}


@pytest.mark.only("duckdb")
def test_a_failure_of_lineage_does_not_fail_the_load(t, monkeypatch, log):
    monkeypatch.setitem(sys.modules, "airflow.providers.openlineage.plugins.listener", object())
    monkeypatch.setitem(sys.modules, "airflow_etl_craft.lineage", None)
    t.load("create", [(1, "a")])
    assert t.rows() == [(1, "a")]
    assert "Lineage could not be gathered" in log()


def run_example(wh, name, run):
    """Run an example DAG with its tables moved into this test's schema."""
    source = (ROOT / f"dags_examples/{name}.py").read_text()
    example = {}
    exec(source.replace("dw.", f"{wh.schema}.").replace('"warehouse"', repr(wh.conn_id)), example)
    return [run.execute(step) for step in example["dag"].tasks][-1]


def test_the_clients_example(wh):
    run_example(wh, "client_orders", run_of(1))
    dry, real = (
        run_example(wh, "client_orders", run_of(2, params={"refresh": ["west"], "dry_run": dry}))
        for dry in (True, False)
    )
    assert [*map(counts, dry)] == [*map(counts, real)] == [{"unchanged": 2}] * 2 + [{"inserted": 2, "deleted": 2}]
    totals = f"SELECT client, sum(amount), max(pipeline_run_id) FROM {wh.schema}.client_order GROUP BY 1 ORDER BY 1"
    assert wh.sql(totals) == [("north", 200, "day_1"), ("south", 200, "day_1"), ("west", 200, "day_2")]


def test_the_daily_example_can_be_backfilled(wh):
    for number in (3, 1, 2, 1):
        run_example(wh, "daily_sales", run_of(number))
    totals = wh.sql(f"SELECT sold_on, sum(amount) FROM {wh.schema}.daily_sales GROUP BY 1 ORDER BY 1")
    assert [(sold_on.day, amount) for sold_on, amount in totals] == [(1, 65), (2, 65), (3, 65)]


def test_the_feed_example(wh):
    for batch in (1, 2, 3):
        run_example(wh, "customer_feed", run_of(batch, params={"batch": batch}))
    versions = wh.sql(f"SELECT city, valid_from, valid_to FROM {wh.schema}.customer_history ORDER BY valid_from")
    months = [(city, starts.month, ends.month) for city, starts, ends in versions]
    assert months == [("Lisbon", 1, 2), ("Porto", 2, 3), ("Cairo", 3, 4), ("Cairo", 4, 4)]


@pytest.mark.only("duckdb")
@pytest.mark.parametrize("mapped", [False, True])
def test_a_runs_params_do_not_stay_for_the_next(t, wh, mapped):
    select = "SELECT {{ params.of_dag }} AS id, '{{ params.of_task }}' AS val"
    with DAG("dag", params={"of_dag": 1}):
        given = {"task_id": "create", "conn_id": wh.conn_id, "table": t.name, "params": {"of_task": "default"}}
        task = (
            CreateTableOperator.partial(**given).expand(sql=[select])
            if mapped
            else CreateTableOperator(sql=select, **given)
        )
    run_of(1, params={"of_dag": 2, "of_task": "given"}).execute(task)
    assert t.rows() == [(2, "given")]
    run_of(2).execute(task)
    assert t.rows() == [(1, "default")]
