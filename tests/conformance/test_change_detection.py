import hashlib
from datetime import UTC, date, datetime

import pytest

from tests.support.tables import MERGES, Table, counts


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


@pytest.mark.unsampled
def test_hashes_are_the_same_on_every_warehouse(t, wh):
    """These values are a stored format. A change to them needs a migration."""
    types = {
        "id": "integer",
        "Name": "text",
        "n": "bigint",
        "price": "decimal(12,3)",
        "share": "decimal(2,2)",
        "ok": "boolean",
        "born": "date",
        "seen": "timestamp",
        "at": "instant",
    }
    noon, nearly = datetime(2027, 1, 4, 12, 0), datetime(2027, 1, 4, 23, 59, 50, 120000, UTC)
    rows = [
        (1, "Zoë; 東京 🙂\\", -7, 100, 0.5, True, date(1999, 12, 31), noon, nearly),
        (2, "", 0, -1.25, 0, False, None, nearly.replace(tzinfo=None), noon.replace(tzinfo=UTC)),
        (3, *[None] * 8),
    ]
    t.set_up("scd1", wh.select(rows, **types))
    t.load("scd1", wh.select(rows, **types), **wh.in_tokyo())
    # A first load and a comparison each spell the hash in their own statement.
    t.load("scd1", wh.select([(key + 3, *values) for key, *values in rows], **types), **wh.in_tokyo())
    first = (
        ";at=2027-01-04 23:59:50.12;born=1999-12-31;n=-7;name=Zoë;; 東京 🙂\\;ok=1;price=100"
        ";seen=2027-01-04 12:00:00;share=0.5"
    )
    second = ";at=2027-01-04 12:00:00;n=0;name=;ok=0;price=-1.25;seen=2027-01-04 23:59:50.12;share=0"
    hashes = [md5(first), md5(second), "d41d8cd98f00b204e9800998ecf8427e"]
    assert t.rows("id, hash_key") == list(enumerate(hashes * 2, start=1))


def test_values_that_look_alike_are_changes_with_their_own_hashes(t, wh):
    pairs = [("x|", "y"), ("x", "|y"), ("x;b=y", None), ("x", "y"), (None, "a"), ("a", None), ("a", ""), ("A", "")]
    t.set_up("scd2", wh.select([], id="integer", a="text", b="text"))
    for pair in pairs:
        t.load("scd2", wh.select([(1, *pair)], id="integer", a="text", b="text"))
    assert [version[:2] for version in t.history("a, b")] == pairs
    assert len(set(t.rows("hash_key"))) == len(pairs)


def test_floats_are_compared_to_the_last_bit(t, wh):
    tenth, fifth, three_tenths = (wh.value(text, "double") for text in ("0.1", "0.2", "0.3"))
    t.start("scd2", f"SELECT 1 AS id, {three_tenths} AS val")
    t.load("scd2", f"SELECT 1 AS id, {tenth} + {fifth} AS val", **wh.in_tokyo())
    assert t.history() == [(1, 0.3, "NN"), (1, 0.1 + 0.2, "YN")]
    assert len(set(t.rows("hash_key"))) == 2


def test_equal_values_in_other_clothes_make_no_version(t, wh):
    at = datetime(2027, 1, 4, 20, tzinfo=UTC)
    t.start("scd2", wh.select([(1, 1.5, 7, at)], id="integer", a="decimal(5,1)", b="integer", c="instant"))
    again = wh.select([(at, 7, 1.5, 1)], c="instant", b="bigint", a="decimal(9,2)", id="bigint")
    with t.unchanged():
        for columns in (None, ["c", "b", "a"], ["a"]):
            assert counts(t.load("scd2", again, merge_compare_columns=columns, **wh.in_tokyo())) == {"unchanged": 1}


def test_only_compared_columns_make_a_change(t, wh):
    def load(*row, compare="val"):
        select = wh.select([row], id="integer", val="text", note="text")
        return counts(t.load("scd1", select, merge_compare_columns=compare))

    t.set_up("scd1", wh.select([], id="integer", val="text", note="text"))
    load(1, "a", "x")
    assert load(1, "a", "y") == {"unchanged": 1}
    assert load(1, "b", "z") == {"updated": 1}
    assert t.rows("val, note, hash_key") == [("b", "z", md5(";val=b"))]
    # The new list gives the stored hash, but the row has changed.
    assert load(1, "b", None, compare=None) == {"updated": 1}
    assert t.rows("val, note, hash_key") == [("b", None, md5(";val=b"))]


def test_a_new_empty_column_makes_no_history(t, wh):
    t.start("scd2", [(n, "a") for n in range(20)])
    wider = wh.select([(n, "a", "x" if n == 7 else None) for n in range(20)], id="integer", val="text", more="text")
    assert counts(t.load("scd2", wider, schema_evolution=True)) == {"inserted": 1, "updated": 1, "unchanged": 19}
    assert t.rows("id, more, active_flag", "id = 7") == [(7, "x", "Y"), (7, None, "N")]


@pytest.mark.needs("case_insensitive_collation")
@pytest.mark.parametrize("merge", MERGES)
def test_collations_hide_nothing(t, wh, merge):
    loose = (wh.create_schema(), wh.case_insensitive_text)[1]
    t.define(merge, f"id {loose}, val {loose}")
    source = Table(wh, "source").name
    wh.sql(f"CREATE TABLE {source} (id {loose}, val {loose})")
    for val in ("Bob", "BOB", "BOB "):
        wh.sql(f"TRUNCATE {source}", f"INSERT INTO {source} VALUES ('a', '{val}'), ('A', 'x'), ('a ', 'y')")
        assert counts(t.load(merge, f"SELECT * FROM {source}")).get("updated", 0) == (val != "Bob")
    t.load("delete", wh.select([("A",)], id="text"))
    assert t.live(merge) == [("a", "BOB "), ("a ", "y")]
    assert len(t.rows()) == (5 if merge == "scd2" else 3)


def changes_once(t, before, after):
    t.start("scd2", f"SELECT 1 AS id, {before} AS val")
    assert counts(t.load("scd2", f"SELECT 1 AS id, {before} AS val")) == {"unchanged": 1}
    assert counts(t.load("scd2", f"SELECT 1 AS id, {after} AS val")) == {"inserted": 1, "updated": 1}
    assert len(set(t.rows("hash_key")) - {(None,), (md5(""),)}) == 2


@pytest.mark.parametrize("kind", ["json", "uuid", "binary", "time"])
def test_other_types_work(t, wh, kind):
    on_mysql = wh.name in ("mysql", "mariadb")
    as_json = "JSON_OBJECT('a', {})" if on_mysql else "JSON '{{\"a\": {}}}'"
    spelling = {
        "json": as_json,
        "uuid": "{}" if on_mysql else "CAST('00000000-0000-0000-0000-00000000000{}' AS uuid)",
        "binary": wh.value("{}", "binary"),
        "time": "CAST('12:00:0{}' AS time)",
    }[kind]
    if kind == "uuid" and on_mysql:
        spelling = "UNHEX('ff00000000000000000000000000000{}')"
    changes_once(t, spelling.format(1), spelling.format(2))


@pytest.mark.needs("nested_types")
def test_arrays_work(t):
    changes_once(t, "ARRAY['a, b', NULL]", "ARRAY['a', 'b', NULL]")


def test_a_wide_row_is_hashed_whole(t, wh):
    names = sorted(f"c{n}" for n in range(130))
    t.start("scd1", wh.select([[1] * 131], id="integer", **dict.fromkeys(names, "integer")))
    assert t.rows("hash_key") == [(md5("".join(f";{name}=1" for name in names)),)]
