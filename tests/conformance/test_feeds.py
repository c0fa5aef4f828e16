"""sequence_column and delete_when."""

import itertools
import random

import pytest

from airflow_etl_craft.errors import DataError, DefinitionError
from tests.support.tables import MERGES, Table, counts, day, run_of

FEED = {"sequence_column": "seen", "delete_when": "val = 'D'"}


def changes(wh, *rows, seen="instant"):
    dated = [(key, val, number and day(number)) for key, val, number in rows]
    return wh.select(dated, id="integer", val="text", seen=seen)


def feed(t, merge, *rows, run=None, **arguments):
    return counts(t.load(merge, changes(t.wh, *rows), run, **FEED, **arguments))


def versions(t):
    found = t.rows("id, valid_from, valid_to, val, active_flag, delete_flag")
    return [
        (key, val, starts.day, ends and ends.day, active + deleted) for key, starts, ends, val, active, deleted in found
    ]


def test_scd1_keeps_the_greatest_value_whichever_run_brings_it(t, wh):
    t.set_up("scd1", changes(wh))
    assert feed(t, "scd1", (1, "b", 2), (1, "a", 1), run=run_of(9)) == {"inserted": 1, "duplicate": 1}
    assert feed(t, "scd1", (1, "c", 3), run=run_of(1)) == {"updated": 1}
    assert feed(t, "scd1", (1, "a", 1)) == {"stale": 1}
    assert feed(t, "scd1", (1, "corrected", 3)) == {"updated": 1}
    assert t.rows("id, val, seen") == [(1, "corrected", day(3))]


def test_scd1_deletes_hold_until_a_newer_row(t, wh):
    t.set_up("scd1", changes(wh))
    feed(t, "scd1", (1, "a", 1))
    assert feed(t, "scd1", (1, "D", 3), (2, "D", 3)) == {"deleted": 2}
    with t.unchanged():
        assert feed(t, "scd1", (1, "b", 2), (2, "b", 2)) == {"stale": 2}
        assert feed(t, "scd1", (1, "D", 3)) == {"unchanged": 1}
    assert feed(t, "scd1", (1, "c", 4)) == {"updated": 1}
    assert t.rows("id, val, delete_flag") == [(1, "c", "N"), (2, "D", "Y")]


def test_scd2_slots_late_rows_into_history(t, wh):
    t.set_up("scd2", changes(wh))
    assert feed(t, "scd2", (1, "b", 2), (1, "f", 6)) == {"inserted": 2}
    assert feed(t, "scd2", (1, "D", 4), (1, "a", 1), (1, "b", 2)) == {
        "inserted": 1,
        "updated": 1,
        "deleted": 1,
        "unchanged": 1,
    }
    assert versions(t) == [(1, "a", 1, 2, "NN"), (1, "b", 2, 4, "NN"), (1, "D", 4, 4, "NY"), (1, "f", 6, None, "YN")]
    ids = t.rows("valid_from, row_id")
    assert feed(t, "scd2", (1, "e", 4), (1, "D", 6)) == {"updated": 1, "deleted": 1}
    assert versions(t) == [(1, "a", 1, 2, "NN"), (1, "b", 2, 4, "NN"), (1, "e", 4, 6, "NN"), (1, "D", 6, 6, "NY")]
    assert t.rows("valid_from, row_id") == ids


def test_a_feed_keeps_the_gap_that_a_delete_task_made(t, wh):
    t.start("scd2", changes(wh, (1, "a", 2)), sequence_column="seen")
    t.load("delete", [(1, None)], effective_at=day(3))
    t.load("scd2", changes(wh, (1, "b", 5)), sequence_column="seen")
    assert versions(t) == [(1, "a", 2, 3, "NY"), (1, "b", 5, None, "YN")]


def test_a_date_starts_its_version_at_midnight_utc(t, wh):
    select = wh.select([(1, day(2).date())], id="integer", seen="date")
    t.set_up("scd2", select)
    t.load("scd2", select, sequence_column="seen", **wh.in_tokyo())
    assert t.rows("valid_from") == [(day(2),)]


@pytest.mark.parametrize("merge", MERGES)
def test_a_feed_refuses_rows_that_it_cannot_order(t, wh, merge):
    t.set_up(merge, changes(wh))
    with t.refuses("'seen' is NULL in 1 row", DataError):
        feed(t, merge, (1, "a", None))
    with t.refuses("differing rows for one key", DataError):
        feed(t, merge, (1, "a", 1), (1, "b", 1))
    feed(t, merge, (1, "a", 1), (1, "b", 1), dedupe_order="val DESC")
    assert t.rows() == [(1, "b")]


def test_only_scd1_takes_a_sequence_that_is_no_time(t, wh):
    select = wh.select([(1, "a", 2), (1, "b", 10)], id="integer", val="text", n="integer")
    t.start("scd1", select, sequence_column="n")
    assert t.rows() == [(1, "b")]
    with pytest.raises(DefinitionError, match="becomes valid_from"):
        Table(wh, "history").start("scd2", select, sequence_column="n")


@pytest.mark.sampled
@pytest.mark.parametrize("merge", MERGES)
@pytest.mark.parametrize("seed", range(3))
def test_order_batching_and_repeats_change_nothing(t, wh, merge, seed):
    chance = random.Random(seed)
    slots = chance.sample(list(itertools.product(range(4), range(1, 8))), 16)
    rows = [(key, chance.choice(["a", "b", "D", None]), number) for key, number in slots]
    arrivals = rows + chance.sample(rows, 6)
    chance.shuffle(arrivals)
    cuts = [0, *sorted(chance.sample(range(1, len(arrivals)), 4)), len(arrivals)]
    t.set_up(merge, changes(wh), shared=True)
    feed(t, merge, *rows, shared={"writer_id": "at once"})
    for start, end in itertools.pairwise(cuts):
        feed(t, merge, *arrivals[start:end], shared={"writer_id": "in pieces"}, run=run_of(chance.randrange(1, 9)))
    columns = "id, seen, val, delete_flag, hash_key" + (
        ", active_flag, valid_from, valid_to" if merge == "scd2" else ""
    )
    at_once, in_pieces = (t.rows(columns, f"_etl_craft_writer = '{name}'") for name in ("at once", "in pieces"))
    assert at_once == in_pieces
    assert len(at_once) == len(rows if merge == "scd2" else {row[0] for row in rows})


@pytest.mark.parametrize("merge", MERGES)
def test_the_stored_row_takes_part_in_dedupe_order(t, wh, merge):
    def load(*lsns):
        rows = [(1, f"lsn {lsn}", day(1), lsn) for lsn in lsns]
        select = wh.select(rows, id="integer", val="text", seen="instant", lsn="integer")
        return counts(t.start(merge, select, sequence_column="seen", dedupe_order="lsn DESC"))

    load(1, 2)
    with t.unchanged():
        assert load(1) == load(None) == {"stale": 1}
        assert load(2) == {"unchanged": 1}
    assert load(3) == {"updated": 1}
    assert t.rows() == [(1, "lsn 3")]


def test_a_key_that_a_task_deleted_stays_deleted_in_scd1(t, wh):
    t.set_up("scd1", changes(wh))
    feed(t, "scd1", (1, "a", 1), run=run_of(4))
    t.load("delete", [(1, None)], run_of(5))
    with t.unchanged():
        assert feed(t, "scd1", (1, "a", 1), run=run_of(4)) == {"stale": 1}
        assert feed(t, "scd1", (1, "late", 3), run=run_of(6)) == {"stale": 1}
    assert feed(t, "scd1", (1, "back", 6), run=run_of(7)) == {"updated": 1}
    assert t.live("scd1") == [(1, "back")]


def test_the_runs_date_a_delete_when_the_sequence_is_no_time(t, wh):
    def load(n, run):
        select = wh.select([(1, n)], id="integer", n="integer")
        return counts(t.start("scd1", select, run_of(run), sequence_column="n"))

    load(1, run=3)
    t.load("delete", [(1, None)], run_of(5))
    with t.unchanged():
        assert load(1, run=6) == load(2, run=4) == {"stale": 1}
    assert load(2, run=6) == {"updated": 1}
    assert t.live("scd1", "n") == [(2,)]


def test_a_key_that_a_task_deleted_stays_deleted_in_scd2(t, wh):
    t.set_up("scd2", changes(wh))
    feed(t, "scd2", (1, "a", 1), run=run_of(4))
    t.load("delete", [(1, None)], run_of(5), effective_at=day(5))
    with t.unchanged():
        assert feed(t, "scd2", (1, "a", 1), run=run_of(4)) == {"unchanged": 1}
    assert feed(t, "scd2", (1, "A", 1)) == {"updated": 1}
    assert versions(t) == [(1, "A", 1, 5, "NY")]
    assert feed(t, "scd2", (1, "late", 3)) == {"inserted": 1, "updated": 1}
    assert versions(t) == [(1, "A", 1, 3, "NN"), (1, "late", 3, 5, "NY")]
    feed(t, "scd2", (1, "later", 4), (1, "back", 5))
    assert versions(t)[1:] == [(1, "late", 3, 4, "NN"), (1, "later", 4, 5, "NY"), (1, "back", 5, None, "YN")]


def test_a_version_deleted_as_it_started_stays_deleted_when_corrected(t, wh):
    t.start("scd2", changes(wh, (1, "a", 2)), **FEED)
    t.load("delete", [(1, None)], effective_at=day(2))
    assert feed(t, "scd2", (1, "a", 2)) == {"unchanged": 1}
    feed(t, "scd2", (1, "A", 2))
    assert versions(t) == [(1, "A", 2, 2, "NY")]


@pytest.mark.only("duckdb")
def test_a_sequence_finer_than_valid_from_is_refused(t):
    def select(fraction):
        return f"SELECT 1 AS id, '{fraction}' AS val, TIMESTAMP_NS '2027-01-01 00:00:00.{fraction}' AS seen"

    t.start("scd2", select("123456000"), sequence_column="seen")
    with t.refuses("'valid_from' is .* but TIMESTAMP_NS in the SELECT", DataError):
        t.load("scd2", select("123456200"), sequence_column="seen")


@pytest.mark.parametrize("merge", MERGES)
def test_the_sequence_may_be_a_new_column(t, wh, merge):
    t.start(merge, [(1, "a"), (2, "b")], **({"effective_at": day(1)} if merge == "scd2" else {}))
    feed(t, merge, (1, "A", 2), (3, "c", 2), schema_evolution=True)
    assert t.live(merge, "id, val, seen") == [(1, "A", day(2)), (2, "b", None), (3, "c", day(2))]
