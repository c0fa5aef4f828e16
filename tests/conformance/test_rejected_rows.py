"""Check, Unique and RowCount, and the rows that they reject."""

import itertools

import pytest

from airflow_etl_craft.checks import Check, RowCount, Unique
from airflow_etl_craft.errors import DataError, DefinitionError
from tests.support.tables import LOADERS, MERGES, Table, counts, day, run_of

NOT_BAD = {"not bad": Check("val <> 'bad'", on_fail="reject")}


@pytest.fixture
def rejected(wh):
    return Table(wh, "t_rejected")


def load(t, action, number, rows, **arguments):
    arguments = {"checks": NOT_BAD, **({} if action == "create" else {"create_if_missing": True}), **arguments}
    return t.load(action, rows, run_of(number), **arguments)


@pytest.mark.parametrize("action", ["create", *LOADERS])
def test_a_bad_row_is_set_aside_and_a_retry_replaces_it(t, rejected, action):
    for _ in range(2):
        result = load(t, action, 1, [(1, "a"), (2, "bad")])
        assert (result["source_rows"], result["rejected_rows"]) == (2, 1)
    assert rejected.columns() == [
        "id",
        "val",
        "rejected_for",
        "pipeline_run_id",
        "pipeline_id",
        "task_run_id",
        "create_date",
        "row_id",
    ]
    assert rejected.rows("id, val, rejected_for, pipeline_run_id") == [(2, "bad", "not bad", "day_1")]
    assert t.live(action) == [(1, "a")]
    assert load(t, action, 1, [(1, "a"), (2, "fixed")])["rejected_rows"] == 0
    assert (t.live(action), rejected.rows()) == ([(1, "a"), (2, "fixed")], [])
    load(t, action, 2, [(3, "bad")])
    load(t, action, 3, [(4, None)])
    assert rejected.rows("id, pipeline_run_id") == [(3, "day_2"), (4, "day_3")]


def test_every_check_that_a_row_fails_is_named(t, wh, log):
    checks = {
        "it's small": Check("id < {{ params.most }}", on_fail="reject"),
        "one each": Unique("val", on_fail="reject"),
        "odd": Check("id IN (1, 3, 5)", on_fail="warn"),
        "many": RowCount(min=100, on_fail="warn"),
    }
    rows = [(1, "a"), (2, "A"), (3, "twin"), (4, None), (5, None), (9, "twin")]
    load(t, "append", 1, rows, checks=checks, max_rejected=0.5, params={"most": 9}, reject_table=f"{wh.schema}.bin")
    assert Table(wh, "bin").rows("id, rejected_for") == [(3, "one each"), (9, "it's small, one each")]
    assert t.rows("id") == [(1,), (2,), (4,), (5,)]
    assert "'odd' on 3 rows" in log()
    assert "'many', as the SELECT returned 6 rows" in log()


def test_a_load_that_fails_rejects_nothing(t, rejected):
    load(t, "scd1", 1, [(1, "a")])
    good = [(n, "a") for n in range(10, 28)]
    with rejected.unchanged():
        with t.refuses(r"reject 2 of 19 rows \(11%\), more than max_rejected=0.1", DataError):
            load(t, "scd1", 2, [(2, "bad"), (3, "bad"), *good[1:]])
        with t.refuses(r"'one each' on 2 rows \(keys id=1\); 'few', as the SELECT returned 3 rows", DataError):
            load(
                t,
                "scd1",
                2,
                [(1, "a"), (1, "b"), (2, "bad")],
                checks={**NOT_BAD, "one each": Unique("id"), "few": RowCount(max=2)},
            )
        with t.refuses("differing rows for one key", DataError):
            load(t, "scd1", 2, [(1, "a"), (1, "b"), (2, "bad")])
    assert load(t, "scd1", 2, [(2, "bad"), (3, "bad"), *good])["rejected_rows"] == 2


def test_a_row_that_the_table_could_not_hold_can_be_rejected(t, wh, rejected):
    t.set_up("scd1")
    rows = wh.select([("1", "a"), ("one", "bad"), (None, "bad")], id="text", val="text")
    assert counts(load(t, "scd1", 1, rows, max_rejected=1, delete_missing=True)) == {"inserted": 1, "rejected": 2}
    assert rejected.rows("id") == [("one",), (None,)]


@pytest.mark.sampled
@pytest.mark.parametrize("merge", MERGES)
@pytest.mark.parametrize("order", list(itertools.permutations((1, 2, 3))), ids=str)
def test_a_rejected_key_is_not_missing_in_any_order(t, merge, order):
    snapshots = {1: [(1, "a"), (3, "c")], 2: [(1, "b"), (2, "new"), (3, "bad")], 3: [(1, "bad"), (2, "bad")]}
    for number in order:
        dated = {"effective_at": day(number)} if merge == "scd2" else {}
        load(t, merge, number, snapshots[number], delete_missing=True, max_missing=1, max_rejected=1, **dated)
    assert t.live(merge) == [(1, "b"), (2, "new")]
    if merge == "scd2":
        assert t.rows("valid_from, valid_to", "id = 3") == [(day(1), day(3))]


@pytest.mark.parametrize("merge", MERGES)
@pytest.mark.parametrize("order", [(1, 2), (2, 1)], ids=str)
def test_a_refresh_does_not_spare_a_rejected_key(t, merge, order):
    snapshots = {1: [(1, "a"), (2, "b")], 2: [(1, "a"), (2, "bad")]}
    for number in order:
        dated = {"effective_at": day(number)} if merge == "scd2" else {}
        load(t, merge, number, snapshots[number], delete_missing=True, full_refresh=number == 2, **dated)
    assert t.rows() == [(1, "a")]


def test_the_reject_table_follows_the_select(t, wh, rejected):
    load(t, "create", 1, [(1, "bad"), (2, "b")], audit_prefix="_")
    load(t, "create", 2, wh.select([(2**40, "bad", "x")], id="bigint", val="text", create_date="text"))
    assert rejected.rows("id, create_date, _pipeline_run_id") == [(1, None, "day_1"), (2**40, "x", "day_2")]


def test_a_dry_run_counts_them_and_makes_no_table(t, wh):
    t.set_up("append")
    with t.unchanged():
        assert counts(load(t, "append", 1, [(1, "a"), (2, "bad")], dry_run=True)) == {"inserted": 1, "rejected": 1}


def test_writers_keep_their_own_rejected_rows(t, rejected):
    for writer, key in (("eu", 1), ("us", 2), ("eu", 3)):
        load(t, "overwrite", 1, [(key, "bad")], task_id=writer, shared={"writer_id": writer})
    assert rejected.rows("id") == [(2,), (3,)]


def test_another_table_is_not_taken_for_the_reject_table(t, rejected):
    rejected.load("create", [(1, "precious")])
    t.set_up("append")
    with rejected.refuses("not for rejected rows. Name another in reject_table", DefinitionError):
        load(t, "append", 1, [(2, "bad")])
