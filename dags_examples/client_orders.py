"""Several clients feed one table. Each owns its rows, and can be retried or refreshed alone."""

from airflow.sdk import DAG, Param

from airflow_etl_craft.operators import Scd1MergeOperator, SetupTableOperator

CLIENTS = ["north", "south", "west"]


def orders_of(client: str) -> str:
    """Stands in for a query on the client's own source. Order numbers repeat between clients."""
    return f"SELECT 1 AS order_id, '{client}' AS client, 120 AS amount UNION ALL SELECT 2, '{client}', 80"


with DAG(
    "client_orders",
    doc_md=__doc__,
    default_args={"conn_id": "warehouse", "table": "dw.client_order"},
    params={
        "refresh": Param([], type=["array", "null"], examples=CLIENTS, description="Clients to reload from nothing"),
        "dry_run": Param(False, type="boolean", description="Count the changes, but make none"),
    },
) as dag:
    setup = SetupTableOperator(task_id="setup", sql=orders_of(CLIENTS[0]))
    merge = Scd1MergeOperator.partial(
        task_id="merge",
        merge_key="order_id",
        checks={"positive amount": "amount > 0"},
        dry_run="{{ params.dry_run }}",
    ).expand_kwargs(
        [
            {
                "sql": orders_of(client),
                "shared": {"writer_id": client},
                "full_refresh": f"{{{{ '{client}' in (params.refresh or []) }}}}",
            }
            for client in CLIENTS
        ]
    )
    setup >> merge
