import pytest
from airflow.sdk import DAG, task_group

from airflow_etl_craft import SharedOptions
from airflow_etl_craft.errors import DataError, DefinitionError
from airflow_etl_craft.operators import AppendTableOperator, OverwriteTableOperator
from tests.support.tables import LOADERS, MERGES, counts, run_of

both_ownerships = pytest.mark.parametrize("by", ["column", "where"])


class Writer:
    """One client's loads. Its rows are (id, val), with its own number in a client column."""

    def __init__(self, t, by, client):
        self.t, self.client = t, client
        self.shared = {"writer_id": f"client {client}"} if by == "column" else {"where": f"client = {client}"}

    def select(self, rows):
        return self.t.wh.select([(*row, self.client) for row in rows], id="integer", val="text", client="integer")

    def start(self, action, rows):
        return self.t.start(action, self.select(rows), shared=self.shared, task_id=f"load_{self.client}")

    def load(self, action, rows, run=None, **arguments):
        return self.t.load(action, self.select(rows), run, shared=self.shared, **arguments)


@both_ownerships
@pytest.mark.parametrize("action", LOADERS)
def test_a_writer_touches_only_its_own_rows(t, action, by):
    a, b = Writer(t, by, 1), Writer(t, by, 2)
    a.start(action, [(1, "a"), (2, "a")])
    b.start(action, [(1, "b"), (2, "b")])
    others = t.everything("client = 2")
    mine = "client = 1"

    a.load(action, [(1, "A"), (3, "a")])
    assert t.live(action, where=mine) == {
        "overwrite": [(1, "A"), (3, "a")],
        "append": [(1, "A"), (1, "a"), (2, "a"), (3, "a")],
    }.get(action, [(1, "A"), (2, "a"), (3, "a")])
    if action in MERGES:
        assert counts(a.load("delete", [(2, None)])) == {"deleted": 1}
        assert a.load(action, [(1, "A")], delete_missing=True)["deleted_rows"] == 1
        assert t.live(action, where=mine) == [(1, "A")]
    a.load("delete", [(1, None)], hard_delete=True)
    assert t.rows(where=f"{mine} AND id = 1") == []
    result = a.load(action, [], **({} if action == "overwrite" else {"full_refresh": True}))
    assert result["target_rows"] == 2
    assert t.everything() == others


def test_the_default_writer_is_the_task_and_setup_and_delete_follow_it(t):
    dag, run = DAG("dag"), run_of(1)
    setup, delete = t.task("setup", [], dag), t.task("delete", [(1, None)], dag, shared=True)
    merge = t.task("scd1", [(1, "a")], dag, shared=SharedOptions(column="origin"))
    run.execute(setup)
    run.execute(merge)
    t.load("scd1", [(1, "b")], dag="other", shared={"column": "origin"})
    run.execute(delete)
    assert t.columns()[-2:] == ["origin", "row_id"]
    assert t.rows("origin, val, delete_flag") == [("dag.scd1", "a", "Y"), ("other.scd1", "b", "N")]
    t.task("scd1", [], dag, "second", shared={"column": "origin"})
    with t.refuses(r"several writers \(dag.scd1, dag.second\)"):
        run.execute(delete)
    with t.refuses("has no writer"):
        t.load("delete", [(1, None)], shared=True)


def test_writer_ids_are_exact_text(t):
    ids = ["eu", "EU", "eu ", "é", "e", "it's 50% \\ :x ?", "'; DROP TABLE t; --"]
    t.set_up("overwrite", shared=True)
    for n, writer_id in enumerate(ids):
        t.load("overwrite", [(n, "a")], shared={"writer_id": writer_id})
    t.load("overwrite", [], shared={"writer_id": "eu"})
    assert t.rows("id, _etl_craft_writer") == list(enumerate(ids))[1:]


def test_one_options_object_serves_many_tasks_and_runs(t):
    shared = SharedOptions(writer_id="{{ ds }}")
    t.set_up("overwrite", shared=shared)
    for number in (1, 2):
        t.load("overwrite", [(number, "a")], run_of(number), shared=shared)
    assert t.rows("id, _etl_craft_writer") == [(1, "2027-01-01"), (2, "2027-01-02")]


def test_a_mapped_writer_keeps_the_rows_of_instances_that_have_gone(t, wh):
    def run(number, regions, **arguments):
        with DAG("dag", default_args={"conn_id": wh.conn_id, "table": t.name}):
            setup = t.task("setup", [], dag=None)
            load = AppendTableOperator.partial(task_id="load", **arguments).expand_kwargs(
                [{"sql": wh.select([(number, region)]), "shared": {"writer_id": region}} for region in regions]
            )
        run_of(number).execute(setup)
        run_of(number).execute(load)

    run(1, ["eu", "us"])
    run(2, ["us"], full_refresh=True)
    assert t.rows() == [(1, "eu"), (2, "us")]


@pytest.mark.parametrize(
    ("shared", "why"),
    [(None, r"erase the rows of 'load'\[1\]"), (True, "must name its writer"), ({"writer_id": "x"}, "the same Shared")],
)
@pytest.mark.parametrize("in_a_group", [False, True])
def test_mapped_instances_may_not_erase_each_other(t, wh, shared, why, in_a_group):
    t.start("overwrite", [(1, "a")], shared=shared)
    selects = [wh.select([(2, "b")]), wh.select([(3, "c")])]
    with DAG("dag", default_args={"conn_id": wh.conn_id, "table": t.name, "shared": shared}) as dag:
        if in_a_group:
            group = task_group(prefix_group_id=False)(lambda sql: OverwriteTableOperator(task_id="load", sql=sql))
            group.override(group_id="group").expand(sql=selects)
        else:
            OverwriteTableOperator.partial(task_id="load").expand(sql=selects)
    with t.refuses(why, DefinitionError):
        run_of(1).execute(dag.get_task("load"), map_index=0)


def test_mapped_instances_with_their_own_tables_need_no_declaration(t, wh):
    with DAG("dag", default_args={"conn_id": wh.conn_id, "sql": wh.select([(1, "a")])}):
        tables = [t.name, f"{wh.schema}.other"]
        load = OverwriteTableOperator.partial(task_id="load").expand(table=tables)
    for table in tables:
        t.set_up("overwrite", table=table)
    assert [result["inserted_rows"] for result in run_of(1).execute(load)] == [1, 1]


def test_a_where_owns_exactly_its_rows(t):
    t.set_up("overwrite", shared={"where": "id = 1"})
    t.load("overwrite", [(1, "a")], shared={"where": "id = 1"})
    either = {"where": "id = 2 OR val LIKE '50% :off ?%' -- note"}
    t.load("overwrite", [(2, "b"), (3, "50% :off ?")], shared=either)
    assert "_etl_craft_writer" not in t.columns()
    for outside in (2, None):
        with t.refuses(r"1 row outside this writer's where \(id = 1\)", DataError):
            t.load("overwrite", [(1, "a"), (outside, "x")], shared={"where": "id = 1"})
    with t.refuses("unbalanced"):
        t.load("overwrite", [], shared={"where": "id = 1) OR (1 = 1"})
    assert counts(t.load("overwrite", [], shared=either)) == {"deleted": 2}
    assert t.rows() == [(1, "a")]
    t.load("overwrite", [], shared={"where": "id = 1"})
    assert t.rows() == []


def test_an_append_under_a_where_replaces_its_own_batch(t):
    t.start("append", [(1, "a")], run_of(1), shared={"where": "id = 1"})
    t.load("append", [(2, "b")], run_of(1), shared={"where": "id < 5"})
    assert t.rows() == [(2, "b")]


def test_a_row_inside_another_writers_where_is_refused(t):
    dag = DAG("dag")
    wide = t.task("overwrite", [(1, "a"), (7, "b")], dag, "wide", shared={"where": "id < 10"})
    t.task("overwrite", [], dag, "narrow", shared={"where": "id = 7"})
    t.task("overwrite", [], dag, "same_writer", shared={"where": "id  <  10"})
    t.set_up("overwrite")
    with t.refuses(r"returns 1 row inside the where of task 'narrow' \(id = 7\)\."):
        run_of(1).execute(wide)


def test_a_templated_where_may_not_take_another_tasks_rows_but_a_delete_may(t):
    dag = DAG("dag")
    by_id = t.task("overwrite", [(1, "a")], dag, "by_id", shared={"where": "id = {{ params.id }}"})
    by_val = t.task("overwrite", [], dag, "by_val", shared={"where": "val = '{{ params.val }}'"})
    expire = t.task("delete", [(1, None)], dag, shared={"where": "id < 5"}, hard_delete=True)
    t.set_up("overwrite")
    run_of(1, params={"id": 1, "val": "z"}).execute(by_id)
    later = run_of(2, params={"id": 2, "val": "a"})
    with t.refuses("another task of this DAG wrote.*different where", DefinitionError):
        later.execute(by_val)
    assert counts(later.execute(expire)) == {"deleted": 1}


def test_a_second_dags_overlapping_where_may_not_touch_the_firsts_rows(t):
    t.start("scd1", [(7, "a")], shared={"where": "id = 7"})
    for action, arguments in (("scd1", {}), ("scd1", {"full_refresh": True}), ("overwrite", {}), ("delete", {})):
        with t.refuses("under a different where", DefinitionError):
            t.load(action, [(7, "b")], dag="second", shared={"where": "id < 10"}, **arguments)
    t.load("scd1", [(7, "b")], dag="second", shared={"where": "id = 7"})
    assert t.rows() == [(7, "b")]


@pytest.mark.parametrize("column", ["_etl_craft_writer", "origin"])
def test_a_table_with_a_writer_column_refuses_every_other_way_in(t, column):
    t.start("scd1", [(1, "a")], shared={"column": column})
    attempts = [(action, None) for action in ("create", "overwrite", "append", "scd1", "delete")]
    attempts += [("create", False), ("scd1", False), ("scd1", {"where": "id = 1"}), ("scd1", {"column": "other"})]
    for action, shared in attempts:
        with t.refuses(f"shared through its writer column '{column}'", DefinitionError):
            t.load(action, [(1, "b")], shared=shared)


@pytest.mark.parametrize("other", [None, False, {"where": "id = 1"}, {"column": "origin"}])
def test_a_dags_writers_must_agree_on_sharing(t, other):
    t.start("append", [(1, "a")], shared=True)
    dag = DAG("dag")
    tasks = [t.task("append", [(2, "b")], dag, shared=True), t.task("setup", [], dag)]
    t.task("append", [], dag, "other", shared=other)
    for task in tasks:
        with t.refuses("disagree on how it is shared.*'append'.*'other'", DefinitionError):
            run_of(1).execute(task)


@pytest.mark.parametrize(("action", "clearing"), [("overwrite", {}), ("scd1", {"full_refresh": True})])
def test_clearing_a_table_that_another_task_loads_must_be_declared(t, action, clearing):
    t.start("scd1", [(1, "a")])
    dag = DAG("dag")
    appender = t.task("append", [(2, "b")], dag)
    run_of(101).execute(appender)
    with t.refuses("would erase the rows of 'append'.*shared=False", DefinitionError):
        t.load(action, [(3, "c")], dag=dag, **clearing)
    t.load(action, [(3, "c")], dag=dag, task_id="owner", shared=False, **clearing)
    assert t.rows() == [(3, "c")]


@pytest.mark.parametrize(("action", "clearing"), [("create", {}), ("overwrite", {}), ("append", {"full_refresh": 1})])
def test_clearing_another_dags_rows_must_be_declared(t, action, clearing):
    t.start(action, [(1, "a")], dag="first")
    with t.refuses("rows that DAG 'first' wrote.*shared=False", DefinitionError):
        t.load(action, [(2, "b")], dag="second", **clearing)
    t.load(action, [(2, "b")], dag="second", shared=False, **clearing)
    assert t.rows() == [(2, "b")]
