"""A merge takes one of four routes, and the rules for keys must hold on each."""

import re
from functools import partial

import pytest

from airflow_etl_craft.actions.merge.route import Route
from airflow_etl_craft.errors import DataError, DefinitionError
from tests.support.tables import MERGES, counts

both_merges = pytest.mark.parametrize("merge", MERGES)
CHECKED = {"checks": {"anything": "1 = 1"}}  # which stages the SELECT


FILL_DIRECTLY, FILL_FROM_A_STAGE, COMPARE_DIRECTLY, COMPARE_FROM_A_STAGE = Route


def on_routes(*routes):
    """Run a test on each of these routes. It fails unless `load` really takes that route."""
    needs = {
        FILL_DIRECTLY: [pytest.mark.needs("direct_inserts")],
        COMPARE_DIRECTLY: [pytest.mark.needs("direct_joins")],
    }
    return pytest.mark.parametrize(
        "route", [pytest.param(r, id=r.name.lower(), marks=needs.get(r, ())) for r in routes]
    )


every_route = on_routes(*Route)
comparing_routes = on_routes(COMPARE_DIRECTLY, COMPARE_FROM_A_STAGE)
deduping_routes = on_routes(FILL_FROM_A_STAGE, COMPARE_DIRECTLY, COMPARE_FROM_A_STAGE)


@pytest.fixture
def load(t, merge, route, log):
    taken = []

    def merge_and_note_the_route(*arguments, **options):
        try:
            return t.load(merge, *arguments, **options, **(CHECKED if route.stages else {}))
        finally:
            taken.append(re.findall(r"Route (\w+):", log())[-1])

    yield merge_and_note_the_route
    assert taken[0] == route.name


@pytest.fixture
def stored(route):
    """How many rows the table starts with."""
    return 0 if route.fills else 1


@both_merges
@every_route
def test_a_null_key_is_refused_by_column(t, wh, merge, load, stored):
    select, key = partial(wh.select, id="integer", part="text", val="text"), {"merge_key": ["id", "part"]}
    t.start(merge, select([(1, "p", "a")][:stored]), **key)
    with t.refuses("key column 'part' is NULL in 2 rows", DataError):
        load(select([(1, "p", "b"), (2, None, "b"), (3, None, "b")]), **key)


def test_a_delete_refuses_a_null_key(t):
    t.start("scd1", [(1, "a")])
    with t.refuses("key column 'id' is NULL in 1 row", DataError):
        t.load("delete", [(1, "a"), (None, "b")])


def test_a_not_null_key_column_gets_the_same_refusal(t):
    t.define("scd1", "id integer NOT NULL, val varchar(9)")
    with t.refuses("key column 'id' is NULL in 2 rows", DataError):
        t.load("scd1", [(1, "a"), (None, "b"), (None, "c")])


@both_merges
@every_route
def test_identical_rows_collapse(t, merge, load, stored):
    t.start(merge, [(1, "a")][:stored])
    result = load([(1, "a"), (1, "a"), (2, None), (2, None), (3, "c")])
    assert counts(result) == {"inserted": 3 - stored, "duplicate": 2} | ({"unchanged": 1} if stored else {})
    assert (result["source_rows"], result["target_rows"]) == (5, 3)
    assert t.rows() == [(1, "a"), (2, None), (3, "c")]
    assert len(set(t.rows("row_id"))) == len(set(t.rows("hash_key"))) == 3


@both_merges
@every_route
def test_differing_rows_with_one_key_fail(t, merge, load, stored):
    t.start(merge, [(1, "a")][:stored])
    for rows in ([(1, "a"), (1, "b")], [(1, None), (1, "a")], [(1, "b"), (1, "B")]):
        with t.refuses(r"differing rows for one key \(id=1\).*dedupe_order", DataError):
            load(rows)


@both_merges
@on_routes(FILL_DIRECTLY, FILL_FROM_A_STAGE)
def test_a_refresh_settles_repeats_and_spares_other_writers(t, merge, load):
    t.start(merge, [(1, "theirs")], shared={"writer_id": "other"})
    mine = {"shared": {"writer_id": "me"}, "full_refresh": True}
    assert counts(load([(1, "a"), (1, "a"), (2, "b")], **mine)) == {"inserted": 2, "duplicate": 1}
    with t.refuses("differing rows"):
        load([(3, "c"), (3, "d")], **mine)
    result = load([(3, "c"), (3, "c")], **mine)
    assert (counts(result), result["target_rows"]) == ({"inserted": 1, "duplicate": 1, "deleted": 2}, 2)
    assert t.rows() == [(1, "theirs"), (3, "c")]


@pytest.mark.parametrize("ids", [(-3, -2), (-(2**62), 2**62)], ids=["dense", "sparse"])
def test_repeats_are_found_among_any_ids(t, wh, ids):
    select = wh.select([(n, "a") for n in (*ids, ids[0])], id="bigint", val="text")
    assert counts(t.start("scd1", select)) == {"inserted": 2, "duplicate": 1}
    assert counts(t.load("scd1", select)) == {"unchanged": 2, "duplicate": 1}
    assert t.rows() == [(n, "a") for n in ids]


@both_merges
@every_route
def test_rows_that_differ_outside_the_compare_list_still_differ(t, wh, merge, load, stored):
    select = partial(wh.select, id="integer", val="text", note="text")
    t.start(merge, select([(1, "a", "x")][:stored]))
    with t.refuses("differing rows"):
        load(select([(1, "a", "x"), (1, "a", "y")]), merge_compare_columns="val")


@both_merges
@deduping_routes
def test_dedupe_order_picks_the_same_winner_in_any_order(t, wh, merge, load, stored):
    def dedupe(*rows, order="SEEN DESC"):
        return load(wh.select(rows, id="integer", val="text", seen="integer"), dedupe_order=order)

    t.start(merge, wh.select([(1, "old", 1)][:stored], id="integer", val="text", seen="integer"))
    rows = [(1, "old", 1), (1, "new", 2), (1, "unknown", None)]
    assert counts(dedupe(*rows)).items() >= {"updated" if stored else "inserted": 1, "duplicate": 2}.items()
    assert t.live(merge) == [(1, "new")]
    with t.unchanged():
        assert counts(dedupe(*reversed(rows))) == {"unchanged": 1, "duplicate": 2}
    with t.refuses("id=1.*tie-breaker"):
        dedupe((1, "x", 3), (1, "y", 3), (1, "z", 1))
    with t.refuses("id=1.*tie-breaker"):
        dedupe((1, "new", 2), (1, "tied with the stored row", 2))
    dedupe((1, "x", 3), (1, "y", 3), (1, "z", None), order="COALESCE(seen, NULL), val DESC")
    assert t.live(merge) == [(1, "y")]


@both_merges
@pytest.mark.parametrize("value", ["a", "c"], ids=["like one of them", "like neither"])
@comparing_routes
def test_a_table_with_two_current_rows_for_a_key_is_refused(t, merge, load, value):
    t.start(merge, [(1, "a"), (1, "b")], merge_key=["id", "val"])
    with t.refuses(r"several current rows for one key \(id=1\)"):
        load([(1, value)])


@both_merges
@comparing_routes
def test_a_snapshot_large_enough_for_the_bulk_plans(t, wh, merge, load):
    digits = f"({wh.select([(n,) for n in range(12)], n='integer')})"

    def snapshot(changed, first=0):
        ids = f"SELECT 144 * a.n + 12 * b.n + c.n + {first} AS id FROM {digits} a, {digits} b, {digits} c"
        return f"SELECT id, CASE WHEN id < {changed} THEN 'A' ELSE 'a' END AS val FROM ({ids}) ids"

    def expected(changed, first):
        return [(n, "A" if n < changed else "a") for n in range(first, first + 1728)]

    t.start(merge, snapshot(0))
    for changed, first, updated in ((10, 2, 8), (1000, 4, 990)):
        result = load(snapshot(changed, first), delete_missing=True)
        inserted = 2 + updated * (merge == "scd2")
        assert counts(result) == {"updated": updated, "inserted": inserted, "deleted": 2, "unchanged": 1726 - updated}
        assert t.live(merge) == expected(changed, first)
        assert result["target_rows"] == len(set(t.rows("row_id"))) == len(t.rows())


@both_merges
@pytest.mark.parametrize("hard_delete", [False, True])
def test_a_delete_may_select_everything_from_the_table(t, merge, hard_delete):
    t.start(merge, [(1, "a"), (2, "b")])
    assert counts(t.load("delete", f"SELECT * FROM {t.name} WHERE id = 1", hard_delete=hard_delete)) == {"deleted": 1}
    assert t.live(merge) == [(2, "b")]


@both_merges
@deduping_routes
def test_keys_that_share_a_long_start_stay_apart(t, wh, merge, load, stored):
    def select(*rows):
        return " UNION ALL ".join(f"SELECT '{'x' * 1100}{end}' AS id, {val} AS val" for end, val in rows)

    t.set_up(merge, select(("a", 1)))
    if stored:
        t.load(merge, select(("a", 1)))
    load(select(("a", 1), ("b", 2), ("a", 3), ("b", 4)), dedupe_order="val DESC")
    assert t.live(merge, "val") == [(3,), (4,)]


@pytest.mark.only("mysql", "mariadb")
def test_an_order_that_the_server_would_cut_short_is_refused(t):
    select = " UNION ALL ".join(f"SELECT 1 AS id, '{'x' * 1100}{end}' AS val" for end in "ab")
    t.set_up("scd1", select)
    with t.refuses("share the first 250 characters of 'val'", DataError):
        t.load("scd1", select, dedupe_order="val DESC")


@both_merges
@pytest.mark.parametrize("rows", [[], [(1, "a")]], ids=["empty", "filled"])
def test_a_misspelt_dedupe_order_fails_before_any_key_repeats(t, merge, rows):
    t.start(merge, rows)
    with t.refuses("dedupe_order.*vla", DefinitionError):
        t.load(merge, [(1, "b")], dedupe_order="vla DESC")


@both_merges
@pytest.mark.parametrize("hard_delete", [False, True])
def test_a_delete_may_go_by_an_audit_column(t, merge, hard_delete):
    t.start(merge, [(1, "a")], dag="mistaken")
    t.load(merge, [(2, "b")])
    t.load("delete", "SELECT 'mistaken' AS pipeline_id", merge_key="pipeline_id", hard_delete=hard_delete)
    assert t.live(merge) == [(2, "b")]
