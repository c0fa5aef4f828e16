"""A run that lands after a later one leaves the table as date order would."""

from functools import partial

import pytest
from airflow.sdk import DAG

from airflow_etl_craft.testing import LocalRun
from tests.support.processes import in_parallel
from tests.support.tables import MERGES, counts, day, run_of

SNAPSHOT = {"delete_missing": True, "max_missing": 1}


def by_hand(for_day, on_day):
    return LocalRun(f"manual_{for_day}", day(on_day), logical_date=day(for_day))


def dated(t, number, rows, action="scd2", **arguments):
    """Load a day's rows into history, as that day's run."""
    return t.load(action, rows, run_of(number), effective_at=day(number), **arguments)


def versions(t):
    """Return each version as (id, val, first day, last day, flags)."""
    history = t.history("id, val, valid_from, valid_to")
    return [(key, val, starts.day, ends and ends.day, flags) for key, val, starts, ends, flags in history]


@pytest.mark.parametrize(
    ("run_after", "logical_date", "interval", "data_time"),
    [
        pytest.param(3, 2, (2, 3), 3, id="scheduled, with an interval"),
        pytest.param(3, 3, None, 3, id="scheduled, without one"),
        pytest.param(10, 2, None, 2, id="by hand for an old date"),
        pytest.param(10, 2, (1, 2), 3, id="by hand for an old date, with an interval"),
        pytest.param(10, 10, (9, 10), 10, id="by hand for now"),
        pytest.param(10, 20, None, 10, id="by hand for a future date"),
        pytest.param(10, None, None, 10, id="no logical date"),
    ],
)
def test_run_date_holds_the_data_time(t, run_after, logical_date, interval, data_time):
    dates = {"logical_date": logical_date and day(logical_date), "data_interval": interval and (*map(day, interval),)}
    t.start("scd1", [(1, "a")], LocalRun("run", day(run_after), **dates))
    assert t.rows("run_date") == [(day(data_time),)]


@pytest.mark.parametrize("merge", MERGES)
def test_a_manual_run_for_an_old_date_is_old(t, merge):
    t.start(merge, [(1, "ninth")], run_of(9))
    assert counts(t.load(merge, [(1, "second")], by_hand(2, on_day=10))) == {"stale": 1}
    assert counts(t.load(merge, [(1, "ninth, corrected")], run_of(9)))["updated"] == 1
    assert t.live(merge) == [(1, "ninth, corrected")]


def test_a_manual_run_for_an_old_date_does_not_outrank_the_backfill_after_it(t):
    t.start("scd1", [(1, "day 1")], by_hand(1, on_day=30))
    for number in (2, 3, 4):
        t.load("scd1", [(1, f"day {number}")], run_of(number))
        assert t.rows() == [(1, f"day {number}")]


def test_a_manual_run_for_now_does_not_outrank_the_next_scheduled_one(t):
    t.start("scd1", [(1, "manual")], LocalRun("manual", day(5).add(hours=10), data_interval=(day(4), day(5))))
    t.load("scd1", [(1, "scheduled")], run_of(6, logical_date=day(5), data_interval=(day(5), day(6))))
    assert t.rows() == [(1, "scheduled")]


def test_on_a_tie_the_later_execution_wins(t):
    t.start("scd1", [(1, "scheduled")], run_of(2))
    t.load("scd1", [(1, "manual")], by_hand(2, on_day=10))
    assert t.rows() == [(1, "manual")]
    t.load("scd1", [(1, "cleared")], run_of(2))
    assert t.rows() == [(1, "cleared")]


@pytest.mark.parametrize("merge", MERGES)
def test_order_holds_within_one_dag_only(t, merge):
    t.start(merge, [(1, "a"), (2, "a")], run_of(5), dag="other", **SNAPSHOT)
    t.load("delete", [(3, None)], run_of(6), dag="other", hard_delete=True)
    t.load(merge, [(1, "b"), (3, "b"), (4, "b")], run_of(2))
    assert t.live(merge) == [(1, "b"), (2, "a"), (3, "b"), (4, "b")]


@pytest.mark.parametrize("merge", MERGES)
def test_seeing_a_key_unchanged_protects_it(t, merge):
    t.start(merge, [(1, "A"), (2, "A")], run_of(1))
    t.load(merge, [(1, "A")], run_of(3))
    result = t.load(merge, [(1, "B"), (2, "B")], run_of(2))
    assert t.live(merge) == [(1, "A"), (2, "B")]
    assert (result["stale_rows"], result["updated_rows"]) == (1, 1)
    t.load(merge, [(1, "B")], run_of(2), allow_stale=True)
    assert t.live(merge) == [(1, "B"), (2, "B")]


@pytest.mark.parametrize("merge", MERGES)
def test_an_old_snapshot_does_not_bring_in_a_key_that_has_since_left(t, merge):
    t.start(merge, [(1, "a")], run_of(2), **SNAPSHOT)
    t.load(merge, [(1, "a"), (2, "left")], run_of(1), **SNAPSHOT)
    assert t.live(merge) == [(1, "a")]
    if merge == "scd1":
        assert t.rows("id, val, delete_flag") == [(1, "a", "N"), (2, "left", "Y")]


@pytest.mark.parametrize("merge", MERGES)
def test_an_old_snapshot_does_not_delete_a_key_that_has_since_returned(t, merge):
    t.start(merge, [(1, "a"), (2, "b")], run_of(1), **SNAPSHOT)
    t.load(merge, [(1, "a"), (2, "b")], run_of(3), **SNAPSHOT)
    t.load(merge, [(1, "a")], run_of(2), **SNAPSHOT)
    assert t.live(merge) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("merge", MERGES)
def test_a_delete_that_lands_before_the_older_insert_still_counts(t, merge, hard):
    t.set_up(merge)
    t.load("delete", [(1, None)], run_of(2), hard_delete=hard)
    t.load(merge, [(1, "a"), (2, "b")], run_of(1))
    assert t.live(merge) == [(2, "b")]
    if hard or merge == "scd1":
        assert t.rows("val, delete_flag", "id = 1") == ([] if hard else [("a", "Y")])
    t.load(merge, [(1, "back")], run_of(3))
    assert t.live(merge) == [(1, "back"), (2, "b")]


@pytest.mark.parametrize("action", ["append", *MERGES])
def test_a_hard_delete_is_remembered_though_it_emptied_the_table(t, action):
    t.start(action, [(1, "a")], run_of(1))
    t.load("delete", [(1, None)], run_of(2), hard_delete=True)
    t.load(action, [(1, "a")], run_of(1))
    assert t.rows() == []


def test_an_old_delete_by_another_column_spares_keys_that_a_later_run_saw(t):
    t.start("scd1", [(1, "x"), (2, "x"), (3, "y")], run_of(1))
    t.load("scd1", [(1, "x")], run_of(3))
    t.load("delete", [(None, "x")], run_of(2), merge_key="val")
    assert t.live("scd1") == [(1, "x"), (3, "y")]


@pytest.mark.parametrize("hard", [False, True])
def test_a_later_delete_by_another_column_reaches_an_old_runs_rows(t, hard):
    t.set_up("scd1")
    t.load("delete", [(None, "x")], run_of(2), merge_key="val", hard_delete=hard)
    t.load("scd1", [(1, "x"), (2, "y")], run_of(1))
    assert t.live("scd1") == [(2, "y")]


def test_a_later_delete_does_not_reach_outside_its_where(t):
    t.set_up("scd1")
    t.load("delete", [(1, None), (2, None)], run_of(2), shared={"where": "id BETWEEN 2 AND 4"})
    t.load("scd1", [(1, "a"), (2, "b")], run_of(1), shared={"where": "id BETWEEN 1 AND 3"})
    assert t.live("scd1") == [(1, "a")]


@pytest.mark.parametrize("merge", MERGES)
def test_a_feed_meets_a_delete_that_came_before_its_key(t, wh, merge):
    def feed(val, number):
        select = wh.select([(1, val, day(number))], id="integer", val="text", seen="instant")
        t.start(merge, select, run_of(number), sequence_column="seen")

    t.set_up(merge, wh.select([], id="integer", val="text", seen="instant"))
    t.load("delete", [(1, None)], run_of(5), **({"effective_at": day(5)} if merge == "scd2" else {}))
    feed("before", 3)
    assert t.rows("val, delete_flag") == [("before", "Y")]
    feed("after", 7)
    assert t.live(merge) == [(1, "after")]
    if merge == "scd2":
        assert versions(t) == [(1, "before", 3, 5, "NY"), (1, "after", 7, None, "YN")]


@pytest.mark.parametrize(
    ("values", "order", "expected"),
    [
        ("ABC", (1, 3, 2), [("A", 1, 2), ("B", 2, 3), ("C", 3, None)]),
        ("ABA", (1, 3, 2), [("A", 1, 2), ("B", 2, 3), ("A", 3, None)]),
        ("ABB", (1, 3, 2), [("A", 1, 2), ("B", 2, None)]),
        ("AAB", (3, 2, 1), [("A", 1, 3), ("B", 3, None)]),
    ],
)
def test_a_date_that_was_never_loaded_is_slotted_into_history(t, values, order, expected):
    t.set_up("scd2")
    for number in order:
        dated(t, number, [(1, values[number - 1])])
    assert [version[1:4] for version in versions(t)] == expected


def test_effective_at_takes_the_place_of_the_runs_date(t):
    t.start("scd2", [(1, "third")], run_of(10), effective_at=day(3))
    t.load("scd2", [(1, "first")], run_of(11), effective_at=day(1))
    t.load("scd2", [(1, "fifth")], run_of(9), effective_at=day(5))
    assert versions(t) == [(1, "first", 1, 3, "NN"), (1, "third", 3, 5, "NN"), (1, "fifth", 5, None, "YN")]


def test_a_parallel_backfill_keeps_every_version(t):
    t.set_up("scd2")
    dated(t, 5, [(1, "day 5")])
    in_parallel(*(partial(dated, t, number, [(1, f"day {number}")]) for number in (1, 2, 3, 4)))
    assert versions(t) == [*((1, f"day {n}", n, n + 1, "NN") for n in (1, 2, 3, 4)), (1, "day 5", 5, None, "YN")]


def test_a_rerun_of_an_older_date_counts_its_differences_and_writes_nothing(t):
    t.set_up("scd2")
    for number, val in enumerate("ABC", 1):
        dated(t, number, [(1, val), (2, "same")])
    with t.unchanged():
        assert dated(t, 2, [(1, "B"), (2, "same")])["stale_rows"] == 0
        assert dated(t, 2, [(1, "other"), (2, "same"), (3, "new")])["stale_rows"] == 2


def rerun_second_day(t, action, rows, rewrite, **arguments):
    dag, run = DAG("dag", params={"rewrite": False}), run_of(2, params={"rewrite": rewrite})
    return t.load(action, rows, run, dag=dag, effective_at=day(2), rewrite_history="{{ params.rewrite }}", **arguments)


@pytest.mark.parametrize("source", [SNAPSHOT, {}], ids=["delete_missing", "plain"])
@pytest.mark.parametrize(
    "bad",
    [
        pytest.param([(1, "bad"), (2, "b")], id="a bad version"),
        pytest.param([(1, "a"), (2, "b"), (3, "bad")], id="a bad new key"),
    ],
)
def test_rewrite_history_removes_what_a_broken_source_said(t, bad, source):
    good = [(1, "a"), (2, "b")]
    t.set_up("scd2")
    for number, rows in enumerate([good, bad, good], 1):
        dated(t, number, rows, **source)
    with t.unchanged():
        rerun_second_day(t, "scd2", good, rewrite=False, **source)
    rerun_second_day(t, "scd2", good, rewrite=True, **source)
    assert versions(t) == [(1, "a", 1, None, "YN"), (2, "b", 1, None, "YN")]


def test_rewrite_history_undoes_a_snapshots_false_deletion_and_corrects_a_value(t):
    t.set_up("scd2")
    for number, rows in enumerate([[(1, "a"), (2, "a")], [(2, "bad")], [(1, "a"), (2, "c")]], 1):
        dated(t, number, rows, **SNAPSHOT)
    rerun_second_day(t, "scd2", [(1, "a"), (2, "c")], rewrite=True, **SNAPSHOT)
    assert versions(t) == [(1, "a", 1, None, "YN"), (2, "a", 1, 2, "NN"), (2, "c", 2, None, "YN")]


def test_rewrite_history_undoes_a_delete_tasks_false_deletion(t):
    t.set_up("scd2")
    dated(t, 1, [(1, "a"), (2, "b")])
    dated(t, 2, [(1, None)], "delete")
    dated(t, 3, [(1, "a"), (2, "b")])
    with t.unchanged():
        rerun_second_day(t, "delete", [(2, None)], rewrite=False)
    rerun_second_day(t, "delete", [(2, None)], rewrite=True)
    assert versions(t) == [(1, "a", 1, None, "YN"), (2, "b", 1, 2, "NY"), (2, "b", 3, None, "YN")]


@pytest.mark.parametrize("action", ["create", "overwrite"])
def test_clearing_an_old_run_does_not_roll_the_table_back(t, action):
    rows = [(1, "{{ ds }}"), (2, "{{ ds }}")]
    t.start(action, rows, run_of(1))
    assert "superseded" not in t.load(action, rows, run_of(2))
    with t.unchanged():
        result = t.load(action, rows, run_of(1))
    assert (result["superseded"], result["inserted_rows"], result["stale_rows"]) == (True, 0, 2)


@pytest.mark.parametrize("action", ["append", *MERGES])
def test_a_run_from_before_a_full_refresh_adds_nothing(t, action):
    t.start(action, [(1, "old"), (2, "old")], run_of(1))
    t.load(action, [(1, "fresh")], run_of(3), full_refresh=True)
    with t.unchanged():
        cleared, late = (t.load(action, [(1, "old"), (2, "old")], run_of(number)) for number in (1, 2))
    assert cleared["inserted_rows"] == late["inserted_rows"] == 0
    if action == "append":
        assert cleared["superseded"] is late["superseded"] is True


@pytest.mark.parametrize("action", ["append", *MERGES])
def test_clearing_a_full_refresh_keeps_what_later_runs_wrote(t, action):
    t.start(action, [(1, "before")], run_of(1))
    t.load(action, [(2, "refreshed")], run_of(2), full_refresh=True)
    t.load(action, [(3, "later")], run_of(3))
    t.load(action, [(2, "refreshed")], run_of(2), full_refresh=True)
    assert t.rows() == [(2, "refreshed"), (3, "later")]


@pytest.mark.parametrize("merge", MERGES)
def test_an_old_full_refresh_keeps_a_key_that_a_later_run_saw_unchanged(t, merge):
    t.start(merge, [(1, "seen"), (2, "not seen")], run_of(1))
    t.load(merge, [(1, "seen")], run_of(3))
    t.load(merge, [(3, "refreshed")], run_of(2), full_refresh=True)
    assert t.rows() == [(1, "seen"), (3, "refreshed")]
