"""What the warehouse's errors look like by the time they reach Airflow."""

import traceback

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_etl_craft.errors import DefinitionError, LoadError, WarehouseError
from tests.support.tables import Table

SECRET = "it's s3cret: hunter"


def everything_shown(error, log):
    """Return all that Airflow could log of a failure, following even the causes that Python would hide."""
    chain = []
    while error:
        chain += traceback.format_exception_only(error)
        error = error.__cause__ or error.__context__
    return "\n".join([*chain, log()])


@pytest.fixture
def secrets(wh):
    """A table that holds the secret twice. The test's own session fills it, so no log has seen it."""
    table = Table(wh, "secrets")
    wh.create_schema()
    wh.sql(
        f"CREATE TABLE {table.name} (id integer, val {wh.type('text')})",
        f"INSERT INTO {table.name} VALUES (NULL, {wh.text(SECRET)}), (987654, {wh.text(SECRET)})",
    )
    return table.name


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        ("id integer NOT NULL, val {text}", "(?i)null.*id|id.*null"),
        pytest.param("id integer, val {text} UNIQUE", "(?i)unique|duplicate", marks=pytest.mark.needs("indexes")),
        pytest.param("id integer CHECK (id < 5), val {text}", "(?i)constraint", marks=pytest.mark.needs("indexes")),
        ("id integer, val integer", "column 'val'"),
        ("id decimal(3,0), val {text}", "column 'id'"),
    ],
    ids=["not null", "unique", "check", "conversion", "overflow"],
)
def test_a_refused_row_is_not_quoted(t, wh, secrets, log, columns, named):
    t.define("append", columns.format(text=wh.type("text")))
    with t.unchanged(), pytest.raises(LoadError, match=named) as failure:
        t.load("append", f"SELECT * FROM {secrets}")
    shown = everything_shown(failure.value, log)
    assert not [part for part in ("s3cret", "hunter", "987654") if part in shown]
    assert not isinstance(failure.value, AirflowFailException), "other data may pass"


def test_a_value_that_fails_in_the_select_is_not_quoted(t, wh, secrets, log):
    with pytest.raises(WarehouseError, match="the step") as failure:
        t.load("create", f"SELECT CAST(val AS {wh.cast_type('integer')}) AS val FROM {secrets}")
    assert "s3cret" not in everything_shown(failure.value, log)


@pytest.mark.only("duckdb", "postgres", "trino")
def test_text_that_a_function_raises_shows_only_if_it_is_in_the_select(t, wh, secrets, log):
    raises = {"duckdb": "error", "postgres": f"{wh.schema}.raises", "trino": "fail"}[wh.name]
    if wh.name == "postgres":
        wh.sql(f"CREATE FUNCTION {raises}(text) RETURNS int AS $$ BEGIN RAISE '%', $1; END $$ LANGUAGE plpgsql")
    select = f"SELECT id FROM {secrets} WHERE CAST({raises}({{}}) AS integer) = id"
    with pytest.raises(WarehouseError, match="the source is late"):
        t.load("create", select.format("'the source is late'"))
    with pytest.raises(WarehouseError) as failure:
        t.load("create", select.format("substr(val, 6)"))
    assert "s3cret" not in everything_shown(failure.value, log)


@pytest.mark.parametrize(
    "select",
    ["SELECT 1 AS id FORM nowhere WHERE val = {}", "SELECT 1 AS id {}", "SELECT CAST({} AS date) AS id"],
)
def test_parameters_are_not_quoted(t, wh, log, select):
    with pytest.raises(WarehouseError) as failure:
        t.load("create", select.format(wh.placeholder), parameters=[SECRET * 9])
    assert "s3cret" not in everything_shown(failure.value, log)


@pytest.mark.parametrize(
    ("select", "named"),
    [
        ("SELECT 1 AS id FORM nowhere", "(?i)syntax|mismatched"),
        ("SELECT no_such_column FROM {secrets}", "no_such_column"),
        ("SELECT no_such_function(id) AS id FROM {secrets}", "no_such_function"),
        ("SELECT no_such_alias.id FROM {secrets}", "no_such_alias"),
    ],
    ids=["syntax", "column", "function", "alias"],
)
def test_a_permanent_error_uses_no_retries(t, secrets, select, named):
    with pytest.raises(AirflowFailException, match=named):
        t.load("create", select.format(secrets=secrets))


@pytest.mark.needs("grants")
def test_a_right_that_is_lacking_uses_no_retries(t, wh, limited_user):
    other = Table(wh)
    other.name = f"{wh.schema}_other.t"
    other.load("create", [(1, "a")])
    with pytest.raises(AirflowFailException, match="denied"):
        t.load("create", f"SELECT id FROM {other.name}", conn_id=limited_user)


def test_a_source_that_is_not_there_yet_is_retried(t, wh):
    wh.create_schema()
    with pytest.raises(WarehouseError, match="not_yet") as failure:
        t.load("create", f"SELECT * FROM {wh.schema}.not_yet")
    assert not isinstance(failure.value, AirflowFailException)


@pytest.mark.only("duckdb")
@pytest.mark.parametrize("host", ["ducklake:postgres:dbname=lake password=s3cret", "sqlite:s3cret.db"])
def test_a_duckdb_host_that_is_no_path_makes_no_file(t, wh, log, host, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wh.register(wh.conn_id, {"conn_type": "duckdb", "host": host})
    with pytest.raises(DefinitionError, match="names no DuckDB file") as failure:
        t.load("create", [(1, "a")])
    assert "s3cret" not in everything_shown(failure.value, log)
    assert list(tmp_path.iterdir()) == []
