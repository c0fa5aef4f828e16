"""The table of loads that each schema has: what it shows, what it forgets, and who may write it."""

import json
import random

import pendulum
import pytest
from airflow.sdk import DAG

from airflow_etl_craft.errors import DataError, DefinitionError
from airflow_etl_craft.testing import LocalRun
from tests.support.tables import LOADERS, Table, airflow, counts, day, run_of

IDENTITY = ["table_name", "dag_id", "task_id", "run_id", "map_index", "action", "data_time"]
COUNTS = [
    f"{name}_rows" for name in ("source", "target", "inserted", "updated", "deleted", "unchanged", "duplicate", "stale")
] + ["rejected_rows"]


@pytest.fixture
def ledger(wh):
    return Table(wh, "etl_craft_loads")


@pytest.fixture
def private(wh):
    return Table(wh, "etl_craft_load_keys")


@pytest.fixture
def set_clock(monkeypatch):
    """A function that moves the wall clock to a day, from where it runs on."""
    now = pendulum.now

    def move(number):
        seconds = day(number).timestamp() - now().timestamp()
        monkeypatch.setattr(pendulum, "now", lambda tz=None: now(tz).add(seconds=seconds))

    return move


def remove(*tables):
    """Leave the schema as a release without a ledger would have."""
    for table in tables:
        table.wh.sql(f"DROP TABLE IF EXISTS {table.name}")


@pytest.mark.parametrize("action", ["create", *LOADERS, "delete"])
def test_a_load_is_recorded_with_its_counts(t, ledger, action):
    t.start("scd1" if action == "delete" else action, [(1, "a"), (2, "b")], run_of(1))
    run = LocalRun("manual", day(9), logical_date=day(2))
    result = t.load(action, [(1, "a"), (2, "B"), (3, "c")], run, task_id="load")
    identity = ("t", "dag", "load", "manual", -1, result["action"], day(2))
    assert ledger.rows(", ".join(IDENTITY + COUNTS), "run_id = 'manual'") == [(*identity, *map(result.get, COUNTS))]


@pytest.mark.parametrize("action", LOADERS)
def test_loaded_at_is_the_stamp_on_the_rows(t, ledger, action):
    t.start(action, [(1, "a")])
    assert ledger.rows("loaded_at") == t.rows("create_date" if action == "append" else "update_date")


def test_each_load_that_lands_has_one_row(t, wh, ledger):
    t.set_up("scd1")
    for number in (1, 1, 2):
        t.load("scd1", [(1, "a")], run_of(number))
    t.adopt("scd2", "--merge-key", "id")
    stage, dag, run = Table(wh, "stage"), DAG("dag"), run_of(3)
    for step in (stage.task("create", [(1, "a")], dag), stage.task("drop", dag=dag)):
        run.execute(step)
    expected = [("stage", "day_3", 1), ("t", "day_1", 0), ("t", "day_1", 1), ("t", "day_2", 0)]
    assert ledger.rows("table_name, run_id, inserted_rows") == expected


@pytest.mark.parametrize("action", ["create", *LOADERS])
def test_dry_and_failed_loads_leave_no_trace(t, ledger, private, action):
    t.start(action, [(1, "a"), (2, "b")], run_of(1))
    with ledger.unchanged(), private.unchanged():
        t.load(action, [(1, "a")], run_of(3), dry_run=True)
        with pytest.raises(DataError, match="checks failed"):
            t.load(action, [(1, "a")], run_of(4), checks={"never": "id < 0"})
    t.load(action, [(1, "second")], run_of(2))
    assert (1, "second") in t.live(action)


@pytest.mark.needs("locks")
def test_a_load_that_fails_while_writing_leaves_no_entry(t, ledger):
    t.define("scd1", "id integer, val varchar(9) CHECK (val <> 'bad')")
    with t.refuses("(?i)constraint"):
        t.load("scd1", [(1, "bad")])
    assert ledger.rows("run_id") == []


def test_no_key_value_or_parameter_is_kept(t, wh, ledger, private):
    t.start("scd1", [(n, f"secret {n}") for n in range(4)], merge_key="val")
    t.load("scd1", [(0, "secret 0"), (1, "secret 1")], merge_key="val")
    t.load("scd1", f"SELECT 5 AS id, {wh.placeholder} AS val", merge_key="val", parameters=["secret parameter"])
    t.load("delete", [(None, "secret 2"), (None, "secret absent")], merge_key="val", hard_delete=True)
    assert private.everything()
    kept = repr(ledger.everything() + private.everything()).lower()
    assert "secret" not in kept
    assert b"secret".hex() not in kept


@pytest.mark.parametrize("action", LOADERS)
@pytest.mark.parametrize("by_hand", ["dropped", "emptied", "restored"])
def test_loads_that_were_undone_by_hand_do_not_haunt_the_table(t, wh, action, by_hand):
    t.start(action, [(1, "first")], run_of(1))
    wh.sql(f"CREATE TABLE {t.name}_backup AS SELECT * FROM {t.name}")
    if action != "overwrite":
        t.load("delete", [(3, None)], run_of(4), hard_delete=True)
    t.load(action, [(1, "fifth"), (2, "fifth")], run_of(5), **({} if action == "overwrite" else {"full_refresh": True}))

    wh.sql(f"DROP TABLE {t.name}" if by_hand == "dropped" else f"DELETE FROM {t.name}")
    if by_hand == "restored":
        with_row_ids = "OVERRIDING SYSTEM VALUE" if wh.name == "postgres" else ""
        wh.sql(f"INSERT INTO {t.name} {with_row_ids} SELECT * FROM {t.name}_backup")
    if by_hand == "dropped":
        t.set_up(action)

    rows = [(1, "second"), (2, "second"), (3, "second")]
    t.load(action, rows, run_of(2))
    assert t.live(action) == ([(1, "first"), *rows] if (action, by_hand) == ("append", "restored") else rows)


def test_the_history_command_prints_a_tables_loads_oldest_first(t, wh, capsys):
    def history(*options):
        capsys.readouterr()
        airflow("etl-craft", "history", "--conn-id", wh.conn_id, "--table", t.name, *options)
        return capsys.readouterr().out

    t.set_up("append")
    assert json.loads(history("--json")) == []
    results = [t.load("append", [(1, "a")] * number, run_of(number)) for number in (1, 2)]
    Table(wh, "other").load("create", [(1, "a")], run_of(3))

    loads = json.loads(history("--json"))
    assert [set(load) for load in loads] == [
        {*IDENTITY, "loaded_at", "state", "watermark_from", "watermark_to", *COUNTS}
    ] * 2
    assert [(load["run_id"], pendulum.parse(load["data_time"])) for load in loads] == [
        ("day_1", day(1)),
        ("day_2", day(2)),
    ]
    assert [[load[name] for name in COUNTS] for load in loads] == [[r[name] for name in COUNTS] for r in results]
    text = history()
    assert text.index("day_1") < text.index("day_2")
    assert "day_3" not in text


@pytest.mark.needs("grants")
def test_a_load_makes_the_ledger_if_it_may(t, ledger, private, limited_user):
    t.start("scd1", [(1, "a")], run_of(1))
    remove(private, ledger)
    t.load("scd1", [(1, "b")], run_of(2), conn_id=limited_user)
    assert ledger.rows("run_id", "run_id = 'day_2'") == [("day_2",)]


@pytest.mark.needs("grants")
def test_a_user_who_may_not_make_the_ledger_is_given_one_step_that_works(t, wh, ledger, private):
    t.start("scd1", [(1, "a"), (2, "b")], run_of(1))
    remove(private, ledger)
    user = wh.schema
    wh.sql(f"CREATE USER {user}", f"GRANT SELECT, INSERT, UPDATE, DELETE ON {t.name} TO {user}")
    if wh.name == "postgres":
        wh.sql(f"GRANT USAGE ON SCHEMA {wh.schema} TO {user}")
        connection = {**wh.connection, "login": user}
    else:
        wh.sql(f"GRANT SELECT, CREATE TEMPORARY TABLES ON {wh.schema}.* TO {user}")
        connection = {**wh.connection, "login": user, "schema": wh.schema, "extra": {}}
    loader = wh.register(f"{wh.conn_id}_loader", connection)

    with t.refuses(rf"airflow etl-craft adopt --conn-id \S+ --table {t.name}(?! --for)", DefinitionError):
        t.load("scd1", [(1, "A")], run_of(2), conn_id=loader)
    before = t.everything()
    airflow("etl-craft", "adopt", "--conn-id", wh.conn_id, "--table", t.name)
    assert t.everything() == before
    t.load("scd1", [(1, "A")], run_of(2), conn_id=loader)
    t.load("delete", [(2, None)], run_of(2), conn_id=loader)
    assert t.live("scd1") == [(1, "A")]
    assert ledger.rows("task_id", "run_id = 'day_2'") == [("delete",), ("scd1",)]


@pytest.mark.sampled
@pytest.mark.only("duckdb", "postgres")
@pytest.mark.parametrize("source", ["snapshots with leavers", "deltas"])
def test_a_year_of_loads_keeps_a_row_each_and_no_more_keys_than_half_a_year(
    request, t, ledger, private, set_clock, source
):
    days = range(1, 366, 1 if request.config.getoption("thorough") else 7)
    rng, sizes = random.Random(0), {}
    set_clock(0)
    t.start("scd1", [(key, "a") for key in range(20 if "leavers" in source else 60)], run_of(0))
    for count, number in enumerate(days, 1):
        set_clock(number)
        if source == "deltas":
            rows = [(key, rng.choice("ab")) for key in rng.sample(range(60), 20)]
        else:
            rows = [(key, "a") for key in range(4 * count, 4 * count + 20)]
        t.load("scd1", rows, run_of(number))
        if count in (len(days) // 2, len(days)):
            sizes[number] = len(repr(private.everything()))
    half_a_year, a_year = sizes.values()
    assert private.everything()
    assert a_year < 1.4 * half_a_year
    assert len(ledger.everything()) == 1 + len(days)

    with t.unchanged():
        late = t.load("scd1", [(key, "late") for key, _ in rows], run_of(days[-1] - 30))
    assert counts(late) == {"stale": len(rows)}


@pytest.mark.parametrize("forgotten", ["pruned", "loaded before there was a ledger"])
def test_behind_forgotten_loads_an_old_run_is_judged_by_the_stamps_or_refused(t, ledger, private, set_clock, forgotten):
    set_clock(3)
    t.start("scd1", [(1, "a"), (2, "a"), (3, "a")], run_of(1))
    t.load("scd1", [(1, "changed"), (2, "a")], run_of(3))
    if forgotten != "pruned":
        remove(private, ledger)
    set_clock(100)
    t.load("scd1", [(4, "new")], run_of(100))

    with t.unchanged():
        assert counts(t.load("scd1", [(1, "old")], run_of(2))) == {"stale": 1}
    with t.refuses("allow_stale", DefinitionError):
        t.load("scd1", [(2, "old")], run_of(2))
    t.load("scd1", [(2, "old")], run_of(2), allow_stale=True)
    assert t.rows() == [(1, "changed"), (2, "old"), (3, "a"), (4, "new")]
    if forgotten == "pruned":
        assert counts(t.load("scd1", [(3, "dated after the pruned loads")], run_of(50))) == {"updated": 1}


def test_pruning_goes_by_when_a_load_ran_and_not_by_its_date(t, set_clock):
    set_clock(400)
    t.start("scd1", [(1, "a"), (2, "a")], run_of(1))
    t.load("scd1", [(1, "a")], run_of(3))
    set_clock(489)
    t.load("scd1", [(3, "new")], run_of(489))
    t.load("scd1", [(1, "old"), (2, "old")], run_of(2))
    assert t.rows() == [(1, "a"), (2, "old"), (3, "new")]
