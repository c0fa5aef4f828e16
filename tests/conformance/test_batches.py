"""An append's batch is replaced, not doubled, when its run, its map index or its task's name has changed."""

import pytest
from airflow.sdk import DAG

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.operators import AppendTableOperator
from airflow_etl_craft.testing import LocalRun
from tests.support.tables import Table, day, run_of


def mapped(t, keys, own=lambda key: {}, **common):
    """Define an append with an instance for each key. `own` gives the arguments that an instance has to itself."""
    common = common or {"table": t.name}
    with DAG("dag", default_args={"conn_id": t.wh.conn_id}):
        instances = [{"sql": t.wh.select([(key, "{{ run_id }}")]), **own(key)} for key in keys]
        return AppendTableOperator.partial(task_id="append", **common).expand_kwargs(instances)


@pytest.mark.parametrize("keys", [[2, 3], [3], [3, 2, 1], [1, 2, 3, 4]], ids=str)
def test_a_mapped_append_that_is_cleared_holds_its_new_list(t, keys):
    t.set_up("append")
    for number in (1, 2):
        run_of(number).execute(mapped(t, [1, 2, 3]))
    run_of(1).execute(mapped(t, keys))
    assert t.rows("id", "val = 'day_1'") == [(key,) for key in sorted(keys)]
    assert t.rows("id", "val = 'day_2'") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("index", [0, 2])
def test_clearing_one_instance_keeps_the_others_batches(t, index):
    t.set_up("append")
    run_of(1).execute(mapped(t, [1, 2, 3]))
    run_of(1).execute(mapped(t, [1, 2, 3]), index)
    assert t.rows("id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("keys", [[2, 3], [3, 2, 1]], ids=str)
def test_a_writer_that_moves_to_another_index_replaces_its_batch(t, keys):
    def own(key):
        return {"shared": {"writer_id": f"client {key}"}}

    t.set_up("append", shared=True)
    run_of(1).execute(mapped(t, [1, 2, 3], own))
    run_of(1).execute(mapped(t, keys, own))
    assert t.rows("id, _etl_craft_writer", f"id >= {min(keys)}") == [(key, f"client {key}") for key in sorted(keys)]


@pytest.mark.parametrize("keys", [[2, 3], [3, 2, 1]], ids=str)
def test_a_table_that_moves_to_another_index_has_its_batch_replaced(t, wh, keys):
    tables = {key: Table(wh, f"t{key}") for key in (1, 2, 3)}
    for table in tables.values():
        table.set_up("append")
    for listed in (tables, keys):
        run_of(1).execute(mapped(t, listed, lambda key: {"table": tables[key].name}, retries=0))
    assert [tables[key].rows("id") for key in keys] == [[(key,)] for key in keys]


def test_a_new_run_for_the_same_logical_date_replaces_the_batch(t):
    t.start("append", [(2, "another day")], run_of(2))
    for number in (10, 11):
        result = t.load("append", [(1, f"test {number}")], LocalRun(f"test_{number}", day(number), logical_date=day(1)))
    assert t.rows() == [(1, "test 11"), (2, "another day")]
    assert (result["inserted_rows"], result["deleted_rows"]) == (1, 1)


def test_a_new_run_for_the_same_logical_date_replaces_every_instances_batch(t):
    t.set_up("append")
    LocalRun("first", day(1)).execute(mapped(t, [1, 2, 3]))
    LocalRun("second", day(1)).execute(mapped(t, [2, 3]))
    assert t.rows() == [(2, "second"), (3, "second")]


def test_runs_without_a_logical_date_each_keep_a_batch(t):
    t.set_up("append")
    for name in "ab":
        t.load("append", [(1, name)], LocalRun(name, day(1), logical_date=None))
    assert t.rows() == [(1, "a"), (1, "b")]


def test_another_dags_batch_for_the_same_date_stays(t):
    t.set_up("append")
    for name in "ab":
        t.load("append", [(1, name)], LocalRun(name, day(1)), dag=name)
    assert t.rows() == [(1, "a"), (1, "b")]


def test_allow_stale_adds_a_batch_from_before_a_full_refresh(t):
    t.start("append", [(2, "fresh")], run_of(2), full_refresh=True)
    t.load("append", [(1, "old")], run_of(1), allow_stale=True)
    assert t.rows() == [(1, "old"), (2, "fresh")]


@pytest.mark.parametrize(
    ("renamed_from", "expected"), [("load", [(1, "new")]), (False, [(1, "new"), (1, "old")])], ids=["renamed", "new"]
)
def test_a_renamed_append_must_say_whose_batch_it_finds(t, renamed_from, expected):
    t.start("append", [(1, "old")], run_of(1), task_id="load")
    with t.refuses("renamed_from", DefinitionError):
        t.load("append", [(1, "new")], run_of(1), task_id="group.load")
    for _ in ("a clear", "and another"):
        t.load("append", [(1, "new")], run_of(1), task_id="group.load", renamed_from=renamed_from)
        assert t.rows() == expected


def test_a_renamed_append_runs_on_but_does_not_double_an_old_batch(t):
    t.start("append", [(1, "a")], run_of(1), task_id="load")
    t.load("append", [(2, "b")], run_of(2), task_id="group.load")
    with t.refuses("renamed_from", DefinitionError):
        t.load("append", [(1, "a")], run_of(1), task_id="group.load")
    t.load("append", [(1, "again")], run_of(1), task_id="group.load", renamed_from="load")
    assert t.rows() == [(1, "again"), (2, "b")]


@pytest.mark.parametrize("shared", [None, True])
def test_a_task_added_beside_the_old_one_is_new(t, shared):
    t.start("append", [(1, "old")], run_of(1), task_id="load", shared=shared)
    dag = DAG("dag")
    t.task("append", [(1, "old")], dag, "load", shared=shared)
    t.load("append", [(1, "new")], run_of(1), dag=dag, task_id="second", shared=shared)
    assert t.rows() == [(1, "new"), (1, "old")]


@pytest.mark.parametrize("action", ["overwrite", "scd1"])
@pytest.mark.parametrize(
    ("writer_id", "expected"),
    [("dag.load", [(1, "new")]), ("dag.group.load", [(1, "new"), (1, "old")])],
    ids=["renamed", "new"],
)
def test_a_renamed_writer_must_say_whose_rows_it_finds(t, action, writer_id, expected):
    t.start(action, [(1, "old")], task_id="load", shared=True)
    with t.refuses(rf"(?s)(?=.*writer_id).*['\"]{writer_id}['\"]", DefinitionError):
        t.load(action, [(1, "new")], task_id="group.load", shared=True)
    t.load(action, [(1, "new")], task_id="group.load", shared={"writer_id": writer_id})
    assert t.rows() == expected


def test_another_dags_writer_is_not_taken_for_a_renamed_task(t):
    t.start("overwrite", [(1, "theirs")], dag="other", task_id="load", shared=True)
    t.load("overwrite", [(1, "mine")], task_id="group.load", shared=True)
    assert t.rows() == [(1, "mine"), (1, "theirs")]
