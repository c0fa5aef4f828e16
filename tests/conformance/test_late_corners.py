"""Older runs on tables and DAGs that are less plain than those of the model test."""

import json

import pendulum
import pytest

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
    wh.sql(
        f"CREATE TABLE {t.name} AS {wh.select(rows, id='integer', val='text', valid_from='instant', valid_to='instant')}"
    )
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
