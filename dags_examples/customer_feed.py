"""A change feed becomes history, in TaskFlow style. A second DAG runs whenever that history changes."""

from airflow.sdk import DAG, task

from airflow_etl_craft.assets import table_loaded

# Stands in for a feed table. Batch 2 arrives late, and its row belongs between those of batch 1.
FEED = """
SELECT 1 AS batch, 7 AS customer_id, 'Lisbon' AS city, TIMESTAMP '2025-01-01 09:00:00' AS changed_at, 'I' AS op
UNION ALL SELECT 1, 7, 'Cairo', TIMESTAMP '2025-03-01 09:00:00', 'U'
UNION ALL SELECT 2, 7, 'Porto', TIMESTAMP '2025-02-01 09:00:00', 'U'
UNION ALL SELECT 3, 7, NULL, TIMESTAMP '2025-04-01 09:00:00', 'D'
"""


def changes(params=None):
    return f"SELECT customer_id, city, changed_at, op FROM ({FEED}) AS feed WHERE batch = {int(params['batch'])}"


def customers_per_city():
    return "SELECT city, count(*) AS customers FROM dw.customer_history WHERE active_flag = 'Y' GROUP BY city"


with DAG(
    "customer_feed",
    doc_md=__doc__,
    params={"batch": 1},
    default_args={"conn_id": "warehouse", "table": "dw.customer_history"},
) as dag:
    setup = task.setup_table(task_id="setup")(changes)
    merge = task.scd2_merge(
        task_id="merge",
        merge_key="customer_id",
        sequence_column="changed_at",
        delete_when="op = 'D'",
        announce="changes",
    )(changes)
    setup() >> merge()

with DAG(
    "customer_report",
    schedule=table_loaded("warehouse", "dw.customer_history"),
    default_args={"conn_id": "warehouse", "table": "dw.customers_per_city"},
) as report:
    task.create_table(customers_per_city)()
