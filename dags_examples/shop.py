"""A star schema as a folder of SQL, on DuckDB or PostgreSQL. The files in shop/raw make up its data."""

import pendulum
from airflow.sdk import DAG

from airflow_etl_craft.groups import LoadGroup

with DAG("shop", schedule="@daily", start_date=pendulum.datetime(2025, 1, 1), max_active_runs=1) as dag:
    LoadGroup("shop", "shop", conn_id="warehouse", schema_prefix="shop_")
