import pytest
from airflow.sdk import DAG

from airflow_etl_craft.errors import DataError, DefinitionError, WarehouseError
from tests.support.tables import Table, counts, run_of


@pytest.mark.unsampled
def test_create_replaces_shape_and_rows(t, wh):
    assert t.load("create", [(1, "a"), (2, "b")]) == {
        "action": "CREATE_TABLE",
        "table": t.name,
        "source_rows": 2,
        "target_rows": 2,
        "inserted_rows": 2,
        "updated_rows": 0,
        "deleted_rows": 0,
        "unchanged_rows": None,
        "duplicate_rows": None,
        "stale_rows": None,
        "rejected_rows": None,
        "watermark_from": None,
        "watermark_to": None,
    }
    result = t.load("create", wh.select([("x",)], other="text"), run_of(101))
    assert counts(result) == {"inserted": 1, "deleted": 2}
    assert t.columns() == ["other", "pipeline_run_id", "pipeline_id", "task_run_id", "row_id"]
    assert t.rows("other, pipeline_run_id, pipeline_id") == [("x", "day_101", "dag")]
    assert wh.tables() == ["t"]


def test_create_may_read_the_table_that_it_replaces(t):
    t.load("create", [(1, "a")])
    t.load("create", f"SELECT id + 1 AS id, val FROM {t.name}")
    assert t.rows() == [(2, "a")]


def test_a_failed_create_leaves_the_old_table(t):
    t.load("create", [(1, "a"), (2, "b")])
    with t.refuses("CREATE_TABLE .* the step", WarehouseError):
        t.load("create", f"SELECT (SELECT id FROM {t.name}) AS id FROM {t.name}")
    with t.refuses("no rows.*allow_empty", DataError):
        t.load("create", [], allow_empty=False)
    t.load("create", [])
    assert t.rows() == []


def test_views_keep_working_or_are_named(t, wh):
    t.load("create", [(1, "a")])
    wh.sql(f"CREATE VIEW {wh.schema}.v AS SELECT id, val FROM {t.name}")
    dag, run = DAG("dag"), run_of(200)
    t.load("create", f"SELECT id, val FROM {t.name} UNION ALL {wh.select([(2, 'b')])}", run, dag=dag)
    assert Table(wh, "v").rows() == [(1, "a"), (2, "b")]
    assert len(set(t.rows("row_id"))) == 2
    with t.refuses(f"would break view {wh.schema}.v", DefinitionError):
        t.load("create", "SELECT 1 AS other")
    with t.refuses(f"would break view {wh.schema}.v", DefinitionError):
        t.load("drop", run=run, dag=dag)


def test_a_view_of_a_similar_name_is_no_obstacle(t, wh):
    t.load("create", [(1, "a")])
    Table(wh, "t2").load("create", [(2, "b")])
    wh.sql(f"CREATE VIEW {wh.schema}.v AS SELECT id FROM {wh.schema}.t2")
    t.load("create", "SELECT 1 AS other")
    assert t.rows("other") == [(1,)]


def test_create_keeps_the_comment(t, wh):
    t.load("create", [(1, "a")])
    write, read = {
        "duckdb": ("COMMENT ON TABLE {t} IS", "SELECT comment FROM duckdb_tables() WHERE table_name = 't'"),
        "postgres": ("COMMENT ON TABLE {t} IS", "SELECT obj_description('{t}'::regclass)"),
        "trino": (
            "COMMENT ON TABLE {t} IS",
            "SELECT comment FROM system.metadata.table_comments WHERE catalog_name = 'lake' AND schema_name = '{s}'"
            " AND table_name = 't'",
        ),
    }.get(
        wh.name,
        (
            "ALTER TABLE {t} COMMENT",
            "SELECT table_comment FROM information_schema.tables WHERE (table_schema, table_name) = ('{s}', 't')",
        ),
    )
    wh.sql(write.format(t=t.name) + " 'it''s 100% mine'")
    t.load("create", "SELECT 1 AS other")
    assert wh.sql(read.format(t=t.name, s=wh.schema)) == [("it's 100% mine",)]


@pytest.mark.needs("indexes")
def test_an_index_is_kept_or_named(t, wh):
    t.load("create", [(1, "a")])
    wh.sql(f"CREATE UNIQUE INDEX by_id ON {t.name} (id)")
    t.load("create", wh.select([(1, "x")], id="integer", other="text"))
    assert t.rows("id, other") == [(1, "x")]
    with t.refuses(r"index \S*by_id does not fit|UNIQUE constraint"):
        t.load("create", [(1, "a"), (1, "b")])
    with t.refuses(r"index \S*by_id does not fit"):
        t.load("create", "SELECT 1 AS other")


@pytest.mark.needs("grants")
@pytest.mark.parametrize("action", ["create", "overwrite"])
def test_grants_are_kept(t, wh, action):
    t.start(action, [(1, "a")])
    wh.sql(f"CREATE USER {wh.schema}", f"GRANT SELECT ON {t.name} TO {wh.schema}")
    t.load(action, [(2, "b")])
    granted = f"table_schema = '{wh.schema}' AND grantee LIKE '%{wh.schema}%'"
    assert wh.sql(f"SELECT table_name, privilege_type FROM information_schema.table_privileges WHERE {granted}") == [
        ("t", "SELECT")
    ]


def test_a_view_is_not_a_target(t, wh):
    wh.create_schema()
    wh.sql(f"CREATE VIEW {t.name} AS SELECT 1 AS id")
    for action in ("create", "append"):
        with t.refuses("belongs to a view"):
            t.load(action, [(1, "a")])


def test_drop_removes_what_this_run_created(t, wh):
    dag, run = DAG("dag"), run_of(1)
    create, drop = t.task("create", [(1, "a")], dag), t.task("drop", dag=dag)
    run.execute(create)
    assert counts(run.execute(drop)) == {"deleted": 1}
    assert wh.tables() == []
    assert counts(run.execute(drop)) == {}


def test_drop_needs_a_create_that_succeeded_in_this_run(t, wh):
    dag, run = DAG("dag"), run_of(2)
    create, drop = t.task("create", "SELECT {{ params.what }} AS id", dag), t.task("drop", dag=dag)
    run_of(1, params={"what": 1}).execute(create)
    with t.refuses("has no create task", DefinitionError):
        t.load("drop")
    with t.refuses("'create' is in state unfinished, not success"):
        run.execute(drop)
    run.params = {"what": "no_such_column"}
    with t.refuses("no_such_column"):
        run.execute(create)
    with t.refuses("'create' is in state failed"):
        run.execute(drop)


@pytest.mark.parametrize("different", ["table", "conn_id"])
def test_drop_needs_the_create_to_name_its_table(t, wh, different):
    t.load("create", [(1, "a")])
    dag, run = DAG("dag"), run_of(1)
    elsewhere = {"table": f"{wh.schema}.other", "conn_id": wh.variant()}[different]
    run.execute(t.task("create", [(1, "a")], dag, **{different: elsewhere}))
    with t.refuses(f"the XCom of 'create' names .*{elsewhere}"):
        run.execute(t.task("drop", dag=dag))


def test_drop_spares_a_table_that_another_run_recreated(t, log):
    dag, monday = DAG("dag"), run_of(4)
    create, drop = t.task("create", [(1, "a")], dag), t.task("drop", dag=dag)
    monday.execute(create)
    run_of(5).execute(create)
    with t.unchanged():
        assert monday.execute(drop)["target_rows"] == 1
    assert "Another run has re-created" in log()


@pytest.mark.only("postgres")
def test_create_replaces_a_table_without_columns(t, wh):
    wh.create_schema()
    wh.sql(f"CREATE TABLE {t.name} ()")
    t.load("create", [(1, "a")])
    assert t.rows() == [(1, "a")]
