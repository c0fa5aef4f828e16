"""The daily examples, copied for each test and timetable. Each pair of copies loads a schema of its own."""

import itertools
from pathlib import Path

import pendulum
from airflow.sdk import DAG, CronDataIntervalTimetable, CronTriggerTimetable, get_parsing_context

EXAMPLES = Path(__file__).parents[3] / "dags_examples"
TIMETABLES = {"trigger": CronTriggerTimetable, "interval": CronDataIntervalTimetable}


def copy_example(example, schema, **settings):
    dag_id = f"{schema}_{example}"
    if get_parsing_context().dag_id not in (None, dag_id):  # a worker needs only its own
        return

    def copied_dag(_, **arguments):
        return DAG(dag_id, **arguments | settings)

    source = (EXAMPLES / f"{example}.py").read_text().replace("with DAG(", "with copied_dag(")
    exec(source.replace('"dw.', f'"{schema}.').replace('"staging.', f'"{schema}_staging.'), {"copied_dag": copied_dag})


for example, test, timetable in itertools.product(
    ("daily_customers", "daily_sales"), ("catchup", "backwards", "by_hand"), TIMETABLES
):
    copy_example(
        example,
        f"{test}_{timetable}",
        schedule=TIMETABLES[timetable]("0 0 * * *", timezone="UTC"),
        catchup=test == "catchup",
        end_date=pendulum.datetime(2025, 1, 16),
    )
