"""The examples that have a stage give the same tables in any order of runs, on DuckDB and without a scheduler."""

import itertools
import json
import random
import runpy
from collections import Counter

import duckdb
import pendulum
import pytest

from airflow_etl_craft.testing import LocalRun
from tests.support.servers import ROOT

HISTORY = "valid_from, valid_to, active_flag, delete_flag"


@pytest.fixture
def tables_after(monkeypatch, tmp_path):
    """A function that runs an example for some dates on a new warehouse, and then answers some queries."""

    def run(example, dates, queries):
        dag = runpy.run_path(str(ROOT / f"dags_examples/{example}.py"))["dag"]
        file = tmp_path / f"after_{'_'.join(dates)}.duckdb"
        connection = json.dumps({"conn_type": "duckdb", "host": str(file)})
        monkeypatch.setenv(f"AIRFLOW_CONN_{dag.default_args['conn_id'].upper()}", connection)
        for date in dates:
            local_run = LocalRun(date, pendulum.parse(date), dict.fromkeys(dag.params, date))
            for task in dag.topological_sort():
                local_run.execute(task)
        with duckdb.connect(file) as warehouse:
            return [Counter(warehouse.execute(f"SELECT {query}").fetchall()) for query in queries]

    return run


@pytest.mark.parametrize(
    ("example", "dates", "queries"),
    [
        pytest.param(
            "airports",
            ("2024-04-15", "2024-10-01", "2025-05-23"),
            [
                "icao, name, elevation, delete_flag FROM dw.airport",
                f"icao, name, elevation, {HISTORY} FROM dw.airport_history",
                "country, airports FROM dw.country",
                "snapshot, airports FROM dw.snapshot_size",
            ],
            id="airports",
        ),
        pytest.param(
            "daily_customers",
            ("2025-01-01", "2025-01-02", "2025-01-03"),
            [
                "customer_id, tier FROM dw.customer",
                f"customer_id, tier, {HISTORY} FROM dw.customer_tier",
                "counted_on, tier, customers FROM dw.tier_by_day",
                "counted_on, tier, customers FROM dw.tier",
            ],
            id="daily_customers",
        ),
    ],
)
def test_another_order_gives_the_tables_of_date_order(request, tables_after, example, dates, queries):
    _, *orders = itertools.permutations(dates)
    if not request.config.getoption("thorough"):
        orders = [random.Random(request.config.getoption("sample_seed")).choice(orders)]
    expected = tables_after(example, dates, queries)
    assert all(expected)
    for order in orders:
        assert tables_after(example, order, queries) == expected, order
