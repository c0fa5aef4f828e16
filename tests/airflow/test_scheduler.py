"""Retries, clears, marks and backfills, through a real scheduler."""

import time
from contextlib import contextmanager

import duckdb
import pytest

from tests.support.servers import wait_until
from tests.support.tables import counts

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("cluster")]


def test_a_retry_after_a_committed_append_replaces_its_batch(cluster):
    run = cluster.trigger("retried").wait()
    assert cluster.api("GET", run.path)["logical_date"] is None
    assert run.task("append")["try_number"] == 2
    assert cluster.sql("SELECT id FROM live.retried ORDER BY id") == [(1,), (2,), (3,)]
    assert counts(run.result("append")) == {"inserted": 3, "deleted": 2}
    assert run.result("downstream") == 3
    for line in (
        "::group::Insert the rows",
        "Insert the rows: 3 rows in",
        "APPEND_TABLE live.retried: source 3, target 3",
    ):
        assert line in run.logs("append")


def test_clearing_a_task_a_run_or_an_older_run_changes_nothing(cluster):
    monday = cluster.trigger("history", 6, rows="(1, 'A'), (3, 'M'), (4, 'same')").wait()
    tuesday = cluster.trigger("history", 7, rows="(1, 'B'), (2, 'X'), (4, 'same')").wait()
    history, log = (
        "SELECT * FROM live.history ORDER BY row_id",
        "SELECT id, val, task_run_id FROM live.log ORDER BY 3, 1",
    )
    before = cluster.sql(history), cluster.sql(log)
    assert counts(tuesday.clear("merge").wait().result("merge")) == {"unchanged": 3}
    assert counts(monday.clear().wait().result("merge")) == {"unchanged": 1, "stale": 3}
    assert counts(monday.result("log")) == {"inserted": 3, "deleted": 3}
    assert (cluster.sql(history), cluster.sql(log)) == before


def test_backfills_with_parallel_runs(cluster):
    for dag_id in ("backfilled", "daily_sales"):
        cluster.unpause(dag_id)
        dates = {"from_date": "2025-01-01T00:00:00Z", "to_date": "2025-01-04T00:00:00Z"}
        cluster.api("POST", "backfills", dag_id=dag_id, max_active_runs=4, run_backwards=True, **dates)
    for dag_id in ("backfilled", "daily_sales"):
        for run in wait_until(lambda: len(found := cluster.runs(dag_id)) >= 4 and found, "the runs"):  # noqa: B023
            run.wait()
    assert cluster.sql("SELECT id, val FROM live.backfilled WHERE active_flag = 'Y' ORDER BY id") == [
        (1, "2025-01-04"),
        *((20250100 + n, "own") for n in range(1, 5)),
    ]
    joins = "SELECT valid_to IS NOT DISTINCT FROM lead(valid_from) OVER (PARTITION BY id ORDER BY valid_from)"
    assert set(cluster.sql(f"{joins} FROM live.backfilled")) == {(True,)}
    sales = "SELECT extract(day FROM sold_on), sum(amount) FROM dw.daily_sales WHERE sold_on < '2025-02-01'"
    assert cluster.sql(f"{sales} GROUP BY 1 ORDER BY 1") == [(n, 65) for n in range(1, 5)]


def held_statements(cluster):
    return cluster.sql("SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = 42 AND NOT granted")


@contextmanager
def held(cluster, dag_id):
    """Start a run, and keep its SELECT running until the block ends."""
    with cluster.warehouse() as holder:
        holder.execute("SELECT pg_advisory_lock(42)")
        run = cluster.trigger(dag_id)
        yield run, wait_until(lambda: held_statements(cluster), "the SELECT to start")


def batch_of(run):
    return run.cluster.sql(f"SELECT id FROM live.held WHERE pipeline_run_id = '{run.run_id}'")


def test_marking_failed_cancels_the_statement(cluster):
    with held(cluster, "held") as (run, _):
        run.mark("append", "failed")
        wait_until(lambda: not held_statements(cluster), "the statement to go", seconds=20)
    assert batch_of(run.wait("failed")) == []


def test_a_statement_that_ends_just_after_the_mark_does_not_commit(cluster):
    with held(cluster, "held") as (run, [(pid,)]):
        run.mark("append", "failed")
    wait_until(lambda: not cluster.sql(f"SELECT 1 FROM pg_stat_activity WHERE pid = {pid}"), "the session to end")
    assert batch_of(run.wait("failed")) == []


def test_clearing_cancels_the_statement_and_only_the_next_try_lands(cluster):
    with held(cluster, "held") as (run, [first]):
        run.clear("append")
        wait_until(lambda: first not in held_statements(cluster), "the statement to go", seconds=20)
    assert batch_of(run.wait()) == [(2,)]
    assert counts(run.result("append")) == {"inserted": 1}


def test_execution_timeout_cancels_the_statement(cluster):
    with held(cluster, "timed_out") as (run, _):
        started = time.monotonic()
        wait_until(lambda: not held_statements(cluster), "the statement to go")
        assert time.monotonic() - started < 10
    assert "AirflowTaskTimeout" in run.wait("failed").logs()
    assert cluster.sql("SELECT to_regclass('live.timed_out')") == [(None,)]


def test_mistakes_in_a_definition_use_no_retries(cluster):
    run = cluster.trigger("mistaken").wait("failed")
    assert [run.task(task_id)["try_number"] for task_id in ("no_table", "no_file")] == [1, 1]
    assert "the table does not exist" in run.logs("no_table")
    assert "there is no file 'absent.sql'" in run.logs("no_file")


def test_mapped_tasks_and_groups(cluster):
    run = cluster.trigger("mapped").wait()
    assert cluster.sql("SELECT val, _etl_craft_writer FROM live.mapped ORDER BY 1") == [("eu", "eu"), ("us", "us")]
    assert [run.result("each.drop", map_index=n)["table"] for n in (0, 1)] == ["live.mapped_1", "live.mapped_2"]
    assert cluster.sql("SELECT to_regclass('live.mapped_1'), to_regclass('live.mapped_2')") == [(None, None)]


@pytest.mark.parametrize("dag_id", ["shrunk_task", "shrunk_group"])
def test_a_mapped_append_cleared_with_a_shorter_list_loses_the_lost_instances_batch(cluster, dag_id):
    run, ids = cluster.trigger(dag_id).wait(), f"SELECT id FROM live.{dag_id} ORDER BY id"
    assert cluster.sql(ids) == [(1,), (2,), (3,)]
    run.clear().wait()
    assert cluster.sql(ids) == [(2,), (3,)]


def test_parallel_tasks_queue_for_one_duckdb_file(cluster):
    run = cluster.trigger("one_file").wait()
    with duckdb.connect(cluster.home.path / "airports.duckdb", read_only=True) as warehouse:
        found = warehouse.execute("SELECT _etl_craft_writer FROM live.one_file ORDER BY 1").fetchall()
    assert found == [(str(n),) for n in range(4)]
    assert "Waiting for the lock" in run.logs()
    assert run.task("load_2")["rendered_fields"]["shared"] == {"writer_id": "2"}


def test_drops_gate(cluster):
    cluster.api("POST", "pools", name="creates", slots=8)
    cases = {
        "failed": ({"create": "fails"}, "'create' is in state failed"),
        "skipped": ({"create": "skips"}, "'create' is in state skipped"),
        "marked": ({"create": "fails"}, "left no XCom"),
        "different": ({"other": "elsewhere"}, "names live.elsewhere"),
        "cleared": ({}, "'create' is in state unfinished"),
        "open": ({}, None),
    }
    cluster.sql("CREATE SCHEMA IF NOT EXISTS live")
    for name in cases:
        cluster.sql(f"CREATE TABLE live.{name} ()")
    runs = {name: cluster.trigger("gate", name=name, **conf) for name, (conf, _) in cases.items()}
    for run in runs.values():
        run.wait("failed")
    cluster.api(
        "PATCH", "pools/creates", pool="creates", slots=0, include_deferred=False
    )  # a cleared create stays unfinished
    runs["cleared"].clear("create")
    runs["marked"].mark("create", "success")
    for run in runs.values():
        run.clear("drop")
    for name, (_, refusal) in cases.items():
        runs[name].wait_for("drop", "failed" if refusal else "success")
        assert (refusal or "DROP_TABLE live.open: target 0") in runs[name].logs("drop")
        assert cluster.sql(f"SELECT to_regclass('live.{name}') IS NOT NULL") == [(refusal is not None,)]
