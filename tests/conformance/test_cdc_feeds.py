"""Feeds as CDC tools send them: several sequence columns, deletes with only a key, and partial updates."""

import itertools

import pytest

from airflow_etl_craft.errors import DataError
from tests.support.tables import MERGES, Table, counts, day, run_of

FEED = {"sequence_column": ["seen", "lsn"], "delete_when": "op = 'D'", "create_if_missing": True}


def feed(t, merge, *rows, **arguments):
    """Each row is (id, day, lsn, op, val, note)."""
    dated = [(key, day(number), *rest) for key, number, *rest in rows]
    select = t.wh.select(dated, id="integer", seen="instant", lsn="integer", op="text", val="text", note="text")
    return counts(t.load(merge, select, **FEED, **arguments))


@pytest.mark.sampled
@pytest.mark.parametrize("merge", MERGES)
def test_sequence_columns_are_compared_in_order(wh, merge):
    rows = [(1, 1, 99, "U", "first", None), (1, 2, 9, "U", "second", None), (1, 2, 10, "U", "third", None)]
    for number, batches in enumerate([[rows], *([[row] for row in order] for order in itertools.permutations(rows))]):
        t = Table(wh, f"t{number}")
        for batch in batches:
            feed(t, merge, *batch)
        assert t.live(merge) == [(1, "third")]
        if merge == "scd2":
            assert t.rows("val, valid_from, valid_to") == [("first", day(1), day(2)), ("third", day(2), None)]
    with t.refuses("'lsn' is NULL", DataError):
        feed(t, merge, (1, 3, None, "U", "x", None))


@pytest.mark.parametrize("merge", MERGES)
def test_a_delete_with_only_its_key_keeps_the_values(t, merge):
    feed(t, merge, (1, 1, 0, "U", "a", "one"), (2, 1, 0, "U", "b", "two"), (3, 1, 0, "U", "c", "three"))
    batch = [
        (1, 3, 0, "D", None, None),
        (2, 2, 0, "U", "B", None),
        (2, 3, 0, "D", None, None),
        (3, 3, 0, "D", "own", "image"),
    ]
    feed(t, merge, *batch, (4, 3, 0, "D", None, None))
    assert t.rows("id, val, note", "delete_flag = 'Y'") == [
        (1, "a", "one"),
        (2, "B", None),
        (3, "own", "image"),
        (4, None, None),
    ]
    with t.unchanged():
        feed(t, merge, *batch)


def test_a_feeds_versions_pass_on_a_column_that_it_has_lost(t, wh):
    feed(t, "scd2", (1, 1, 0, "U", "a", "old"), (1, 3, 0, "U", "c", "new"))
    rows = [(1, day(number), 0, "U", val) for number, val in ((2, "b"), (4, "d"), (5, "e"))]
    select = wh.select(rows, id="integer", seen="instant", lsn="integer", op="text", val="text")
    t.load("scd2", select, schema_evolution={"keep_missing"}, **FEED)
    assert t.rows("note, val") == [("new", "c"), ("new", "d"), ("new", "e"), ("old", "a"), ("old", "b")]


def test_preserve_target_folds_a_batch_in_order(t):
    def fold(*rows):
        return feed(t, "scd1", *rows, preserve_target=True)

    fold((1, 2, 0, "U", "a", None), (1, 1, 0, "U", "old", "one"), (2, 1, 0, "U", "b", "two"))
    assert t.rows("id, val, note") == [(1, "a", "one"), (2, "b", "two")]
    fold(
        (1, 1, 5, "U", None, "late"), (1, 3, 0, "U", "A", None), (2, 2, 1, "U", None, "TWO"), (2, 2, 2, "U", None, None)
    )
    assert t.rows("id, val, note, lsn") == [(1, "A", "one", 0), (2, "b", "TWO", 2)]
    with t.unchanged():
        assert fold((1, 2, 5, "U", None, "late"), (2, 2, 2, "U", None, None)) == {"stale": 1, "unchanged": 1}
    with t.refuses("differing rows for one key", DataError):
        fold((1, 4, 0, "U", "x", None), (1, 4, 0, "U", None, "y"), (1, 5, 0, "U", None, None))


@pytest.mark.sampled
@pytest.mark.parametrize("order", [(1, 4, 6), (1, 6, 4)], ids=str)
def test_a_delete_task_covers_older_versions_of_the_keys_that_were_live_at_its_date(t, order):
    batches = {1: [(1, 1, 0, "U", "a", None)], 6: [(1, 3, 0, "U", "b", None), (2, 3, 0, "U", "new", None)]}
    for number in order:
        if number in batches:
            feed(t, "scd2", *batches[number], run=run_of(number))
        else:
            t.load("delete", [(1, None), (2, None)], run_of(number), effective_at=day(number))
    assert t.history() == [(1, "a", "NN"), (1, "b", "NY"), (2, "new", "YN")]
