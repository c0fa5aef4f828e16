"""CreateViewOperator, and tables that views read."""

import pytest
from airflow.sdk import DAG, task

from airflow_etl_craft.errors import DefinitionError
from tests.support.tables import Table, run_of


@pytest.fixture
def v(wh):
    return Table(wh, "v")


@pytest.mark.unsampled
def test_a_view_is_made_and_replaced_whatever_its_columns_become(t, v):
    t.load("create", [(1, "a")])
    result = v.load("view", f"WITH r AS (SELECT * FROM {t.name}) SELECT id, val FROM r; -- 100%")
    assert (result["action"], result["target_rows"]) == ("CREATE_VIEW", None)
    t.load("create", [(2, "b")])
    assert v.rows() == [(2, "b")]
    above = Table(v.wh, "above")
    above.load("view", f"SELECT id FROM {v.name}")
    v.load("view", f"SELECT 'first' AS new, id FROM {t.name}")
    assert (v.rows("*"), above.rows("*")) == ([("first", 2)], [(2,)])


@pytest.mark.needs("grants")
def test_grants_and_settings_stay(t, v, wh, limited_user):
    t.load("create", [(1, "a")])
    if wh.name == "postgres":
        wh.sql(
            f"CREATE VIEW {v.name} WITH (security_barrier) AS SELECT id FROM {t.name}",
            f"COMMENT ON VIEW {v.name} IS 'kept'",
        )
        wh.sql(f"REVOKE ALL ON {v.name} FROM {wh.schema}", f"GRANT SELECT ON {v.name} TO {wh.schema}")
        settings = (
            f"SELECT relacl::text, reloptions, obj_description(oid) FROM pg_class WHERE oid = '{v.name}'::regclass"
        )
    else:
        wh.sql(
            f"CREATE SQL SECURITY INVOKER VIEW {v.name} AS SELECT id FROM {t.name}",
            f"GRANT SHOW VIEW ON {v.name} TO {wh.schema}",
        )
        granted = "information_schema.views JOIN information_schema.table_privileges USING (table_schema, table_name)"
        settings = f"SELECT security_type, privilege_type FROM {granted} WHERE table_schema = '{wh.schema}'"
    before = wh.sql(settings)
    for columns in ("id, val", "val"):
        v.load("view", f"SELECT {columns} FROM {t.name}")
        assert wh.sql(settings) == before != []


def test_create_may_add_columns_under_a_view(t, v, wh):
    t.load("create", [(1, "a")])
    v.load("view", f"SELECT * FROM {t.name}")
    for key in (2, 3):
        t.load("create", wh.select([(key, 7, "b")], id="integer", more="integer", val="text"))
        assert (t.rows("id, more, val"), v.rows()) == ([(key, 7, "b")], [(key, "b")])
    with t.refuses("would break view", DefinitionError):
        t.load("create", [(4, "c")])


def test_a_table_or_a_circle_is_refused(t, v):
    t.load("create", [(1, "a")])
    with t.refuses("belongs to a table", DefinitionError):
        t.load("view", [(2, "b")])
    v.load("view", [(1, "a")])
    with v.refuses("reads this very view", DefinitionError):
        v.load("view", f"SELECT * FROM {v.name}")
    with v.unchanged():
        assert v.load("view", [(2, "b")], dry_run=True)["dry_run"]


def test_an_older_run_does_not_roll_a_view_back(v):
    v.load("view", [(2, "b")], run_of(2))
    assert v.load("view", [(1, "a")], run_of(1))["superseded"]
    assert v.rows() == [(2, "b")]
    v.load("view", [(1, "a")], run_of(1), allow_stale=True)
    assert v.rows() == [(1, "a")]


def test_a_view_that_differs_between_runs_is_a_stage(t, v):
    dag = DAG("dag")
    view = v.task("view", "SELECT {{ logical_date.day }} AS id", dag)
    append = view >> t.task("append", f"SELECT * FROM {v.name}", dag, create_if_missing=True)
    run_of(1).execute(view)
    run_of(2).execute(view)
    with pytest.raises(DefinitionError, match="which run 'day_2' has built"):
        run_of(1).execute(append)
    for number, step in ((2, append), (1, view), (1, append)):
        run_of(number).execute(step)
    assert t.rows("id, pipeline_run_id") == [(1, "day_1"), (2, "day_2")]


def test_drops_gate_covers_a_view(v, wh):
    with DAG("dag") as dag:
        view = task.create_view(conn_id=wh.conn_id, table=v.name)(lambda: "SELECT 1 AS id").override(task_id="view")()
    drop, first, second = v.task("drop", dag=dag), run_of(1), run_of(2)
    with pytest.raises(DefinitionError, match="no create task has made"):
        first.execute(drop)
    first.execute(view)
    second.execute(view)
    first.execute(drop)
    wh.sql(f"CREATE VIEW {wh.schema}.above AS SELECT id FROM {v.name}")
    with pytest.raises(DefinitionError, match=r"would break view .*above"):
        second.execute(drop)
    wh.sql(f"DROP VIEW {wh.schema}.above")
    for _ in range(2):
        second.execute(drop)
        assert wh.tables() == []
