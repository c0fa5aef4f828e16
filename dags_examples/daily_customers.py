"""Each run stages its day's snapshot and loads four tables from it. Days can run in any order, in parallel."""

import pendulum
from airflow.sdk import DAG

from airflow_etl_craft.operators import (
    AppendTableOperator,
    CreateTableOperator,
    DropTableOperator,
    OverwriteTableOperator,
    Scd1MergeOperator,
    Scd2MergeOperator,
    SetupTableOperator,
)

# Stands in for one day's snapshot. Customers go gold and back, and each is away for three days in nine.
SNAPSHOT = """
SELECT customer_id, CASE WHEN today % customer_id = 0 THEN 'gold' ELSE 'basic' END AS tier
FROM generate_series(1, 9) AS customer (customer_id), (SELECT EXTRACT(DAY FROM DATE '{{ ds }}') AS today) AS calendar
WHERE (today + customer_id) % 9 < 6
"""
STAGE = "staging.customer_{{ run_key }}"  # each run has its own, so runs may overlap
CUSTOMERS = f"SELECT customer_id, tier FROM {STAGE}"
PER_TIER = "SELECT DATE '{{ ds }}' AS counted_on, tier, count(*) AS customers FROM " + STAGE + " GROUP BY tier"

with DAG(
    "daily_customers",
    doc_md=__doc__,
    schedule="@daily",
    start_date=pendulum.datetime(2025, 1, 1),
    default_args={"conn_id": "warehouse"},
) as dag:
    stage = CreateTableOperator(task_id="stage", table=STAGE, sql=SNAPSHOT)
    last_seen = Scd1MergeOperator(task_id="last_seen", table="dw.customer", sql=CUSTOMERS, merge_key="customer_id")
    history = Scd2MergeOperator(
        task_id="history",
        table="dw.customer_tier",
        sql=CUSTOMERS,
        merge_key="customer_id",
        effective_at="{{ ds }}",
        delete_missing=True,
    )
    every_day = AppendTableOperator(task_id="every_day", table="dw.tier_by_day", sql=PER_TIER)
    latest_day = OverwriteTableOperator(task_id="latest_day", table="dw.tier", sql=PER_TIER)
    unstage = DropTableOperator(task_id="unstage", table=STAGE).as_teardown(setups=stage)

    for load in (last_seen, history, every_day, latest_day):
        setup = SetupTableOperator(task_id=f"setup_{load.task_id}", table=load.table, sql=load.sql)
        stage >> setup >> load >> unstage
