"""Incremental SELECTs, which skip the rows that the table already holds."""

import pytest
from airflow.sdk import DAG, TaskGroup, chain

from airflow_etl_craft.errors import DefinitionError
from tests.support.tables import Table, counts, run_of

ROWS = [(1, "a"), (2, "b"), (3, "c")]
FILTERS = {
    "maximum": "id > (SELECT COALESCE(MAX(id), 0) FROM {table})",
    "anti-join": "NOT EXISTS (SELECT 1 FROM {table} AS loaded WHERE loaded.id = source.id)",
    "view": "id > (SELECT COALESCE(MAX(id), 0) FROM {schema}.outer_view)",
}


def incremental(t, rows, condition=FILTERS["maximum"]):
    return f"SELECT * FROM ({t.wh.select(rows)}) AS source WHERE {condition.format(table=t.name, schema=t.wh.schema)}"


def add_views(t):
    schema = t.wh.schema
    t.wh.sql(
        f"CREATE VIEW {schema}.inner_view AS SELECT id FROM {t.name}",
        f"CREATE VIEW {schema}.outer_view AS SELECT id FROM {schema}.inner_view",
    )


def reruns_keep_their_batches(t, condition, **arguments):
    def load(size, run):
        return counts(t.load("append", incremental(t, ROWS[:size], condition), run_of(run), **arguments))

    assert load(2, run=1) == {"inserted": 2}
    with t.unchanged():
        assert load(2, run=1) == {"unchanged": 2}
    assert load(3, run=2) == {"inserted": 1}
    with t.unchanged():
        assert load(3, run=1) == {"unchanged": 2}
    assert t.rows() == ROWS


@pytest.mark.parametrize("how", ["maximum", "anti-join", "view"])
def test_rerunning_an_incremental_append_keeps_its_batch(t, how, log):
    t.set_up("append")
    add_views(t)
    reruns_keep_their_batches(t, FILTERS[how])
    assert "They stay, and nothing is added" in log()


@pytest.mark.only("duckdb", "postgres", "mysql", "mariadb")
def test_the_target_is_found_behind_a_function(t, wh):
    t.set_up("append")
    last = f"SELECT COALESCE(MAX(id), 0) FROM {t.name}"
    definition = {
        "duckdb": f"MACRO {wh.schema}.last_id() AS ({last})",
        "postgres": f"FUNCTION {wh.schema}.last_id(OUT n int) LANGUAGE plpgsql "
        f"AS $$ BEGIN EXECUTE '{last}' INTO n; END $$",
    }.get(wh.name, f"FUNCTION {wh.schema}.last_id() RETURNS int READS SQL DATA RETURN ({last})")
    wh.sql(f"CREATE {definition}")
    reruns_keep_their_batches(t, "id > {schema}.last_id()")


@pytest.mark.parametrize("from_a_file", [False, True])
def test_the_target_is_found_behind_a_stage_that_the_dag_builds(t, wh, from_a_file, tmp_path):
    t.set_up("append")
    (tmp_path / "new.sql").write_text(select := incremental(t, ROWS))
    dag, stage = DAG("dag", template_searchpath=str(tmp_path)), Table(wh, "stage")
    create = stage.task("create", "new.sql" if from_a_file else select, dag)
    append = t.task("append", f"SELECT id, val FROM {stage.name}", dag)
    create >> append
    for _ in ("run", "clear"):
        run_of(1).execute(create)
        run_of(1).execute(append)
    assert (stage.rows(), t.rows()) == ([], ROWS)


def test_the_target_is_found_behind_two_stages_in_task_groups_that_interleave(t, wh):
    t.set_up("append")
    dag, first, second = DAG("dag"), Table(wh, "first"), Table(wh, "second")
    outer, inner = TaskGroup("outer", dag=dag), TaskGroup("inner", dag=dag)
    tasks = [
        first.task("create", incremental(t, ROWS), dag, task_group=outer),
        second.task("create", f"SELECT id, val FROM {first.name}", dag, task_group=inner),
        t.task("append", f"SELECT id, val FROM {second.name}", dag, task_group=outer),
    ]
    chain(*tasks)
    for task in tasks * 2:
        run_of(1).execute(task)
    assert (second.rows(), t.rows()) == ([], ROWS)


def test_a_target_with_an_awkward_name_is_found(wh):
    t = Table(wh, wh.quote("Order s.x"))
    t.set_up("append")
    reruns_keep_their_batches(t, FILTERS["maximum"])


def test_a_table_of_the_same_name_is_not_taken_for_the_target(t, wh):
    source = Table(wh)
    source.name = f"{wh.schema}_source.t"
    t.set_up("append")
    for rows in (ROWS, [(1, "fixed")]):
        source.load("create", rows)
        t.load("append", f"SELECT id, val FROM {source.name} AS t", run_of(1))
        assert t.rows() == rows


@pytest.mark.parametrize("action", ["append", "scd1", "scd2"])
@pytest.mark.parametrize("how", ["maximum", "view"])
def test_a_full_refresh_from_an_incremental_select_is_refused(t, action, how):
    t.set_up(action)
    add_views(t)
    select = incremental(t, ROWS, FILTERS[how])
    t.load(action, select, full_refresh=True)  # with nothing to lose
    with t.refuses("reads the rows that full_refresh would remove", DefinitionError):
        t.load(action, select, full_refresh=True)
    assert t.rows() == ROWS


@pytest.mark.only("mysql", "mariadb")
def test_a_rerun_through_a_view_that_cannot_be_seen_is_refused(t, wh, limited_user):
    t.set_up("append")
    add_views(t)
    select = incremental(t, ROWS, FILTERS["view"])
    t.load("append", select, run_of(1), conn_id=limited_user)
    with t.refuses("may not see the definition of .*outer_view.*SHOW VIEW", DefinitionError):
        t.load("append", select, run_of(1), conn_id=limited_user)
    wh.sql(f"GRANT SHOW VIEW ON {wh.schema}.* TO {wh.schema}")
    assert counts(t.load("append", select, run_of(1), conn_id=limited_user)) == {"unchanged": 3}


@pytest.mark.only("mysql", "mariadb")
def test_a_view_that_is_not_even_listed_is_not_taken_for_a_table(t, wh, limited_user):
    t.set_up("append")
    unlisted = f"{wh.schema}_unseen.inner_view"
    wh.sql(
        f"CREATE DATABASE {wh.schema}_unseen",
        f"CREATE VIEW {unlisted} AS SELECT id FROM {t.name}",
        f"CREATE VIEW {wh.schema}.outer_view AS SELECT id FROM {unlisted}",
        f"GRANT SHOW VIEW ON {wh.schema}.* TO {wh.schema}",
    )
    select = incremental(t, ROWS, FILTERS["view"])
    t.load("append", select, run_of(1), conn_id=limited_user)
    with t.refuses(f"may not see the definition of {unlisted}", DefinitionError):
        t.load("append", select, run_of(1), conn_id=limited_user)


@pytest.mark.only("trino")
def test_a_select_that_reads_the_target_runs_again_after_a_conflict(t, wh, cut_in):
    t.start("scd1", [(1, "a")])
    add_views(t)
    cut_in("Write the changes", lambda: t.load("scd1", [(2, "rival")], dag="other"))
    t.load("scd1", f"SELECT MAX(id) + 1 AS id, 'next' AS val FROM {wh.schema}.outer_view")
    assert t.rows() == [(1, "a"), (2, "rival"), (3, "next")]
