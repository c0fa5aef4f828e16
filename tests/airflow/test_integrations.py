"""The provider, its command, assets, lineage and the example DAGs, in a real Airflow."""

import json

import pytest

from tests.support.servers import wait_until
from tests.support.tables import counts

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("cluster")]


def test_the_provider_is_registered_and_every_dag_parses(cluster):
    assert "airflow-etl-craft" in cluster.command("providers", "list", "--output", "plain")
    for dag_id in ("airports", "client_orders", "customer_report", "daily_sales", "gate"):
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


def events_of(run):
    query = {"source_dag_id": run.dag_id, "source_run_id": run.run_id}
    return run.cluster.api("GET", "assets/events", **query)["asset_events"]


def test_a_load_that_changes_a_table_starts_the_dag_that_waits_for_it(cluster):
    cluster.unpause("customer_report")
    [event] = events_of(cluster.trigger("customer_feed").wait())
    database = f"127.0.0.1:{cluster.postgres_port}/{cluster.databases['warehouse']}"
    assert event["uri"] == f"postgres://{database}/dw/customer_history"
    assert counts(event["extra"]) == {"inserted": 2}
    [report] = wait_until(lambda: cluster.runs("customer_report"), "the report's run")
    report.wait()
    assert cluster.sql("SELECT city, customers FROM dw.customers_per_city") == [("Cairo", 1)]
    unchanged = cluster.trigger("customer_feed").wait()
    assert events_of(unchanged) == []
    assert "FROM (" in unchanged.task("merge")["rendered_fields"]["sql"]


def lineage_of(run):
    def completed():
        events = map(json.loads, run.cluster.lineage_file.read_text().splitlines())
        ends = (e for e in events if (e["eventType"], e["job"]["name"]) == ("COMPLETE", "traced.merge"))
        return next(e for e in ends if e["run"]["facets"]["airflow"]["dagRun"]["run_id"] == run.run_id)

    return wait_until(completed, "the lineage event")


def test_lineage_and_outlets_carry_the_counts_except_in_a_dry_run(cluster):
    cluster.sql("CREATE SCHEMA IF NOT EXISTS live")
    cluster.sql("CREATE TABLE live.origin AS SELECT 1 AS id, 'a' AS val; CREATE TABLE live.other AS SELECT 1 AS id")
    dry = cluster.trigger("traced", dry=True).wait()
    assert (events_of(dry), lineage_of(dry)["outputs"]) == ([], [])

    run = cluster.trigger("traced").wait()
    assert [counts(event["extra"]) for event in events_of(run)] == [{"inserted": 1}] * 2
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
