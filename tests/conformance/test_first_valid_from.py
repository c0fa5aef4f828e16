"""first_valid_from. The model test has it in every order of runs."""

import itertools

import pytest

from airflow_etl_craft.audit import BEGINNING_OF_TIME as EVER
from tests.support.tables import Table, counts, day, run_of

FIRST = {"first_valid_from": "1900-01-01", "create_if_missing": True}


def load(t, number, *rows, **arguments):
    return counts(t.load("scd2", rows, run_of(number), **{"effective_at": day(number), **FIRST, **arguments}))


def intervals(t):
    t.history()
    return t.rows("id, valid_from, valid_to, val")


def test_only_a_keys_first_version_starts_there(t):
    load(t, 1, (1, "a"))
    t.load("delete", [(1, None)], run_of(2), effective_at=day(2))
    assert load(t, 3, (1, "a"), (2, "late")) == {"inserted": 2}
    load(t, 4, (2, "changed"))
    assert intervals(t) == [
        (1, EVER, day(2), "a"),
        (1, day(3), None, "a"),
        (2, EVER, day(4), "late"),
        (2, day(4), None, "changed"),
    ]


def test_an_older_date_takes_over_the_start(t):
    load(t, 3, (1, "c"), (2, "same"))
    t.load("delete", [(1, None)], run_of(1), effective_at=day(1))
    load(t, 2, (1, "b"), (2, "same"))
    assert intervals(t) == [(1, EVER, day(3), "b"), (1, day(3), None, "c"), (2, EVER, None, "same")]


def test_it_reaches_the_keys_that_the_table_has_already(t, wh):
    load(t, 1, (1, "a"), (2, "b"), first_valid_from=None)
    load(t, 2, (1, "A"), first_valid_from=None)
    with t.unchanged():
        load(t, 3, (2, "B"), dry_run=True)
    more = wh.select([(2, "B", 7)], id="integer", val="text", more="integer")
    t.load("scd2", more, run_of(3), effective_at=day(3), schema_evolution=True, **FIRST)
    assert [row[1] for row in intervals(t)] == [EVER, day(2), EVER, day(3)]
    t.load("scd2", more, run_of(4), effective_at=day(4), first_valid_from=day(-9))
    assert [row[1] for row in intervals(t)] == [day(-9), day(2), day(-9), day(3)]


def test_without_effective_at(t):
    t.load("scd2", [(1, "a")], **FIRST)
    t.load("scd2", [(1, "b"), (2, "c")], **FIRST)
    assert t.rows("id, val", "valid_from < create_date") == [(1, "a"), (2, "c")]


@pytest.mark.sampled
@pytest.mark.parametrize("order", list(itertools.permutations((1, 2, 3))), ids=str)
def test_a_feed_in_any_order(wh, order):
    t = Table(wh)
    for number in (*order, order[0]):
        change = wh.select([(1, f"v{number}", day(number))], id="integer", val="text", seen="instant")
        t.load("scd2", change, sequence_column="seen", **FIRST)
    assert intervals(t) == [(1, EVER, day(2), "v1"), (1, day(2), day(3), "v2"), (1, day(3), None, "v3")]
