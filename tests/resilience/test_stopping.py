import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from airflow.sdk.exceptions import AirflowTaskTimeout

from airflow_etl_craft.errors import LockTimeoutError, StoppedError
from airflow_etl_craft.publishing.guarded import GuardedPublisher
from airflow_etl_craft.warehouses.base import session
from tests.support.processes import FORK
from tests.support.tables import run_of

pytestmark = pytest.mark.timeout(120, method="thread")  # the default method needs the alarm signal too


@pytest.mark.parametrize("action", ["create", "append", "scd2"])
def test_a_timeout_cancels_the_statement_and_the_retry_is_free(t, wh, action, log, monkeypatch):
    monkeypatch.setattr(session, "HEARTBEAT_SECONDS", 0.5)
    t.start(action, [(1, "a")], run_of(1))
    slow, started = wh.slow(wh.select([(2, "slow")]), 100), time.monotonic()
    with t.unchanged(), pytest.raises(AirflowTaskTimeout):
        t.load(action, slow, run_of(2), execution_timeout=timedelta(seconds=6 if wh.name == "trino" else 1.5))
    assert time.monotonic() - started < 30
    assert "still running after" in log()
    if wh.can("server"):
        wh.wait_for_slow_statements(0)
    t.load(action, [(3, "retry")], run_of(2), lock_timeout=5)
    assert t.rows() == [(1, "a"), (3, "retry")][action == "create" :]


def test_on_kill_from_a_signal_handler_stops_the_load(t, wh):
    t.start("overwrite", [(1, "a")])
    task = t.task("overwrite", wh.slow(wh.select([(2, "slow")]), 100))
    run = run_of(200)
    previous = signal.signal(signal.SIGALRM, lambda *_: run._instances["dag", "overwrite", -1].task.on_kill())
    try:
        with t.refuses("was stopped", StoppedError):
            signal.alarm(2)
            run.execute(task)
    finally:
        signal.signal(signal.SIGALRM, previous)


def kill_a_slow_append(t, wh):
    t.set_up("append")
    # MySQL notices a lost client only when the statement ends, so there the retry waits for that.
    slow = wh.slow(wh.select([(1, "killed")]), 4 if wh.name in ("mysql", "mariadb") else 100)
    worker = FORK.Process(target=t.load, args=("append", slow, run_of(1)))
    worker.start()
    wh.wait_for_slow_statements(1)
    os.kill(worker.pid, signal.SIGKILL)
    worker.join()


@pytest.mark.needs("server")
def test_a_killed_workers_statement_never_lands_after_its_retry(t, wh):
    kill_a_slow_append(t, wh)
    t.load("append", [(2, "retry")], run_of(1), lock_timeout=20)
    assert (wh.slow_statements(), t.rows(), wh.tables()) == (0, [(2, "retry")], ["t"])


@pytest.mark.only("trino")
def test_a_retry_that_may_not_kill_the_earlier_statement_gives_up(t, wh):
    kill_a_slow_append(t, wh)
    powerless = wh.register(f"{wh.conn_id}_powerless", {**wh.connection, "login": "powerless"})
    with pytest.raises(LockTimeoutError, match="could not be killed"):
        t.load("append", [(2, "too early")], run_of(1), conn_id=powerless, lock_timeout=1)
    t.load("append", [(3, "retry")], run_of(1))
    assert t.rows() == [(3, "retry")]


@pytest.mark.only("trino")
def test_an_earlier_try_that_was_slow_to_start_does_not_stop_its_retry(t, wh, monkeypatch):
    t.set_up("append")
    slow, publish = wh.slow(wh.select([(2, "retry")]), 6), GuardedPublisher.publish

    def let_the_retry_overtake(*arguments):
        monkeypatch.undo()
        retries.append(pool.submit(t.load, "append", slow, run_of(1)))
        wh.wait_for_slow_statements(1)
        return publish(*arguments)

    with ThreadPoolExecutor() as pool:
        retries = []
        monkeypatch.setattr(GuardedPublisher, "publish", let_the_retry_overtake)
        t.load("append", [(1, "earlier")], run_of(1))
        assert retries[0].result()["inserted_rows"] == 1
    assert len(t.rows()) == 1
