"""Each run overwrites its own day, so days can be backfilled in any order, in parallel."""

import pendulum
from airflow.sdk import DAG

from airflow_etl_craft.operators import OverwriteTableOperator, SetupTableOperator

# Stands in for a query that sums one day of a sales table.
SALES = """
SELECT DATE '{{ ds }}' AS sold_on, 'books' AS product, 40 AS amount
UNION ALL SELECT DATE '{{ ds }}', 'games', 25
"""

with DAG(
    "daily_sales",
    doc_md=__doc__,
    schedule="@daily",
    start_date=pendulum.datetime(2025, 1, 1),
    default_args={"conn_id": "warehouse", "table": "dw.daily_sales", "sql": SALES},
) as dag:
    setup = SetupTableOperator(task_id="setup")
    overwrite = OverwriteTableOperator(task_id="overwrite", shared={"where": "sold_on = DATE '{{ ds }}'"})
    setup >> overwrite
