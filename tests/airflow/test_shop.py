"""The star schema in dags_examples/shop, against figures that Python works out from its raw rows."""

import runpy
from collections import Counter
from datetime import timedelta

import pendulum
import pytest
from airflow.sdk import DAG

from airflow_etl_craft.groups import LoadGroup
from airflow_etl_craft.testing import LocalRun
from tests.support.servers import ROOT

EXAMPLE = ROOT / "dags_examples/shop.py"


def as_of(history, time):
    """Pick from (start, value) pairs. Before the first start, the first value holds."""
    return max((entry for entry in history if entry[0] <= time), default=min(history, default=(None, "unknown")))[1]


def expected_marts(read):
    tiers, prices = {}, {}
    for customer, *change in read("customer_id, changed_at, tier FROM {}raw.customer_change"):
        tiers.setdefault(customer, []).append(tuple(change))
    for product, listed_on, *offer in read("product_id, listed_on, category, price FROM {}raw.price_list"):
        prices.setdefault(product, []).append((listed_on, tuple(offer)))
    regions = {store: region.upper() for store, region in read("store_id, region FROM {}raw.store")}
    daily, by_tier, by_price, rejected = Counter(), Counter(), Counter(), Counter()
    lines = read("customer_id, product_id, store_id, quantity, ordered_at FROM {}raw.order_line")
    for customer, product, store, quantity, time in lines:
        if quantity <= 0:
            rejected["positive quantity",] += 1
            continue
        category, price = as_of(prices[product], time.date())
        daily[time.date(), regions[store]] += quantity * price
        by_tier[as_of(tiers.get(customer, []), time),] += quantity * price
        by_price[category, price] += quantity
    return {
        "ordered_on, region, revenue FROM {}mart.daily_revenue": daily,
        "tier, revenue FROM {}mart.revenue_by_tier": by_tier,
        "category, price, units FROM {}mart.units_by_price": by_price,
        "rejected_for, sales FROM {}mart.rejected_sales": rejected,
    }


def test_its_dag_file_is_under_ten_lines():
    assert len(EXAMPLE.read_text().splitlines()) < 10
    assert len(runpy.run_path(str(EXAMPLE))["dag"].tasks) == 16


@pytest.mark.only("duckdb", "postgres")
def test_the_marts_are_right_after_late_rows_bad_rows_a_new_column_and_a_cleared_day(wh):
    with DAG("shop") as dag:
        LoadGroup("shop", EXAMPLE.with_suffix(""), conn_id=wh.conn_id, schema_prefix=f"{wh.schema}_")

    def read(query):
        return wh.sql("SELECT " + query.format(f"{wh.schema}_"))

    for number in (1, 2, 3, 4, 2, 5):
        run = LocalRun(f"day_{number}", pendulum.datetime(2025, 1, number))
        results = {task.task_id: run.execute(task) for task in dag.topological_sort()}
        for query, expected in expected_marts(read).items():
            assert sorted(read(query)) == sorted((*group, total) for group, total in expected.items()), (number, query)

    sale = results["shop.dw.sale"]
    assert (sale["rejected_rows"], sale["target_rows"]) == (1, 5 * 39)
    assert sale["source_rows"] < 5 * 39
    assert results["shop.dw.customer"]["source_rows"] < results["shop.raw.customer_change"]["target_rows"] / 2
    [(late,)] = read("ordered_at FROM {}dw.sale WHERE order_line_id = 440")
    assert pendulum.datetime(2025, 1, 5) - late > timedelta(days=1)
    assert read("COUNT(channel), COUNT(*) - COUNT(customer_key) FROM {}dw.sale") == [(2 * 39, 1)]
