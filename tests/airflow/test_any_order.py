"""Catchups, backfills and manual runs on a real scheduler, with Airflow's default limits on active runs."""

import itertools
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.airflow.cluster import Run
from tests.support.servers import wait_until

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("cluster")]

EXAMPLES = ("daily_customers", "daily_sales")
# How long after its logical date a daily run is due, under each timetable
DELAYS = {"trigger": timedelta(0), "interval": timedelta(days=1)}
EACH_TIMETABLE = pytest.mark.parametrize("timetable", DELAYS)
# The table that each task of the examples loads
TABLES = {
    "daily_customers": {
        "last_seen": "customer",
        "history": "customer_tier",
        "every_day": "tier_by_day",
        "latest_day": "tier",
    },
    "daily_sales": {"overwrite": "daily_sales"},
}


def january(first, last):
    return [datetime(2025, 1, day, tzinfo=UTC) for day in range(first, last + 1)]


def snapshot(date):
    """Return each customer's tier on a date, as the SELECT of daily_customers gives it."""
    return {n: "basic" if date.day % n else "gold" for n in range(1, 10) if (date.day + n) % 9 < 6}


def versions(dates):
    """Yield a version for each stretch of days on which a customer was there and kept one tier."""
    for customer in range(1, 10):
        stretches = itertools.groupby(dates, lambda date: snapshot(date).get(customer))  # noqa: B023
        starts = [(tier, next(days)) for tier, days in stretches]
        for (tier, start), (next_tier, end) in zip(starts, [*starts[1:], (None, None)], strict=True):
            if tier:
                yield customer, tier, start, end, "N" if end else "Y", "Y" if end and not next_tier else "N"


def tier_counts(dates):
    return [(date.date(), *count) for date in dates for count in Counter(snapshot(date).values()).items()]


def assert_the_tables_are_those_of_date_order(cluster, schema, dates):
    expected = {
        "customer_id, tier FROM {}.customer": dict(pair for date in dates for pair in snapshot(date).items()).items(),
        "customer_id, tier, valid_from, valid_to, active_flag, delete_flag FROM {}.customer_tier": versions(dates),
        "counted_on, tier, customers FROM {}.tier_by_day": tier_counts(dates),
        "counted_on, tier, customers FROM {}.tier": tier_counts(dates[-1:]),
        "sold_on, product, amount FROM {}.daily_sales": [
            (date.date(), *sale) for date in dates for sale in (("books", 40), ("games", 25))
        ],
        "tablename FROM pg_tables WHERE schemaname = '{}_staging' AND tablename LIKE 'customer%'": [],
    }
    for query, rows in expected.items():
        assert Counter(cluster.sql(f"SELECT {query.format(schema)}")) == Counter(rows), query


def assert_green_at_the_first_try(run):
    others = [task["task_id"] for task in run.tasks() if (task["state"], task["try_number"]) != ("success", 1)]
    assert others == [], "".join(run.logs(task_id)[-3000:] for task_id in others)


def ledger(cluster, schema, dag_id):
    """List a DAG's loads in the order in which they landed."""
    loads = f"{schema}.etl_craft_loads WHERE dag_id = '{dag_id}' AND action NOT IN ('SETUP_TABLE', 'DROP_TABLE')"
    return cluster.sql(f"SELECT run_id, task_id, table_name, data_time FROM {loads} ORDER BY loaded_at")


def assert_the_examples_are_right(cluster, test, timetable, dates):
    """Wait for each example's run for each date, then check the tasks, the ledger and the tables."""
    schema = f"{test}_{timetable}"
    for example in EXAMPLES:
        dag_id = f"{schema}_{example}"
        runs = {run: run.date("logical_date") for run in cluster.ended_runs(dag_id, len(dates))}
        assert sorted(runs.values()) == dates
        for run in runs:
            assert_green_at_the_first_try(run)
        due = {run.run_id: date + DELAYS[timetable] for run, date in runs.items()}
        loads = [
            (run.run_id, task_id, table, date if task_id == "history" else due[run.run_id])  # it has an effective_at
            for run, date in runs.items()
            for task_id, table in TABLES[example].items()
        ]
        assert sorted(ledger(cluster, schema, dag_id)) == sorted(loads)
        if example == "daily_customers":
            stages = [(run_id, time) for run_id, _, _, time in ledger(cluster, f"{schema}_staging", dag_id)]
            assert sorted(stages) == sorted(due.items())
    assert_the_tables_are_those_of_date_order(cluster, schema, dates)


@EACH_TIMETABLE
@pytest.mark.one_of("many days")
def test_a_catchup_of_sixteen_days(cluster, timetable):
    for example in EXAMPLES:
        cluster.unpause(f"catchup_{timetable}_{example}")
    assert_the_examples_are_right(cluster, "catchup", timetable, january(1, 16))


@EACH_TIMETABLE
@pytest.mark.one_of("many days")
def test_a_backfill_that_runs_backwards(cluster, timetable):
    # A backfill has ten active runs, so the oldest day cannot start until a later one has ended.
    schema = f"backwards_{timetable}"
    for example in EXAMPLES:
        cluster.backfill(f"{schema}_{example}", 1, 11, run_backwards=True)
    assert_the_examples_are_right(cluster, "backwards", timetable, january(1, 11))
    for example in EXAMPLES:
        loads = ledger(cluster, schema, f"{schema}_{example}")
        for table in TABLES[example].values():
            landed = [time for _, _, name, time in loads if name == table]
            assert landed != sorted(landed), table


def trigger_now(cluster, dag_id, logical_date):
    """Trigger a run as the form does, which leaves run_after to Airflow."""
    cluster.unpause(dag_id)
    run = cluster.api("POST", f"dags/{dag_id}/dagRuns", logical_date=logical_date.isoformat())
    return Run(cluster, dag_id, run["dag_run_id"])


@EACH_TIMETABLE
@pytest.mark.one_of("a manual run")
def test_a_manual_run_for_an_old_date_does_not_outrank_a_backfill_of_the_days_after_it(cluster, timetable):
    dates = january(1, 4)
    for run in [trigger_now(cluster, f"by_hand_{timetable}_{example}", dates[0]) for example in EXAMPLES]:
        assert run.wait().date("run_after") > dates[-1] + DELAYS[timetable]
        cluster.backfill(run.dag_id, 2, 4)
    assert_the_examples_are_right(cluster, "by_hand", timetable, dates)


@EACH_TIMETABLE
@pytest.mark.one_of("a manual run")
def test_a_manual_run_for_now_does_not_outrank_the_next_scheduled_one(cluster, timetable):
    dag_id = f"minutely_{timetable}"
    try:
        manual = trigger_now(cluster, dag_id, datetime.now(UTC)).wait()
        triggered = manual.date("run_after")

        def later_runs():
            return [run for run in cluster.runs(dag_id) if run.date("run_after") > triggered]

        scheduled = wait_until(later_runs, "the next scheduled run", pause=2)[0].wait()
    finally:
        cluster.api("PATCH", f"dags/{dag_id}", is_paused=True)
    # On a busy machine, yet another minute's run may have landed.
    [(val,)] = cluster.sql(f"SELECT val FROM live.{dag_id}")
    assert val in [run.run_id for run in later_runs()]
    loads = ledger(cluster, "live", dag_id)
    manual_time = min(triggered, manual.date("logical_date") + timedelta(minutes=timetable == "interval"))
    for run, data_time in ((manual, manual_time), (scheduled, scheduled.date("run_after"))):
        assert_green_at_the_first_try(run)
        assert [time for run_id, _, _, time in loads if run_id == run.run_id] == [data_time]


def test_runs_that_share_a_stage_load_their_own_rows_or_are_refused(cluster):
    cluster.backfill("one_stage", 1, 4)
    days = {run: run.date("logical_date").date() for run in cluster.ended_runs("one_stage", 4)}
    landed = [run for run in days if run.task("append")["state"] == "success"]
    for run in days.keys() - landed:
        assert "run_key" in run.logs("append"), run.logs()[-6000:]
    batches, expected = "SELECT pipeline_run_id, day FROM live.one_stage", [(run.run_id, days[run]) for run in landed]
    assert sorted(cluster.sql(batches)) == sorted(expected)

    # However the backfill went, the stage now holds one day. That day's append lands, and another's is refused.
    [(staged,)] = cluster.sql("SELECT day FROM live.the_stage")
    other = next(run for run, day in days.items() if day != staged)
    assert [days[run] for run in landed].count(staged) == 1
    refusals = other.logs("append").count("run_key")
    assert other.clear("append").wait("failed").logs("append").count("run_key") > refusals
    assert sorted(cluster.sql(batches)) == sorted(expected)
