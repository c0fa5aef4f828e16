from airflow.providers.duckdb.hooks.duckdb import DuckDBHook


class PondHook(DuckDBHook):
    conn_type = "pond"
    hook_name = "Pond"
