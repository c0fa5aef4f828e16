import pytest
from airflow.sdk import DAG, TaskGroup

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.operators import Scd2MergeOperator
from tests.support.tables import LOADERS, run_of

RUN = ["pipeline_run_id", "pipeline_id", "task_run_id"]
MERGE = ["create_date", "update_date", "created_by", "updated_by", "run_date", "hash_key", "delete_flag"]
AUDIT = {
    "overwrite": [*RUN, "update_date"],
    "append": [*RUN, "create_date"],
    "scd1": [*RUN, *MERGE],
    "scd2": [*RUN, *MERGE, "active_flag", "valid_from", "valid_to"],
}


@pytest.mark.parametrize("action", LOADERS)
def test_setup_infers_its_writer_and_leaves_an_existing_table(t, action):
    dag = DAG("dag")
    setup, load = t.task("setup", [(1, "a")], dag), t.task(action, [(1, "a")], dag)
    t.task("append", [], dag, "elsewhere", table="other.t")
    assert run_of(1).execute(setup)["target_rows"] == 0
    assert t.columns() == ["id", "val", *AUDIT[action], "row_id"]
    assert t.rows() == []
    run_of(1).execute(load)
    with t.unchanged():
        assert run_of(2).execute(setup)["target_rows"] == 1


def test_setup_sees_mapped_writers_with_default_args_and_templates(t, wh):
    with DAG("dag", default_args={"conn_id": wh.conn_id}) as dag:
        with TaskGroup("group", default_args={"merge_key": "id"}):
            merge = Scd2MergeOperator.partial(
                task_id="merge", table=f"{wh.schema}.{{{{ params.name }}}}", params={"name": "t"}
            ).expand(sql=[wh.select([(1, "a")]), wh.select([(2, "b")])])
        setup = t.task("setup", [], dag, params={"name": "wrong"})
    run = run_of(1)
    run.execute(setup)
    assert [result["inserted_rows"] for result in run.execute(merge)] == [1, 1]
    assert t.history() == [(1, "a", "YN"), (2, "b", "YN")]


def test_setup_lists_writers_that_it_cannot_serve(t, wh):
    dag = DAG("dag")
    setup = t.task("setup", [], dag)
    t.task("scd1", [], dag, "on_another_connection", conn_id=wh.variant())
    with pytest.raises(DefinitionError, match=r"no overwrite, append or merge task.*setup_for"):
        run_of(1).execute(setup)
    t.task("append", [], dag)
    t.task("scd1", [], dag)
    with pytest.raises(DefinitionError, match=r"'append' \(APPEND_TABLE\), 'scd1' \(SCD1_MERGE\)"):
        run_of(1).execute(setup)
    assert wh.tables() == []


def test_setup_does_not_run_the_select(t, wh):
    t.set_up("append", wh.slow(wh.select([(1, "a")]), 3600))
    assert t.rows() == []


def test_setup_names_a_misspelt_key(t, wh):
    with pytest.raises(DefinitionError, match=r"merge_key names 'vall'.*Did you mean 'val'"):
        t.set_up("scd1", merge_key="vall")
    assert wh.tables() == []


@pytest.mark.parametrize("action", [*LOADERS, "delete"])
def test_only_create_and_setup_make_tables(t, wh, action):
    with pytest.raises(DefinitionError, match=f"{t.name}: the table does not exist.*SetupTableOperator"):
        t.load(action, [(1, "a")])
    assert wh.tables() == []
