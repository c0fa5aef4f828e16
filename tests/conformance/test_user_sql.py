import pytest
from airflow.sdk import DAG

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.testing import LocalRun
from tests.support.tables import LOADERS, Table, day

TRICKY = "50% :off ? %s %(x)s $1 {0}"


@pytest.mark.parametrize("action", ["create", *LOADERS])
def test_the_select_reaches_the_warehouse_as_written(t, wh, action):
    backslash = wh.text("a\\b")
    select = (
        f"/* it's; */ WITH rows_ AS (SELECT 1 AS id, '{TRICKY}' AS val UNION ALL SELECT 2, ';' "
        f"UNION ALL SELECT 3, {backslash})\nSELECT * FROM rows_ WHERE 'abc' LIKE 'a%'; -- note; more"
    )
    run_id = "it's a \\ 100% :run ?" + "x" * 230
    t.start(action, select, LocalRun(run_id, day(1)))
    assert t.rows("id, val, pipeline_run_id") == [(1, TRICKY, run_id), (2, ";", run_id), (3, "a\\b", run_id)]


@pytest.mark.parametrize("action", ["create", "append", "scd2"])
def test_parameters_are_bound_beside_our_own_percent_signs(t, wh, action):
    select = f"SELECT 1 AS id, {wh.placeholder} AS val"
    if action != "create":
        t.set_up(action, select, parameters=["x"])
    t.load(action, select, LocalRun("50%s ?", day(1)), parameters=["it's {{ ds }} 5%.sql"])
    assert t.rows("val, pipeline_run_id") == [("it's 2027-01-01 5%.sql", "50%s ?")]


@pytest.mark.parametrize("ending", ["", ";", " -- note", ";\r\n-- note\r\n", ";;\r\n\r\n"])
def test_a_file_saved_on_windows_loads(t, tmp_path, ending):
    (tmp_path / "rows.sql").write_bytes(f"\ufeff-- Zoë\r\nSELECT 1 AS id,\r\n\t'{{{{ ds }}}}é' AS val{ending}".encode())
    t.load("create", "rows.sql", LocalRun(run_after=day(1)), dag=DAG("dag", template_searchpath=str(tmp_path)))
    assert t.rows() == [(1, "2027-01-01é")]


def test_anything_but_one_select_is_refused(t):
    t.start("append", [(1, "a")])
    for sql, why in {
        f"SELECT 1 AS id; DELETE FROM {t.name}": "more than one statement",
        f"DELETE FROM {t.name}": "must only read",
        f"WITH gone AS (DELETE FROM {t.name} RETURNING id) SELECT id FROM gone": "must only read",
        "SELECT 1 AS id) AS a, (SELECT 2 AS val": "unbalanced",
        "-- nothing": "sql is empty",
    }.items():
        with t.refuses(why, DefinitionError):
            t.load("append", sql)


def test_a_column_returned_twice_is_refused(t):
    t.start("append", [(1, "a")])
    for action in ("append", "create"):
        with t.refuses("(?i)twice|more than once|duplicate"):
            t.load(action, "SELECT 1 AS id, 2 AS id")


def test_table_names_are_read_as_the_warehouse_reads_them(wh):
    first, second = (Table(wh, "n" * 62 + last) for last in "ab")
    first.start("scd2", [(1, "a")])
    second.start("scd2", [(2, "b")])
    assert (first.rows(), second.rows()) == ([(1, "a")], [(2, "b")])
    like_a_file = Table(wh, "sql")
    assert like_a_file.load("create", [(3, "c")])["table"] == like_a_file.name
    assert wh.sql(f"SELECT id FROM {wh.schema}.{wh.quote('sql')}") == [(3,)]


def test_a_bare_name_is_in_the_default_schema(wh):
    t = Table(wh)
    t.name = wh.schema
    resolved = t.start("append", [(1, "a")])["table"]
    assert resolved.endswith(f".{wh.schema}")
    t.load("append", [(2, "b")], table=resolved)
    assert t.rows() == [(1, "a"), (2, "b")]
