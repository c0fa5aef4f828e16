import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from airflow_etl_craft.checks import Check
from airflow_etl_craft.errors import DefinitionError, LockTimeoutError, WarehouseError
from tests.support.processes import FORK, in_parallel
from tests.support.tables import MERGES, Table, run_of


@pytest.mark.parametrize("before", [[], [(1, "A")]])
def test_two_scd2_runs_at_once_leave_one_active_row_per_key(t, before):
    t.start("scd2", before, run_of(1))
    results = in_parallel(*(partial(t.load, "scd2", [(1, "B"), (2, "X")], run_of(n)) for n in (2, 3)))
    assert sorted(result["inserted_rows"] for result in results) == [0, 2]
    assert t.history() == [*((*row, "NN") for row in before), (1, "B", "YN"), (2, "X", "YN")]


@pytest.mark.parametrize("merge", MERGES)
def test_eight_processes_merge_overlapping_keys(t, merge):
    t.set_up(merge)
    batches = [[(key, f"from {n}") for key in range(n, n + 4)] for n in range(8)]
    jobs = (partial(t.load, merge, batch, dag=f"dag_{n}") for n, batch in enumerate(batches))
    results = in_parallel(*jobs)
    assert t.live(merge, "id") == [(key,) for key in range(11)]
    assert sum(result["inserted_rows"] for result in results) == len(t.rows())
    if merge == "scd2":
        assert sorted(version[:2] for version in t.history()) == sorted(row for batch in batches for row in batch)


@pytest.mark.parametrize("action", ["append", pytest.param("scd2", marks=pytest.mark.unsampled)])
def test_copies_of_one_task_run_at_once_land_once(t, wh, action):
    def ends_well():
        with suppress(WarehouseError):
            return bool(t.load(action, [(1, "a"), (2, "b")], run_of(1)))

    t.set_up(action)
    # Without locks to wait for, the latest copy stops the others.
    assert (all if wh.can("locks") else any)(in_parallel(*[ends_well] * 4))
    assert (t.rows(), wh.tables()) == ([(1, "a"), (2, "b")], ["t"])


def test_two_setups_at_once_both_end_well(t, wh):
    in_parallel(*(partial(t.set_up, "scd2", run=run_of(n)) for n in (1, 2)))
    t.load("scd2", [(1, "a")])
    assert (t.rows(), wh.tables()) == ([(1, "a")], ["t"])


def test_two_creates_at_once_both_end_well(t, wh):
    for _ in ("new", "existing"):
        in_parallel(*(partial(t.load, "create", [(n, "a"), (n, "b")], run_of(n)) for n in (1, 2)))
        assert t.rows() in ([(1, "a"), (1, "b")], [(2, "a"), (2, "b")])
        assert wh.tables() == ["t"]


def test_parallel_creates_in_a_new_schema_all_end_well(wh):
    slow = wh.slow(wh.select([(1, "a")]), 1) if wh.name == "postgres" else [(1, "a")]
    in_parallel(*(partial(Table(wh, name).load, "create", slow) for name in "abc"))
    assert wh.tables() == ["a", "b", "c"]


def test_two_writers_load_one_key_at_once(t):
    t.set_up("scd1", shared=True)
    in_parallel(*(partial(t.load, "scd1", [(1, name)], shared={"writer_id": name}) for name in "ab"))
    assert t.rows() == [(1, "a"), (1, "b")]
    t.load("scd1", [], shared={"writer_id": "a"}, full_refresh=True)
    assert t.rows() == [(1, "b")]


def test_writers_add_the_same_column_at_once(t, wh):
    t.set_up("append", shared=True)
    wider = wh.select([(1, "a", 5)], id="integer", val="text", more="integer")
    in_parallel(
        *(
            partial(t.load, "append", wider, task_id=name, shared={"writer_id": name}, schema_evolution=True)
            for name in "abc"
        )
    )
    assert t.rows("id, val, more") == [(1, "a", 5)] * 3


def test_first_runs_at_once_make_the_tables_and_take_each_row_once(t, wh):
    checks = {"good": Check("id > 0", on_fail="reject")}
    taking = partial(t.load, "append", [(0, "bad"), (1, "a")], watermark="id", create_if_missing=True, checks=checks)
    in_parallel(
        *(partial(taking, run_of(n), task_id=w, shared={"writer_id": w}) for n, w in ((1, "a"), (2, "a"), (1, "b")))
    )
    assert (t.rows(), Table(wh, "t_rejected").rows()) == ([(1, "a")] * 2, [(0, "bad")] * 2)


def test_writers_widen_one_column_at_once(t, wh):
    t.set_up("append", wh.select([], id="integer", val="decimal(3,1)"), shared=True)
    loads = [
        (wh.select([(1, value)], id="integer", val=f"decimal({len(value)},1)"), value) for value in ("123.5", "12345.5")
    ]
    in_parallel(
        *(
            partial(t.load, "append", rows, task_id=w, shared={"writer_id": w}, schema_evolution=True)
            for rows, w in loads
        )
    )
    assert t.rows("val") == [(123.5,), (12345.5,)]


def test_overlapping_windows_of_one_task_double_nothing(t):
    t.set_up("overwrite")
    windows = [([(n + k, "a") for k in range(3)], f"id BETWEEN {n} AND {n + 2}") for n in range(4)]
    in_parallel(*(partial(t.load, "overwrite", w, run_of(w[0][0]), shared={"where": where}) for w, where in windows))
    assert t.rows() == [(n, "a") for n in range(6)]


@pytest.mark.needs("server")
@pytest.mark.needs("locks")
def test_an_overlapping_writer_that_commits_meanwhile_keeps_its_rows(t, cut_in):
    mine, theirs = {"shared": {"where": "id = 1"}}, {"shared": {"where": "val = 'theirs'"}}
    t.start("overwrite", [(1, "old")], **mine)
    cut_in("Remove the earlier rows", partial(t.load, "overwrite", [(1, "theirs")], dag="other", **theirs))
    with pytest.raises(DefinitionError, match="rows that DAG 'other' wrote"):
        t.load("overwrite", [(1, "new")], **mine)
    assert t.rows() == [(1, "old"), (1, "theirs")]


@pytest.mark.needs("server")
@pytest.mark.needs("locks")
def test_a_merge_notices_that_an_overlapping_writer_has_filled_the_table(t, cut_in):
    mine, theirs = {"shared": {"where": "id < 5"}}, {"shared": {"where": "id < 9"}}
    t.set_up("scd1")
    cut_in("Run the SELECT", partial(t.load, "scd1", [(1, "theirs")], run_of(150), **theirs))
    t.load("scd1", [(1, "mine")], run_of(200), **mine)
    assert t.rows() == [(1, "mine")]


@pytest.mark.only("trino", "postgres")
def test_a_row_replaced_after_the_comparison_is_not_taken_for_a_second_one(t, wh, cut_in):
    t.start("scd2", [(1, "old")])
    if wh.can("locks"):
        rival, versions = partial(wh.sql, f"UPDATE {t.name} SET val = 'theirs'"), []
    else:
        rival, versions = partial(t.load, "scd2", [(1, "theirs")], dag="other"), [(1, "old", "NN")]
    cut_in("Count the verdicts", rival)
    t.load("scd2", [(1, "mine")], checks={"stages the SELECT": "id > 0"})
    assert t.history() == [*versions, (1, "theirs", "NN"), (1, "mine", "YN")]


@pytest.mark.only("trino")
def test_rows_removed_after_the_comparison_do_not_count_as_missing(t, wh, cut_in):
    t.start("scd1", [(1, "a"), (2, "b"), (3, "c")])
    cut_in("Count the live rows", partial(wh.sql, f"DELETE FROM {t.name}"))
    t.load("scd1", [(1, "a"), (2, "b")], delete_missing=True)
    assert t.rows() == [(1, "a"), (2, "b")]


@pytest.mark.sampled
@pytest.mark.parametrize("by", ["column", "where"])
def test_sixteen_processes_load_and_refresh_at_random(t, wh, by):
    # Trino before 436 loses commits from about the hundredth on, so stay well below that.
    processes, loads = (4, 3) if wh.name == "trino" else (16, 6)

    def sharing(client):
        return {"writer_id": f"client {client}"} if by == "column" else {"where": f"id = {client}"}

    def work(client):
        chance, batches, refreshed = random.Random(client), {}, 0
        for load in range(loads):
            number, refresh = chance.randrange(1, 6), chance.random() < 0.25
            rows = [(client, f"{load}.{n}") for n in range(chance.randrange(4))]
            t.load(
                "append", rows, run_of(number), task_id=f"load_{client}", shared=sharing(client), full_refresh=refresh
            )
            if number >= refreshed:  # or else it gives way to that refresh
                refreshed = number if refresh else refreshed
                batches = {n: batch for n, batch in batches.items() if n >= refreshed} | {number: rows}
        return [row for batch in batches.values() for row in batch]

    t.set_up("append", shared=sharing(0))
    expected = in_parallel(*(partial(work, client) for client in range(processes)))
    assert t.rows() == sorted(row for rows in expected for row in rows)
    assert len(set(t.rows("row_id"))) == len(t.rows())


@pytest.mark.needs("server")
@pytest.mark.needs("locks")
@pytest.mark.parametrize("sharing", [lambda n: {"writer_id": str(n)}, lambda n: {"where": f"id IN ({n}, -{n})"}])
def test_different_writers_overlap_in_time_but_one_writer_takes_turns(t, wh, sharing, log):
    t.set_up("overwrite", shared=sharing(1))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(t.load, "overwrite", wh.slow(wh.select([(1, "slow")]), 5), shared=sharing(1))
        wh.wait_for_slow_statements(1)
        t.set_up("overwrite", shared=sharing(2), lock_timeout=0)
        t.load("overwrite", [(2, "other")], shared=sharing(2), lock_timeout=0)
        with pytest.raises(LockTimeoutError, match="raise lock_timeout"):
            t.load("overwrite", [(1, "impatient")], shared=sharing(1), lock_timeout=0.2)
        assert not slow.done()
        assert t.load("overwrite", [(1, "patient")], shared=sharing(1))["deleted_rows"] == 1
    assert t.rows() == [(1, "patient"), (2, "other")]
    holder = "dag.overwrite day_" if wh.name == "postgres" else "connection"
    assert f"Waiting for the lock on {t.name}, held by {holder}" in log()


@pytest.mark.only("duckdb")
def test_duckdb_loads_queue_for_the_file(t, wh, log):
    t.set_up("append")
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(in_parallel, partial(t.load, "append", wh.slow(wh.select([(1, "slow")]), 4), run_of(1)))
        time.sleep(1.5)
        with pytest.raises(LockTimeoutError):
            t.load("append", [(9, "impatient")], lock_timeout=0.1)
        list(pool.map(lambda n: t.load("append", [(n, "queued")], run_of(n)), (2, 3, 4)))
        slow.result()
    assert t.rows("id") == [(1,), (2,), (3,), (4,)]
    assert "(PID " in log()


@pytest.mark.only("duckdb")
def test_a_new_duckdb_file_is_never_seen_half_made(t, wh):
    file = Path(wh.connection["host"])

    def first_size():
        while not file.exists():
            pass
        return file.stat().st_size

    for _ in range(10):
        file.unlink(missing_ok=True)
        size, _ = in_parallel(first_size, partial(t.load, "create", [(1, "a")]))
        assert size >= 3 * 4096, "a rival would have found a file without DuckDB's three headers"
    assert sorted(path.name for path in file.parent.iterdir()) == [file.name, f"{file.name}.etl-craft.lock"]


@pytest.mark.only("mysql", "mariadb")
def test_a_table_is_found_while_another_session_alters_it(t, wh):
    t.set_up("append")
    done = FORK.Event()

    def alter():
        while not done.wait(0.005):
            wh.sql(f"ALTER TABLE {t.name} COMMENT '{time.time()}'")

    def load():
        try:
            for n in range(30):
                t.load("append", [(n, "a")])
        finally:
            done.set()

    in_parallel(alter, load)
    assert t.rows("id") == [(n,) for n in range(30)]


@pytest.mark.only("mysql", "mariadb")
def test_a_new_column_does_not_wait_for_another_writers_select(t, wh, cut_in):
    t.set_up("append", shared=True)
    wider = wh.select([(2, "b", 5)], id="integer", val="text", more="integer")
    rival = partial(
        t.load, "append", wider, task_id="wider", shared={"writer_id": "wider"}, schema_evolution=True, lock_timeout=1
    )
    cut_in("Run the SELECT", rival)
    t.load("append", [(1, "a")], shared=True, checks={"stages the SELECT": "id > 0"})
    assert t.rows("id, val, more") == [(1, "a", None), (2, "b", 5)]


@pytest.mark.only("trino")
def test_a_load_that_is_taken_for_dead_starts_again(t, wh, cut_in):
    t.start("scd1", [(1, "A")], run_of(1))
    cut_in("Write the changes", lambda: t.load("scd1", [(1, "A")], run_of(3)))
    assert t.load("scd1", [(1, "B")], run_of(2))["stale_rows"] == 1
    assert t.rows() == [(1, "A")]
    assert Table(wh, "etl_craft_loads").rows("run_id, state") == [(f"day_{n}", "landed") for n in (1, 2, 3)]


@pytest.mark.only("trino")
def test_a_later_run_that_writes_no_row_is_not_missed(t, cut_in):
    t.start("scd1", [(1, "A")], run_of(1))
    cut_in("Compare with the table", lambda: t.load("scd1", [(1, "A")], run_of(3)))
    assert t.load("scd1", [(1, "B")], run_of(2))["stale_rows"] == 1
    assert t.rows() == [(1, "A")]
