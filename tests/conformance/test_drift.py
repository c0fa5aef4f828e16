"""schema_evolution: widening columns, and columns that the SELECT has lost."""

from datetime import datetime
from decimal import Decimal

import pytest

from airflow_etl_craft.errors import DataError, DefinitionError
from tests.support.tables import LOADERS, MERGES, Table, counts, day, run_of

KEEP = {"schema_evolution": {"keep_missing"}}
NOT_TRINO = ("duckdb", "postgres", "mysql", "mariadb")
WIDENINGS = {
    "integer": ("integer", 1, "bigint", 2**40),
    "digits": ("decimal(4,2)", Decimal("1.25"), "decimal(12,2)", Decimal("123456.75")),
}
MORE_WIDENINGS = {
    "scale": ("decimal(10,1)", Decimal("123456789.5"), "decimal(5,3)", Decimal("1.125")),
    "fraction": ("integer", 2**31 - 1, "decimal(3,2)", Decimal("1.25")),
}


def widen(t, action, narrow, old, wide, new):
    t.define(action, f"id integer, val {narrow}")
    t.load(
        action, t.wh.select([(1, old), (2, old)], id="integer", val=wide if narrow.startswith("varchar") else narrow)
    )
    rows = t.wh.select([(2, new)], id="integer", val=wide)
    with t.refuses("Widen the column", DataError):
        t.load(action, rows, schema_evolution={"add"})
    with t.unchanged():
        assert t.load(action, rows, schema_evolution=True, dry_run=True)["source_rows"] == 1
    t.load(action, rows, schema_evolution=True)
    expected = {"overwrite": [], "append": [(1, old), (2, old)]}.get(action, [(1, old)])
    assert sorted(t.live(action)) == sorted([*expected, (2, new)])


@pytest.mark.parametrize("action", LOADERS)
def test_a_wider_number_widens_the_column(t, action):
    widen(t, action, *WIDENINGS["integer"])


def test_a_rerun_that_widens_a_column_still_replaces_its_batch(t, wh):
    t.define("append", "id integer, val integer")
    for value in (1, 2**40):
        t.load("append", wh.select([(1, value)], id="integer", val="bigint"), run_of(1), schema_evolution=True)
    assert t.rows() == [(1, 2**40)]


def test_more_digits_widen_a_decimal(t):
    widen(t, "scd2", *WIDENINGS["digits"])


@pytest.mark.only(*NOT_TRINO)
@pytest.mark.parametrize("name", MORE_WIDENINGS)
def test_the_wider_type_holds_the_old_values_too(t, name):
    widen(t, "scd1", *MORE_WIDENINGS[name])


@pytest.mark.only("postgres", "mysql", "mariadb")
def test_longer_text_and_finer_times_widen_the_column_and_keep_its_settings(t, wh):
    coarse = "timestamp(0)" if wh.name == "postgres" else "datetime"
    t.define("append", f"id integer, val varchar(3) NOT NULL DEFAULT 'abc', seen {coarse}")
    wh.sql(f"CREATE VIEW {wh.schema}.v AS SELECT val FROM {t.name}")
    time = datetime(2027, 1, 1, 0, 0, 0, 123456)
    t.load(
        "append",
        wh.select([(1, "long enough", time)], id="integer", val="text", seen="timestamp"),
        schema_evolution=True,
    )
    t.load("append", "SELECT 2 AS id")
    assert Table(wh, "v").rows("val") == [("abc",), ("long enough",)]
    assert t.rows("seen", "id = 1")[0][0].microsecond == 123456


@pytest.mark.only(*NOT_TRINO)
def test_an_enum_gets_new_labels(t, wh):
    wh.create_schema()
    enum = "ENUM('b', 'it''s')"
    if wh.name == "postgres":
        wh.sql(f"CREATE TYPE {wh.schema}.choice AS {enum}")
    t.define("scd1", f"id integer, val {f'{wh.schema}.choice' if wh.name == 'postgres' else enum}")
    t.load("scd1", [(1, "it's"), (2, "b")])
    assert counts(t.load("scd1", [(1, "it's"), (2, "a's")], schema_evolution=True)) == {"unchanged": 1, "updated": 1}
    assert t.rows() == [(1, "it's"), (2, "a's")]


def test_a_column_is_left_alone_while_the_values_fit_or_a_check_fails(t, wh):
    t.define("append", "id integer, val integer")
    t.load("append", wh.select([(1, 1)], id="integer", val="bigint"), schema_evolution=True)
    large = wh.select([(2, 2**40)], id="integer", val="bigint")
    with t.refuses("checks failed", DataError):
        t.load("append", large, schema_evolution=True, checks={"first": "id = 1"})
    with t.refuses("Widen the column", DataError):
        t.load("append", large)


def whole(wh, *rows):
    return wh.select(rows, id="integer", val="text", note="text")


@pytest.mark.parametrize("merge", MERGES)
def test_a_missing_columns_values_stay(t, wh, merge):
    t.start(merge, whole(wh, (1, "a", "one"), (2, "b", "two"), (3, "c", "three")))
    t.load("delete", [(3, None)])
    rows = [(1, "a"), (2, "B"), (3, "c"), (4, "d")]
    with t.refuses("lacks 'note'.*keep_missing", DefinitionError):
        t.load(merge, rows, schema_evolution=True)
    assert t.load(merge, rows, merge_compare_columns=["val", "note"], **KEEP)["unchanged_rows"] == 1
    assert t.live(merge, "id, val, note") == [(1, "a", "one"), (2, "B", "two"), (3, "c", "three"), (4, "d", None)]


@pytest.mark.needs("column_defaults")
def test_a_new_key_gets_a_missing_columns_default(t, wh):
    t.define("scd2", f"id integer, val {wh.type('text')}, note {wh.type('text')} DEFAULT 'none'")
    t.load("scd2", whole(wh, (1, "a", "one")))
    t.load("scd2", [(1, "A"), (2, "b")], **KEEP)
    assert t.live("scd2", "id, note") == [(1, "one"), (2, "none")]


def test_a_slotted_version_takes_its_predecessors_value(t, wh):
    t.set_up("scd2", whole(wh))
    for number, note in ((1, "old"), (3, "old"), (4, "new")):
        t.load("scd2", whole(wh, (1, "a", note)), run_of(number), effective_at=day(number))
    t.load("scd2", [(1, "b")], run_of(2), effective_at=day(2), **KEEP)
    assert [version[:2] for version in t.history("val, note")] == [
        ("a", "old"),
        ("b", "old"),
        ("a", "old"),
        ("a", "new"),
    ]


@pytest.mark.parametrize("merge", MERGES)
def test_an_older_run_does_not_guess_what_a_later_one_would_have_kept(t, wh, merge):
    def load(number, rows, **arguments):
        t.load(merge, rows, run_of(number), **arguments, **({"effective_at": day(number)} if merge == "scd2" else {}))

    load(1, whole(wh, (1, "a", "old")), create_if_missing=True)
    load(3, [(1, "c")], **KEEP)
    with t.refuses("keep_missing need", DefinitionError):
        load(2, whole(wh, (1, "b", "new")))
    load(2, [(1, "b")], **KEEP)
    assert t.live(merge, "val, note") == [("c", "old")]
