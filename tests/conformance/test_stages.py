"""When an old create or overwrite may write, and when a load may read the table that it built."""

import re

import pytest
from airflow.sdk import DAG, task

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.testing import LocalRun
from tests.support.tables import Table, day, run_of

DATED = [(1, "{{ ds }}")]
FIRST, SECOND, THIRD = ((1, f"2027-01-0{number}") for number in (1, 2, 3))
BUILDERS = ("create", "overwrite")


@pytest.fixture
def stage(wh):
    return Table(wh, "stage")


@pytest.fixture
def dag():
    return DAG("dag")


def builder(table, action, rows, dag, task_id="build", **arguments):
    if action == "overwrite":
        table.set_up("overwrite")
    return table.task(action, rows, dag, task_id, **arguments)


def reader(t, source, upstream, action="append", **arguments):
    t.set_up(action)
    return upstream >> t.task(action, f"SELECT id, val FROM {source}", upstream.dag, "read", **arguments)


def run_days(numbers, *tasks):
    """Run the tasks for each day in turn, and return the last result."""
    return [run.execute(step) for run in map(run_of, numbers) for step in tasks][-1]


def report_after(upstream):
    """Put a task downstream that could read any table."""
    with upstream.dag:
        upstream >> task(lambda: None, task_id="report")()


@pytest.mark.parametrize("action", BUILDERS)
def test_a_backfill_cannot_read_another_days_stage(t, stage, dag, action):
    build = builder(stage, action, DATED, dag)
    read = reader(t, stage.name, build)
    run_days((1, 2, 3), build)
    for number in (1, 2):
        with t.refuses("run_key", DefinitionError):
            run_of(number).execute(read)
    run_of(3).execute(read)
    assert t.rows() == [THIRD]


@pytest.mark.parametrize("action", BUILDERS)
def test_an_old_load_is_cleared_together_with_its_stage(t, stage, dag, action):
    build = builder(stage, action, DATED, dag)
    read = reader(t, stage.name, build)
    run_days((1, 2), build, read)
    with t.refuses("run_key", DefinitionError):
        run_of(1).execute(read)
    run_days([1], build, read)
    assert (stage.rows(), t.rows()) == ([FIRST], [FIRST, SECOND])


@pytest.mark.parametrize("action", ["scd1", "scd2", "overwrite"])
def test_the_newest_run_cannot_read_a_stage_that_an_old_run_rebuilt(t, stage, dag, action):
    build = builder(stage, "create", DATED, dag)
    read = reader(t, stage.name, build, action)
    run_days((2, 1), build)
    with t.refuses("run_key", DefinitionError):
        run_of(2).execute(read)


def test_a_stage_rebuilt_from_the_same_recipe_may_be_read(t, stage, dag):
    build = builder(stage, "create", [(1, "a")], dag)
    read = reader(t, stage.name, build)
    run_days((1, 2), build)
    run_days((1, 2), read)
    assert t.rows() == [(1, "a"), (1, "a")]


def test_parameters_are_part_of_the_recipe(t, wh, stage, dag):
    build = builder(stage, "overwrite", f"SELECT 1 AS id, {wh.placeholder} AS val", dag, parameters=["{{ ds }}"])
    read = reader(t, stage.name, build)
    run_days((1, 2), build)
    with t.refuses("run_key", DefinitionError):
        run_of(1).execute(read)


def test_a_stage_inherits_the_recipe_of_the_stage_that_it_reads(t, wh, stage, dag):
    cleaned, build = Table(wh, "cleaned"), builder(stage, "create", DATED, dag)
    clean = build >> builder(cleaned, "create", f"SELECT id, val FROM {stage.name}", dag, "clean")
    read = reader(t, cleaned.name, clean)
    run_days((1, 2), build, clean)
    with t.refuses("run_key", DefinitionError):
        run_of(1).execute(read)
    run_days([1], build, clean, read)
    assert t.rows() == [FIRST]


def test_a_table_built_from_a_dated_stage_is_not_rolled_back(t, stage, dag):
    build = builder(stage, "create", DATED, dag)
    read = reader(t, stage.name, build, "overwrite")
    result = run_days((1, 2, 1), build, read)
    assert (stage.rows(), t.rows(), result.get("superseded")) == ([FIRST], [SECOND], True)


@pytest.mark.needs("server")
def test_a_stage_rebuilt_during_the_read_is_noticed(t, stage, dag, cut_in):
    build = builder(stage, "overwrite", DATED, dag, lock_timeout=10)
    read = reader(t, stage.name, build, checks={"stages the SELECT": "id > 0"})
    run_of(1).execute(build)
    cut_in("Run the SELECT", lambda: run_of(2).execute(build))
    with t.refuses("run_key", DefinitionError):
        run_of(1).execute(read)


def test_a_stage_is_known_through_a_view(t, wh, stage, dag):
    build = builder(stage, "overwrite", DATED, dag)
    wh.sql(f"CREATE VIEW {wh.schema}.staged AS SELECT id, val FROM {stage.name}")
    read = reader(t, f"{wh.schema}.staged", build)
    run_days((1, 2), build, read)
    with t.refuses("run_key", DefinitionError):
        run_of(1).execute(read)
    run_days([1], build, read)
    assert t.rows() == [FIRST, SECOND]


def test_a_stage_is_known_between_decorated_tasks(t, wh, stage):
    with DAG("dag", default_args={"conn_id": wh.conn_id}):

        @task.create_table(table=stage.name)
        def build(ds=None):
            return wh.select([(1, ds)])

        @task.append_table(table=t.name)
        def read():
            return f"SELECT id, val FROM {stage.name}"

        built, appended = build(), read()
        built >> appended
    t.set_up("append")
    run_days((1, 2), built, appended)
    with t.refuses("run_key", DefinitionError):
        run_of(1).execute(appended)
    run_days([1], built, appended)
    assert t.rows() == [FIRST, SECOND]


def test_an_incremental_batch_survives_a_clear_of_a_stage_that_reads_it_through_a_view(t, wh, stage, dag):
    t.set_up("append")
    wh.sql(f"CREATE VIEW {wh.schema}.loaded AS SELECT id FROM {t.name}")
    new_rows = f"SELECT * FROM ({wh.select([(1, 'a')])}) AS s WHERE id NOT IN (SELECT id FROM {wh.schema}.loaded)"
    build, read = stage.task("create", new_rows, dag), t.task("append", f"SELECT id, val FROM {stage.name}", dag)
    build >> read
    assert run_days([1, 1], build, read)["unchanged_rows"] == 1
    assert t.rows() == [(1, "a")]


def test_a_stage_that_one_run_dropped_is_still_told_from_an_older_runs(t, wh, stage, dag):
    build, drop = stage.task("create", [(1, "{{ ds }}")], dag), stage.task("drop", dag=dag)
    read = t.task("create", f"SELECT id, val FROM {stage.name}", dag, task_id="read")
    build >> read >> drop
    run_days([2], build, read, drop)
    run_days([1], build)
    with t.refuses("run_key", DefinitionError):
        run_days([2], read)


def test_run_key_gives_each_run_its_own_stage(t, wh, dag):
    stage = Table(wh, "stage_{{ run_key }}")
    build = builder(stage, "create", DATED, dag)
    read = reader(t, stage.name, build)
    drop = read >> stage.task("drop", dag=dag)
    runs = [run_of(number) for number in (2, 3, 1)]
    for step in (build, read, drop):
        for run in runs:
            run.execute(step)
    assert t.rows() == [FIRST, SECOND, THIRD]
    assert [name for name in wh.tables() if name.startswith("stage")] == []


@pytest.mark.only("duckdb")
def test_run_key_is_short_safe_and_the_same_on_every_try(wh):
    def key(run_id, **dates):
        result = Table(wh, "stage_{{ run_key }}").load("create", [], LocalRun(run_id, day(1), **dates))
        return result["table"].partition(".stage_")[2]

    run_ids = ["scheduled__2027-01-01T00:00:00+00:00", "scheduled__2027-01-01T00:00:00-00:00", "a", "A", "é '" * 80]
    keys = [*map(key, run_ids), key("asset_triggered", logical_date=None)]
    assert [found for found in keys if not re.fullmatch("[a-z0-9_]{1,30}", found)] == []
    assert len(set(keys)) == len(keys)
    assert key(run_ids[0]) == keys[0]


@pytest.mark.parametrize("action", BUILDERS)
def test_an_old_run_with_the_newest_recipe_reads_live_data(t, wh, dag, action):
    source = Table(wh, "source")
    source.load("create", [(1, "then")], dag="elsewhere")
    build = builder(t, action, f"SELECT id, val FROM {source.name}", dag)
    report_after(build)
    run_days((1, 2), build)
    source.load("create", [(1, "now")], dag="elsewhere")
    assert "superseded" not in run_of(1).execute(build)
    assert t.rows() == [(1, "now")]


def test_an_old_run_that_wrote_does_not_become_the_newest(t):
    t.start("overwrite", [(1, "same")], run_of(3))
    t.load("overwrite", [(1, "same")], run_of(1))
    t.load("overwrite", [(1, "different")], run_of(2))
    assert t.rows() == [(1, "same")]


@pytest.mark.parametrize("action", BUILDERS)
@pytest.mark.parametrize(
    ("downstream", "allow_stale", "outcome"),
    [
        ("nothing", None, "left"),
        ("nothing", True, "written"),
        ("nothing", False, "left"),
        ("a reader", None, "written"),
        ("a reader", False, "left"),
        ("a load of other data", None, "left"),
        ("a report", None, "refused"),
        ("a report", True, "written"),
        ("a report", False, "left"),
    ],
)
def test_an_old_run_with_another_recipe(t, stage, dag, action, downstream, allow_stale, outcome):
    build = builder(stage, action, DATED, dag, **({} if allow_stale is None else {"allow_stale": allow_stale}))
    if downstream == "a reader":
        reader(t, stage.name, build)
    elif downstream == "a load of other data":
        build >> t.task("append", [(9, "other")], dag)
    elif downstream == "a report":
        report_after(build)
    run_days((1, 2), build)
    if outcome == "refused":
        with stage.refuses("allow_stale", DefinitionError):
            run_of(1).execute(build)
    else:
        superseded = run_of(1).execute(build).get("superseded")
        assert (stage.rows(), superseded) == {"written": ([FIRST], None), "left": ([SECOND], True)}[outcome]


@pytest.mark.parametrize("action", BUILDERS)
def test_with_allow_stale_false_an_old_run_never_writes(t, dag, action):
    build = builder(t, action, [(1, "a")], dag, allow_stale=False)
    run_of(2).execute(build)
    with t.unchanged():
        assert run_of(1).execute(build)["superseded"] is True


def test_a_table_that_the_dag_drops_is_a_stage(stage, dag):
    build = builder(stage, "create", DATED, dag)
    report_after(build)
    dag.get_task("report") >> stage.task("drop", dag=dag)
    run_days((2, 1), build)
    assert stage.rows() == [FIRST]


@pytest.mark.parametrize("action", BUILDERS)
def test_an_old_run_rebuilds_a_mart_over_daily_partitions(t, wh, dag, action):
    daily = Table(wh, "daily")
    partition = builder(daily, "overwrite", DATED, dag, shared={"where": "val = '{{ ds }}'"})
    mart = partition >> builder(t, action, f"SELECT id, val FROM {daily.name}", dag, "mart")
    run_days((1, 3, 2), partition, mart)
    assert t.rows() == [FIRST, SECOND, THIRD]
    assert run_of(1).execute(mart)["inserted_rows"] == 3
