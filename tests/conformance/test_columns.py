from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from airflow_etl_craft.errors import DataError, DefinitionError, LoadError
from tests.support.tables import LOADERS, MERGES, Table, run_of

every_loader = pytest.mark.parametrize("action", LOADERS)


@every_loader
def test_columns_match_by_name(t, wh, action):
    t.set_up(action, wh.select([], id="integer", a="text", b="text"))
    t.load(action, wh.select([("B", "A", 1)], b="text", a="text", id="integer"))
    assert t.rows("id, a, b") == [(1, "A", "B")]


@pytest.mark.parametrize("action", ["create", *LOADERS])
def test_awkward_names_work(wh, action):
    t = Table(wh, wh.quote("Order %s.x"))
    names = ["order", "Total %", "userId", "größe", "a\"b`c'd", "s", "t"]
    key = {"merge_key": ["order", "userId"]} if action in MERGES else {}
    t.start(action, wh.select([range(7)], **dict.fromkeys(names, "integer")), **key)
    t.load(action, wh.select([(0, 9, 2, 9, 9, 9, 9)], **dict.fromkeys(names, "integer")), **key)
    kept = [tuple(range(7))] if action == "append" else []
    assert t.live(action, ", ".join(map(wh.quote, names))) == [*kept, (0, 9, 2, 9, 9, 9, 9)]


@pytest.mark.parametrize("argument", ["merge_key", "merge_compare_columns"])
def test_a_misspelt_column_is_named_with_the_nearest(t, argument):
    t.start("scd1", [(1, "a")])
    with t.refuses(f"{argument} names 'vla'.*Did you mean 'val'", DefinitionError):
        t.load("scd1", [(1, "b")], **{argument: "vla"})


@every_loader
def test_a_new_column_needs_schema_evolution(t, wh, action):
    t.start(action, [(1, "a")])
    wider = wh.select([(2, "b", 5)], id="integer", val="text", more="integer")
    with t.refuses("returns 'more', which the table lacks.*schema_evolution=True", DefinitionError):
        t.load(action, wider)
    with t.refuses("checks failed"):
        t.load(action, wider, schema_evolution=True, checks={"small": "more < 5"})
    t.load(action, wider, schema_evolution=True)
    assert t.rows("id, val, more") == [(1, "a", None), (2, "b", 5)][action == "overwrite" :]


@pytest.mark.parametrize("action", ["overwrite", *MERGES])
def test_a_missing_column_is_refused(t, action):
    t.start(action, [(1, "a")])
    with t.refuses("the SELECT lacks 'val'", DefinitionError):
        t.load(action, "SELECT 1 AS id")


@pytest.mark.needs("column_defaults")
@every_loader
def test_a_column_with_a_default_may_be_left_out(t, wh, action):
    t.define(action, f"id integer, val {wh.type('text')}, origin varchar(9) DEFAULT 'default'")
    t.load(action, [(1, "a")])
    t.load(action, [(1, "b")])
    assert t.live(action, "val, origin")[-1] == ("b", "default")


@pytest.mark.parametrize("action", ["create", *LOADERS])
def test_a_column_named_like_an_audit_column_is_refused(t, action):
    t.start(action, [(1, "a")])
    with t.refuses(r"returns 'pipeline_run_id', 'row_id'", DefinitionError):
        t.load(action, f"SELECT id, val, pipeline_run_id, row_id FROM {t.name}")


def test_another_kind_of_tables_audit_names_are_ordinary_columns(t, wh):
    select = wh.select([(1, "y", "z", "w")], id="integer", active_flag="text", valid_from="text", valid_to="text")
    t.start("scd1", select)
    t.load("delete", select)
    assert t.rows("active_flag, valid_from, valid_to, delete_flag") == [("y", "z", "w", "Y")]


@pytest.mark.parametrize("merge", MERGES)
def test_a_table_set_up_from_literals_stores_exactly_or_refuses(t, merge):
    t.set_up(merge, "SELECT 1 AS id, 'a' AS word, 1 AS n, NULL AS nothing")
    with t.refuses("column 'n' is .* 1 row would be cut or rounded", DataError):
        t.load(merge, "SELECT 1 AS id, 'abcdef' AS word, 1.25 AS n, 'x' AS nothing")
    for _ in range(2):
        t.load(merge, "SELECT 1 AS id, 'abcdef' AS word, 2.00 AS n, 'x' AS nothing")
    assert t.rows("id, word, n, nothing") == [(1, "abcdef", 2, "x")]


NOON = datetime(2027, 1, 4, 12)
CONVERSIONS = {
    # stored type: (selected type, a value that fits, as it is stored, a value that does not)
    "decimal(5,1)": ("decimal(9,3)", 1.5, Decimal("1.5"), 1.55),
    "decimal(4,1)": ("integer", 100, Decimal(100), 100_000),
    "decimal(6,2)": ("text", "1.5", Decimal("1.5"), "1.555"),
    "decimal(7,2)": ("double", 0.25, Decimal("0.25"), 0.125),
    "integer": ("bigint", 7, 7, 2**40),
    "bigint": ("text", "7", 7, "seven"),
    "double": ("bigint", 7, 7.0, 2**60 + 1),
    "date": ("timestamp", NOON.replace(hour=0), NOON.date(), NOON),
}


@pytest.mark.parametrize("stored_type", CONVERSIONS)
def test_values_are_converted_but_never_cut(t, wh, stored_type):
    selected_type, fitting, stored, misfit = CONVERSIONS[stored_type]
    t.define("append", f"id integer, val {wh.type(stored_type)}")
    t.load("append", wh.select([(1, fitting), (2, None)], id="integer", val=selected_type))
    assert t.rows() == [(1, stored), (2, None)]
    with t.refuses("column 'val' is", DataError):
        t.load("append", wh.select([(3, fitting), (4, misfit)], id="integer", val=selected_type))


def test_text_is_never_cut(t, wh):
    t.define("scd1", "id integer, val varchar(3)")
    try:
        t.load("scd1", [(1, "abc "), (2, "abcdef")])
        expected = [(1, "abc "), (2, "abcdef")]  # this warehouse keeps no length
    except LoadError as error:
        expected = [] if "column 'val'" in str(error) and "2 rows would be cut" in str(error) else error
    assert t.rows() == expected


def test_a_delete_key_is_not_rounded_onto_another_row(t):
    t.start("scd1", [(2, "a")])
    with t.refuses("column 'id'"):
        t.load("delete", "SELECT 1.9 AS id")


def test_times_convert_in_utc_whatever_the_session(t, wh):
    t.set_up("append", wh.select([], a="instant", b="timestamp", c="instant"))
    row = (NOON, NOON.replace(tzinfo=UTC), date(2027, 1, 4))
    t.load("append", wh.select([row], a="timestamp", b="instant", c="date"), **wh.in_tokyo())
    assert t.rows("a, b, c") == [(row[1], row[1], row[1].replace(hour=0))]


# name: (the column's type, text that it cannot hold exactly, text that it can, and that as it is stored)
TEXT_CONVERSIONS = {
    "leading zero": ("integer", "01234", "1234", 1234),
    "many decimals": ("decimal(5,2)", "1.2500000000000000000000000000000001", "1.250", Decimal("1.25")),
    "many digits": ("double", "9007199254740993", "0.1", 0.1),
    "offset": ("timestamp", "2027-01-04 17:00:00+05:00", "2027-01-04 12:00:00", NOON.replace(tzinfo=UTC)),
    "nanoseconds": ("instant", "2027-01-04 12:00:00.0000001", "2027-01-04 12:00:00", NOON.replace(tzinfo=UTC)),
    "time of day": ("date", "2027-01-04 12:00:00", "2027-01-04", NOON.date()),
}


@pytest.mark.parametrize("case", TEXT_CONVERSIONS)
def test_text_converts_exactly_and_in_utc(t, wh, case):
    stored_type, misfit, fitting, stored = TEXT_CONVERSIONS[case]
    t.define("append", f"id integer, val {wh.type(stored_type)}")
    with t.refuses("column 'val' is", DataError):
        t.load("append", [(1, misfit)], **wh.in_tokyo())
    t.load("append", [(1, fitting)], **wh.in_tokyo())
    assert t.rows() == [(1, stored)]


@pytest.mark.only("duckdb", "postgres", "mysql")
def test_a_json_number_is_not_rounded(t, wh):
    t.define("append", "id integer, val decimal(5,2)")
    select = f"SELECT 1 AS id, CAST('{{}}' AS {'jsonb' if wh.name == 'postgres' else 'json'}) AS val"
    with t.refuses("column 'val' is", DataError):
        t.load("append", select.format("1.239"))
    t.load("append", select.format("1.23"))
    assert t.rows() == [(1, Decimal("1.23"))]


@pytest.mark.parametrize("action", ["scd1", "delete"])
def test_a_text_key_meets_only_the_number_that_is_written_that_way(t, wh, action):
    t.start("scd1", [(1234, "a")])
    for key in ("01234", "1234.0", "+1234", " 1234"):
        with t.refuses("column 'id' is", DataError):
            t.load(action, wh.select([(key, "b")], id="text", val="text"))
    t.load(action, wh.select([("1234", "b")], id="text", val="text"))
    assert t.live("scd1") == [(1234, "b")] * (action == "scd1")


@pytest.mark.only("mysql", "mariadb")
@pytest.mark.parametrize(
    ("stored_type", "bent", "kept"), [("char(5)", "a ", "a"), ("enum('active')", "Active", "active")]
)
@pytest.mark.parametrize("key", ["id", "val"])
def test_text_that_a_column_would_alter_is_refused(t, stored_type, bent, kept, key):
    t.define("scd2", f"id integer, val {stored_type}", key)
    with t.refuses("column 'val' is", DataError):
        t.load("scd2", [(1, bent)], merge_key=key)
    for _ in range(3):
        t.load("scd2", [(1, kept)], merge_key=key)
    assert t.rows() == [(1, kept)]


def test_names_that_differ_only_in_case_are_both_kept_or_refused(t, wh):
    select = wh.select([("upper", "lower")], Name="text", name="text")
    if wh.name == "postgres":
        t.load("create", select)
        assert t.rows('"Name", name') == [("upper", "lower")]
    else:
        with pytest.raises(DefinitionError, match=r"(?i)twice|duplicate"):
            t.load("create", select)


def test_the_names_of_our_scratch_columns_are_refused(t):
    with pytest.raises(DefinitionError, match="returns '_etl_verdict'"):
        t.set_up("scd1", "SELECT 1 AS id, 0 AS _etl_verdict")


def test_a_tables_own_update_date_is_not_taken_over(t, wh):
    t.start("append", wh.select([(1, NOON)], id="integer", update_date="instant"))
    with t.refuses("has its own 'update_date', which loads would overwrite", DefinitionError):
        t.load("overwrite", "SELECT 1 AS id")


@pytest.mark.needs("column_defaults")
@every_loader
def test_a_select_may_bring_a_column_that_the_table_computes(t, wh, action):
    stored = "" if wh.name == "duckdb" else "STORED"
    t.define(action, f"id integer, val integer, twice integer GENERATED ALWAYS AS (val * 2) {stored}")
    for val in (1, 2):
        t.load(action, f"SELECT 1 AS id, {val} AS val, {val * 2} AS twice", run_of(1))
    assert t.live(action, "id, val, twice") == [(1, 2, 4)]
    with t.refuses("computes 'twice' itself, and the SELECT has another value in 1 row", DataError):
        t.load(action, "SELECT 1 AS id, 3 AS val, 7 AS twice")


@pytest.mark.only("postgres", "mysql", "mariadb")
def test_a_select_may_bring_the_values_of_an_identity_column(t, wh):
    counter = "GENERATED ALWAYS AS IDENTITY" if wh.name == "postgres" else "AUTO_INCREMENT"
    t.define("scd1", f"id integer {counter} PRIMARY KEY, val varchar(9)")
    for val in "ab":
        t.load("scd1", [(0, val), (7, val)])
    assert t.rows() == [(0, "b"), (7, "b")]


@pytest.mark.only("mysql", "mariadb")
def test_an_invisible_column_is_compared(t):
    t.define("scd2", "id integer, val varchar(9) INVISIBLE")
    for val in "aab":
        t.load("scd2", [(1, val)])
    assert t.history() == [(1, "a", "NN"), (1, "b", "YN")]


@pytest.mark.only("mysql", "mariadb")
@pytest.mark.parametrize("action", ["create", "append", "scd2"])
def test_a_timestamp_in_an_hour_that_repeats_is_not_moved(t, wh, action):
    source, clocks_go_back = Table(wh, "source").name, 1792890000
    wh.create_schema()
    wh.sql(
        "INSERT INTO mysql.time_zone (use_leap_seconds) VALUES ('N')",
        f"INSERT INTO mysql.time_zone_name VALUES ('{wh.schema}', LAST_INSERT_ID())",
        "INSERT INTO mysql.time_zone_transition_type VALUES (LAST_INSERT_ID(), 0, 7200, 1, 'S'), "
        "(LAST_INSERT_ID(), 1, 3600, 0, 'W')",
        "INSERT INTO mysql.time_zone_transition VALUES (LAST_INSERT_ID(), 0, 0), "
        f"(LAST_INSERT_ID(), {clocks_go_back}, 1)",
        f"CREATE TABLE {source} (id integer, val timestamp NULL)",
        *(f"INSERT INTO {source} VALUES ({s}, FROM_UNIXTIME({clocks_go_back + s}))" for s in (-3601, 60, 3600)),
    )
    in_that_zone = wh.variant(init_command=f"SET time_zone = '{wh.schema}'")
    t.start(action, f"SELECT * FROM {source} WHERE id <> 60", conn_id=in_that_zone)
    with t.refuses("'val' may be misread in 1 row.*SET time_zone", DataError):
        t.load(action, f"SELECT * FROM {source}", conn_id=in_that_zone)
    t.load(action, f"SELECT * FROM {source}")
    assert set(t.rows(f"id, UNIX_TIMESTAMP(val) - {clocks_go_back}")) == {(-3601, -3601), (60, 60), (3600, 3600)}


@pytest.mark.only("postgres", "mysql", "mariadb")
@pytest.mark.parametrize("which", [0, 1])
def test_a_value_that_only_seems_to_convert_back_is_refused(t, wh, which):
    on_postgres = [("oid", "-1"), ("varchar(2)", "CAST(ROW(NULL, NULL, NULL) AS pg_timezone_abbrevs)")]
    on_mysql = [("datetime", "TIME '10:00:00'"), ("time", "CURRENT_DATE")]
    stored_type, value = (on_postgres if wh.name == "postgres" else on_mysql)[which]
    t.define("append", f"id integer, val {stored_type}")
    with t.refuses("column 'val' is", DataError):
        t.load("append", f"SELECT 1 AS id, {value} AS val")


def test_a_float_becomes_the_decimal_that_it_shows(t, wh):
    t.define("append", "id integer, val decimal(38,18)")
    t.load("append", wh.select([(1, "0.30000000000000004")], id="integer", val="double"))
    assert t.rows() == [(1, Decimal("0.30000000000000004"))]
