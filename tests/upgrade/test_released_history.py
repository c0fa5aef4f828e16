"""Only their stamps tell of loads from before the ledger. An older run is exact behind them, or refused."""

import pytest
from airflow.sdk import DAG

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.testing import LocalRun
from tests.support.tables import LOADERS, MERGES, OPERATORS, Table, counts, day
from tests.upgrade.worker import perform

pytestmark = pytest.mark.sampled

DATED = {"effective_at": "{{ ds }}"}


def scheduled(number):
    return LocalRun(f"scheduled__{day(number).isoformat()}", day(number))


class Release:
    """Runs tasks on a table with the earlier release, as the scheduled run of a day."""

    def __init__(self, t, released):
        self.t, self.released = t, released

    def request(self, action, number, **arguments):
        arguments = {"task_id": action, "conn_id": self.t.wh.conn_id, "table": self.t.name, **arguments}
        run = {"run_id": scheduled(number).run_id, "run_after": day(number).isoformat()}
        return {"operator": OPERATORS[action].__name__, "arguments": arguments, **run}

    def load(self, action, number, rows, **arguments):
        key = {"merge_key": "id"} if action in (*MERGES, "delete") else {}
        self.released(self.request(action, number, sql=self.t.wh.select(rows), **key, **arguments))

    def set_up(self, action):
        key = {"merge_key": "id"} if action in MERGES else {}
        if action != "create":
            self.load("setup", 1, [], setup_for=OPERATORS[action].action, **key)

    def fill(self, action, days, **arguments):
        self.set_up(action)
        for number, rows in days.items():
            self.load(action, number, rows, **arguments)


@pytest.fixture
def release(t, released):
    return Release(t, released)


@pytest.fixture(params=["at once", "after a newer run"])
def upgrade(request, t):
    """A function that lets a newer run make the ledger first, in one of the two cases."""

    def go_on(action, **arguments):
        if request.param == "after a newer run":
            t.load(action, [(9, "newer")], scheduled(9), **arguments)

    return go_on


@pytest.mark.parametrize("action", ["create", *LOADERS])
def test_a_newer_run_loads_and_makes_the_ledger(t, wh, release, action):
    release.fill(action, {1: [(1, "a")]})
    assert wh.sql(wh.tables_query.format(schema=wh.schema)) == [("t",)]
    t.load(action, [(1, "b")], scheduled(2))
    assert t.live(action) == [(1, "a")] * (action == "append") + [(1, "b")]
    assert Table(wh, "etl_craft_loads").rows("run_id, state") == [(scheduled(2).run_id, "landed")]


@pytest.mark.parametrize("merge", MERGES)
def test_an_old_merge_is_stale_by_the_stamps_or_refused(t, release, upgrade, merge):
    release.fill(merge, {1: [(1, "a"), (2, "a")], 3: [(1, "changed"), (2, "a")]})
    upgrade(merge)
    with t.unchanged():
        assert counts(t.load(merge, [(1, "old"), (2, "a")], scheduled(2))) == {"stale": 1, "unchanged": 1}
    # The third day may have seen the one key unchanged, or hard-deleted the other.
    for key in (2, 3):
        with t.refuses("allow_stale", DefinitionError):
            t.load(merge, [(1, "old"), (key, "old")], scheduled(2))
    t.load(merge, [(2, "old")], scheduled(2), allow_stale=True)
    assert t.live(merge, where="id < 9") == [(1, "changed"), (2, "old")]


@pytest.mark.parametrize("hard", [False, True], ids=["soft", "hard"])
@pytest.mark.parametrize("merge", MERGES)
def test_an_old_delete_is_stale_by_the_stamps_or_refused(t, release, upgrade, merge, hard):
    release.fill(merge, {1: [(1, "a"), (2, "a")], 3: [(1, "changed"), (2, "a")]})
    upgrade(merge)
    with t.unchanged():
        assert counts(t.load("delete", [(1, None)], scheduled(2), hard_delete=hard)) == {"stale": 1}
    with t.refuses("allow_stale", DefinitionError):
        t.load("delete", [(2, None)], scheduled(2), hard_delete=hard)
    t.load("delete", [(2, None)], scheduled(2), hard_delete=hard, allow_stale=True)
    assert t.live(merge, where="id < 9") == [(1, "changed")]


def test_an_old_date_is_slotted_in_where_the_versions_tell_or_refused(t, release, upgrade):
    release.fill("scd2", {1: [(1, "a"), (2, "a")], 3: [(1, "changed"), (2, "a")]}, **DATED)
    upgrade("scd2", **DATED)
    with t.refuses("allow_stale", DefinitionError):
        t.load("scd2", [(1, "old"), (2, "old")], scheduled(2), **DATED)
    t.load("scd2", [(1, "old"), (2, "a")], scheduled(2), **DATED)
    assert t.rows("id, valid_from, val, valid_to", "id < 9") == [
        (1, day(1), "a", day(2)),
        (1, day(2), "old", day(3)),
        (1, day(3), "changed", None),
        (2, day(1), "a", None),
    ]


def test_clearing_an_older_scd2_date_writes_nothing(t, release, upgrade):
    days = {number: [(1, val), (2, "same")] for number, val in enumerate("ABC", 1)}
    release.fill("scd2", days, **DATED)
    upgrade("scd2", **DATED)
    with t.unchanged():
        for number, rows in days.items():
            assert t.load("scd2", rows, scheduled(number), **DATED)["stale_rows"] == 0
        assert t.load("scd2", [(1, "other"), (2, "same")], scheduled(2), **DATED)["stale_rows"] == 1


def test_a_dated_merge_with_an_undated_delete_keeps_loading(t, release):
    def rows_of(number):
        return [(0, f"day {number}"), (number, "new"), (number + 1, "new")]

    release.set_up("scd2")
    for number in (1, 2):
        release.load("scd2", number, rows_of(number), **DATED)
        release.load("delete", number, [(number, None)])
    for number in (3, 4, 5):
        dag, run = DAG("dag"), scheduled(number)
        tasks = [t.task("scd2", rows_of(number), dag, **DATED), t.task("delete", [(number, None)], dag)]
        assert [counts(run.execute(task)) for task in tasks] == [
            {"inserted": 2, "updated": 1, "unchanged": 1},
            {"deleted": 1},
        ]
        assert t.live("scd2") == [(0, f"day {number}"), (number + 1, "new")]
    assert [val for key, val, _ in t.history() if key == 0] == [f"day {number}" for number in range(1, 6)]


@pytest.mark.parametrize("action", ["create", "overwrite", "append"])
def test_an_old_rebuild_is_refused_by_the_time_in_the_run_id(t, release, action):
    refreshes = {"full_refresh": True} if action == "append" else {}
    release.fill(action, {1: [(1, "first")], 2: [(2, "second")]})
    with t.refuses("allow_stale", DefinitionError):
        t.load(action, [(1, "first")], scheduled(1), **refreshes)
    t.load(action, [(1, "first")], scheduled(1), allow_stale=True, **refreshes)
    assert t.rows() == [(1, "first")]


def test_a_stage_that_a_later_run_built_is_not_read_until_it_is_rebuilt(t, wh, release, released):
    stage, dag, run = Table(wh, "stage"), DAG("dag"), scheduled(1)
    release.fill("append", {1: [(1, "first")], 2: [(2, "second")]})
    Release(stage, released).fill("create", {2: [(2, "second")]})
    build, append = (
        stage.task("create", [(1, "again")], dag),
        t.task("append", f"SELECT id, val FROM {stage.name}", dag),
    )
    build >> append
    with t.refuses("Clear 'create' too", DefinitionError):
        run.execute(append)
    for task in (build, append):
        run.execute(task)
    assert t.rows() == [(1, "again"), (2, "second")]


def test_a_cleared_append_replaces_its_batch(t, release, upgrade):
    release.fill("append", {1: [(1, "a"), (2, "a")], 2: [(3, "b")]})
    upgrade("append")
    assert counts(t.load("append", [(1, "again")], scheduled(1))) == {"inserted": 1, "deleted": 2}
    assert t.rows(where="id < 9") == [(1, "again"), (3, "b")]


def test_a_mapped_append_that_has_shrunk_loses_a_batch(t, wh, release, released, upgrade):
    def mapped(number, keys):
        return release.request("append", number) | {
            "instances": [{"sql": wh.select([(k, f"day {number}")])} for k in keys]
        }

    release.set_up("append")
    for number in (1, 2):
        released(mapped(number, [1, 2, 3]))
    upgrade("append")
    perform(mapped(1, [2, 3]))
    assert t.rows("id", "val = 'day 1'") == [(2,), (3,)]
    assert t.rows("id", "val = 'day 2'") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("run_ids", ["scheduled", "manual"])
def test_a_renamed_append_must_say_whose_batch_it_finds(t, wh, release, released, upgrade, run_ids):
    run = scheduled(1) if run_ids == "scheduled" else LocalRun("by hand", day(1))
    release.set_up("append")
    released(release.request("append", 1, sql=wh.select([(1, "old")]), task_id="load") | {"run_id": run.run_id})
    upgrade("append")
    with t.refuses("renamed_from", DefinitionError):
        t.load("append", [(1, "new")], run)
    t.load("append", [(1, "new")], run, renamed_from="load")
    assert t.rows(where="id < 9") == [(1, "new")]
