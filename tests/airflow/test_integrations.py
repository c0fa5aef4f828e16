"""The provider, its command, assets, lineage and the example DAGs, in a real Airflow."""

import json
import re
from datetime import datetime

import pytest

from tests.support.servers import wait_until
from tests.support.tables import counts

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("cluster")]


def test_the_provider_is_registered_and_every_dag_parses(cluster):
    assert "airflow-etl-craft" in cluster.command("providers", "list", "--output", "plain")
    for dag_id in ("airports", "client_orders", "customer_report", "daily_customers", "daily_sales", "gate"):
        wait_until(lambda: cluster.api("GET", f"dags/{dag_id}"), dag_id)  # noqa: B023
    assert cluster.api("GET", "importErrors")["import_errors"] == []


def test_adopt_finds_a_connection_in_airflows_database(cluster):
    database = cluster.databases["warehouse"]
    stored = {"conn_type": "postgres", "host": "127.0.0.1", "port": cluster.postgres_port, "login": "etl"}
    cluster.api("POST", "connections", connection_id="stored", schema=database, **stored)
    cluster.sql("CREATE TABLE legacy AS SELECT 1 AS id")
    printed = cluster.command("etl-craft", "adopt", "--conn-id", "stored", "--table", "legacy", "--for", "APPEND_TABLE")
    assert "ADOPT public.legacy: target 1" in printed
    assert cluster.sql("SELECT id, pipeline_id, row_id FROM legacy") == [(1, "(adopted)", 1)]


def test_one_client_can_be_refreshed_from_the_trigger_form(cluster):
    cluster.trigger("client_orders").wait()
    run = cluster.trigger("client_orders", refresh=["south"]).wait()
    refreshed = {"inserted": 2, "deleted": 2}
    assert [counts(run.result("merge", map_index=n)) for n in range(3)] == [
        {"unchanged": 2},
        refreshed,
        {"unchanged": 2},
    ]


def test_a_load_that_changes_a_table_starts_the_dag_that_waits_for_it(cluster):
    cluster.unpause("customer_report")
    [event] = cluster.trigger("customer_feed").wait().events()
    database = f"127.0.0.1:{cluster.postgres_port}/{cluster.databases['warehouse']}"
    assert event["uri"] == f"postgres://{database}/dw/customer_history"
    assert counts(event["extra"]) == {"inserted": 2}
    [report] = wait_until(lambda: cluster.runs("customer_report"), "the report's run")
    report.wait()
    assert cluster.sql("SELECT city, customers FROM dw.customers_per_city") == [("Cairo", 1)]
    unchanged = cluster.trigger("customer_feed").wait()
    assert unchanged.events() == []
    assert "FROM (" in unchanged.task("merge")["rendered_fields"]["sql"]


def test_a_change_is_announced_once_though_the_worker_dies_after_the_commit(cluster):
    run = cluster.trigger("killed").wait()
    assert (run.task("merge")["try_number"], counts(run.result("merge"))) == (2, {"unchanged": 1})
    assert len(run.events()) == 1
    # The note is made by a callback, which Airflow runs after it has recorded the success.
    owed = "SELECT sum(owes_event) FROM live.etl_craft_loads WHERE table_name = 'killed'"
    wait_until(lambda: cluster.sql(owed) == [(0,)], "the announcement to be noted", seconds=30)
    assert run.clear("merge").wait().task("merge")["try_number"] == 3
    assert len(run.events()) == 1


@pytest.mark.parametrize("conn_id", ["warehouse", "duckdb_file"])
def test_history_prints_nothing_but_json(cluster, conn_id):
    run = cluster.trigger("recorded", conn_id=conn_id).wait()
    printed = cluster.command("etl-craft", "history", "--conn-id", conn_id, "--table", "live.recorded", "--json")
    # Before any command starts, Airflow itself warns that this database's password is too short to mask.
    [load] = json.loads(re.sub(r"\A.*Skipping masking.*\n", "", printed))
    assert (load["run_id"], load["action"], load["inserted_rows"]) == (run.run_id, "CREATE_TABLE", 1)
    assert datetime.fromisoformat(load["data_time"]) == run.date("run_after")


def test_a_folder_of_sql_runs(cluster):
    cluster.unpause("shop")
    [run] = cluster.ended_runs("shop", 1)
    assert {task["state"] for task in run.tasks()} == {"success"}
    assert cluster.sql("SELECT * FROM shop_mart.rejected_sales") == [("positive quantity", 1)]


def test_views_watermarks_and_rejected_rows_work_when_mapped_announced_and_traced(cluster):
    first = cluster.trigger("incremental").wait()
    assert counts(first.result("take", map_index=1)) == {"inserted": 3, "rejected": 1}
    assert [
        (e["extra"]["watermark_to"], e["extra"]["rejected_rows"]) for e in first.events() if "incr" in e["uri"]
    ] == [(3, 1)] * 2
    assert [output["name"].split(".", 1)[1] for output in lineage_of(first, "incremental.numbers")["outputs"]] == [
        "live.numbers"
    ]
    second = cluster.trigger("incremental", most=5).wait().result("take", map_index=0)
    assert (second["watermark_from"], counts(second)) == (2, {"inserted": 2, "unchanged": 2})
    assert cluster.sql("SELECT id FROM live.incremental_rejected") == [(0,), (0,)]


def lineage_of(run, job="traced.merge"):
    def completed():
        events = map(json.loads, run.cluster.lineage_file.read_text().splitlines())
        ends = (e for e in events if (e["eventType"], e["job"]["name"]) == ("COMPLETE", job))
        return next(e for e in ends if e["run"]["facets"]["airflow"]["dagRun"]["run_id"] == run.run_id)

    return wait_until(completed, "the lineage event")


def test_lineage_and_outlets_carry_the_counts_except_in_a_dry_run(cluster):
    cluster.sql("CREATE SCHEMA IF NOT EXISTS live")
    cluster.sql("CREATE TABLE live.origin AS SELECT 1 AS id, 'a' AS val; CREATE TABLE live.other AS SELECT 1 AS id")
    dry = cluster.trigger("traced", dry=True).wait()
    assert (dry.events(), lineage_of(dry)["outputs"]) == ([], [])

    run = cluster.trigger("traced").wait()
    assert [counts(event["extra"]) for event in run.events()] == [{"inserted": 1}] * 2
    event, database = lineage_of(run), cluster.databases["warehouse"]
    assert [dataset["name"] for dataset in event["inputs"]] == [f"{database}.live.origin", f"{database}.live.other"]
    [output] = event["outputs"]
    assert (output["namespace"], output["name"]) == (
        f"postgres://127.0.0.1:{cluster.postgres_port}",
        f"{database}.live.traced",
    )
    fields = output["facets"]["schema"]["fields"]
    assert [(field["name"], field["type"]) for field in fields[:2]] == [("id", "integer"), ("val", "text")]
    assert output["outputFacets"]["outputStatistics"]["rowCount"] == 1
    assert counts(output["outputFacets"]["etlCraft_counts"]["counts"]) == {"inserted": 1}
