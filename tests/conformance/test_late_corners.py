"""Older runs on tables and DAGs that are less plain than those of the model test."""

import json

import pendulum
import pytest
from airflow.sdk import DAG

from airflow_etl_craft.errors import DefinitionError
from tests.conformance.test_old_runs import SNAPSHOT, dated, versions
from tests.support.tables import MERGES, Table, counts, day, run_of


def test_preserve_target_gives_way_to_a_later_run_that_had_no_nulls(t):
    t.start("scd1", [(1, "third")], run_of(3), preserve_target=True)
    assert counts(t.load("scd1", [(1, "first"), (2, None)], run_of(1), preserve_target=True)) == {
        "stale": 1,
        "inserted": 1,
    }
    assert t.rows() == [(1, "third"), (2, None)]


def test_preserve_target_refuses_to_guess_what_a_later_null_would_have_kept(t):
    def load(number, val, **arguments):
        return t.load("scd1", [(1, val)], run_of(number), preserve_target=True, **arguments)

    t.set_up("scd1")
    load(1, "first")
    load(3, None)
    with t.refuses("id=1.*preserve_target.*allow_stale", DefinitionError):
        load(2, "second")
    load(2, "second", allow_stale=True)
    load(3, None)
    assert counts(load(1, "first")) == {"stale": 1}
    assert t.rows() == [(1, "second")]


def test_a_hard_delete_needs_no_date_to_be_slotted(t):
    t.set_up("scd2")
    for number in (1, 3):
        dated(t, number, [(1, "seen again"), *[(2, "not")] * (number == 1)])
    t.load("delete", [(1, None), (2, None)], run_of(2), hard_delete=True)
    assert versions(t) == [(1, "seen again", 3, None, "YN")]


def test_a_key_returns_after_an_earlier_delete_that_was_given_no_date(t):
    long_ago = pendulum.datetime(2020, 1, 1)
    t.start("scd2", [(1, "a")], run_of(1), effective_at=long_ago)
    t.load("delete", [(1, None)], run_of(1))
    t.load("scd2", [(2, "b")], run_of(3), effective_at=long_ago.add(days=2))
    t.load("scd2", [(1, "a")], run_of(2), effective_at=long_ago.add(days=1))
    assert t.history() == [(1, "a", "NY"), (1, "a", "YN"), (2, "b", "YN")]


def test_two_dags_share_one_history(t):
    t.set_up("scd2")
    for number in (1, 3):
        dated(t, number, [(1, "A")], dag="daily")
    dated(t, 2, [(1, "B")], dag="backfill")
    assert [version[1:4] for version in versions(t)] == [("A", 1, 2), ("B", 2, 3), ("A", 3, None)]


def test_an_older_date_may_bring_a_new_column(t, wh):
    t.set_up("scd2")
    for number in (1, 3):
        dated(t, number, [(1, "A")])
    dated(t, 2, wh.select([(1, "A", 7)], id="integer", val="text", more="integer"), schema_evolution=True)
    assert t.rows("valid_from, more") == [(day(1), None), (day(2), 7), (day(3), None)]


def test_a_dry_run_counts_what_slotting_would_write(t):
    t.set_up("scd2")
    for number in (1, 3):
        dated(t, number, [(1, "A"), (2, "A")], **SNAPSHOT)
    with t.unchanged():
        dry = dated(t, 2, [(1, "B")], dry_run=True, **SNAPSHOT)
    assert dry == dated(t, 2, [(1, "B")], **SNAPSHOT) | {"dry_run": True}
    assert counts(dry) == {"inserted": 3, "updated": 1, "deleted": 1}


def test_a_key_that_another_tool_ended_was_not_seen_by_later_loads(t, wh):
    wh.create_schema()
    rows = [(1, "stays", day(1), None), (2, "vanished", day(1), day(2))]
    history = wh.select(rows, id="integer", val="text", valid_from="instant", valid_to="instant")
    wh.sql(f"CREATE TABLE {t.name} AS {history}")
    t.adopt("scd2", "--merge-key", "id")
    dated(t, 5, [(1, "stays")])
    dated(t, 4, [(1, "stays"), (2, "back")])
    assert t.live("scd2") == [(1, "stays"), (2, "back")]


@pytest.mark.parametrize("merge", MERGES)
def test_the_order_of_loads_does_not_rest_on_the_workers_clocks(t, merge, monkeypatch):
    t.start(merge, [(1, "A")], run_of(1))
    slow = pendulum.now().subtract(hours=1)
    monkeypatch.setattr(pendulum, "now", lambda *_: slow)
    t.load(merge, [(1, "A")], run_of(3))
    t.load(merge, [(1, "B")], run_of(2))
    assert t.live(merge) == [(1, "A")]


def test_a_where_that_was_planted_in_the_ledger_is_not_run(t, wh):
    t.start("overwrite", [(2, "later")], run_of(2), shared={"where": "id BETWEEN 1 AND 2"})
    ledger = Table(wh, "etl_craft_loads")
    [(details,)] = ledger.rows("details")
    planted = json.dumps(json.loads(details) | {"scope": "id IN (SELECT n FROM planted_table)"})
    wh.sql(f"UPDATE {ledger.name} SET details = {wh.text(planted)}")
    with t.refuses("the ledger does not say", DefinitionError):
        t.load("overwrite", [(1, "older")], run_of(1), shared={"where": "id BETWEEN 0 AND 1"})


def test_the_ledger_is_no_target(wh):
    Table(wh).load("create", [(1, "a")])
    ledger = Table(wh, "etl_craft_loads")
    with ledger.refuses("that is the ledger", DefinitionError):
        ledger.load("create", [(1, "a")])


def feed(t, number, val, seen, key=1, action="scd1", **arguments):
    select = t.wh.select([(key, val, day(seen))], id="integer", val="text", seen="instant")
    return t.start(action, select, run_of(number), sequence_column="seen", delete_when="val = 'gone'", **arguments)


def test_an_old_hard_delete_spares_a_later_feeds_own_delete(t):
    feed(t, 3, "gone", seen=3)
    t.load("delete", [(1, None)], run_of(2), hard_delete=True)
    feed(t, 4, "from before the feed's delete", seen=1)
    assert t.rows("val, delete_flag") == [("gone", "Y")]


def test_an_old_delete_spares_a_later_overwrites_rows_after_an_old_run_has_reloaded_them(t):
    t.start("overwrite", [(1, "a")], run_of(3))
    t.load("overwrite", [(1, "a")], run_of(1))
    assert counts(t.load("delete", [(1, None)], run_of(2), hard_delete=True)) == {"stale": 1}
    assert t.rows() == [(1, "a")]


@pytest.mark.parametrize("merge", MERGES)
def test_a_late_merge_may_repeat_a_row(t, merge):
    t.start(merge, [(1, "a"), (2, "a")], run_of(1))
    t.load("delete", [(3, None)], run_of(3), hard_delete=True)
    result = t.load(merge, [(1, "b"), (1, "b"), (3, "b")], run_of(2))
    assert (counts(result)["duplicate"], counts(result)["stale"]) == (1, 1)
    assert t.live(merge) == [(1, "b"), (2, "a")]


@pytest.mark.parametrize("merge", MERGES)
def test_an_old_refresh_of_a_feed_keeps_what_later_runs_wrote(t, merge):
    feed(t, 1, "before", seen=1, key=1, action=merge)
    feed(t, 3, "later", seen=3, key=2, action=merge)
    feed(t, 2, "refreshed", seen=2, key=2, action=merge, full_refresh=True)
    assert t.rows() == [(2, "later"), *[(2, "refreshed")] * (merge == "scd2")]
    assert t.live(merge) == [(2, "later")]


def test_an_old_runs_delete_applies_to_the_stage_that_it_has_rebuilt(t, wh):
    stage, dag = Table(wh, "stage"), DAG("dag")
    build = stage.task("create", [(1, "a"), (2, "b")], dag)
    trim = stage.task("delete", "SELECT {{ logical_date.day }} AS id", dag, hard_delete=True)
    build >> trim >> t.task("append", f"SELECT id, val FROM {stage.name}", dag)
    for run in map(run_of, (2, 1)):
        run.execute(build)
        run.execute(trim)
    assert stage.rows() == [(2, "b")]


def test_an_old_run_is_refused_once_the_key_that_later_loads_recorded_has_been_renamed(t, wh):
    t.start("scd1", [(n, "a") for n in range(4)], run_of(1))
    t.load("scd1", [(1, "a")], run_of(3))
    wh.sql(f"ALTER TABLE {t.name} RENAME COLUMN id TO code")
    with t.refuses("the ledger does not say", DefinitionError):
        t.load("scd1", wh.select([(1, "b")], code="integer", val="text"), run_of(2), merge_key="code")


@pytest.mark.parametrize("merge", MERGES)
@pytest.mark.only("duckdb", "postgres")
def test_many_close_keys_are_counted_and_missed_exactly(t, merge):
    """There they are held as bits, 64 to a number."""

    def keys(val, where="TRUE"):
        return f"SELECT i AS id, '{val}' AS val FROM generate_series(-10000, 10000) AS numbers(i) WHERE {where}"

    leavers = [-10000, -65, -64, -1, 0, 63, 64, 10000]
    t.start(merge, keys("first"), run_of(1))
    stayers = keys("first", f"i NOT IN ({', '.join(map(str, leavers))})")
    result = t.load(merge, f"{stayers} UNION ALL SELECT 1, 'first' UNION ALL SELECT 2000000000, 'new'", run_of(3))
    assert counts(result) == {"unchanged": 20001 - len(leavers), "duplicate": 1, "inserted": 1}
    t.load(merge, keys("second"), run_of(2))
    assert t.live(merge, "id", "val = 'second'") == [(key,) for key in leavers]
    with t.refuses("'id' is NULL in 1 row"):
        t.load(merge, f"{stayers} UNION ALL SELECT NULL, 'first'")
