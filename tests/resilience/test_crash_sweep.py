"""Kill a load, or cut its connection, at every statement that it sends."""

import itertools
import os
import random
import re
import signal
import socket
from contextlib import suppress

import pytest
from airflow.sdk import DAG

from airflow_etl_craft.warehouses import warehouse_for
from tests.support.processes import FORK
from tests.support.tables import Table, day, run_of

OLD, NEW = [(1, "a"), (2, "b"), (3, "c")], [(1, "a"), (2, "B"), (4, "d")]
CHANGING = {"delete_missing": True}
# name: (the action that fills the table first, the action that is disturbed, its arguments)
SCENARIOS = {
    "setup": (None, "setup", {"setup_for": "SCD2_MERGE", "merge_key": "id"}),
    "create": ("create", "create", {}),
    "overwrite": ("overwrite", "overwrite", {}),
    "append": ("append", "append", {}),
    "scd1": ("scd1", "scd1", CHANGING),
    "scd2": ("scd2", "scd2", {**CHANGING, "effective_at": day(2)}),
    "refresh": ("scd1", "scd1", {"full_refresh": True}),
    "delete": ("scd2", "delete", {"effective_at": day(2)}),
    "drop": ("create", "drop", {}),
}
DIFFERS_BETWEEN_RUNS = ("row_id", "create_date", "update_date")
PUBLISHES = re.compile("COMMIT|MERGE|RENAME|CREATE OR REPLACE|DROP TABLE")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def lose_every_reply(driver):
    """The next statement still reaches the server, but nothing comes back."""

    def reset(*_):
        raise ConnectionResetError

    socket.socket.recv_into = reset  # for drivers in Python
    with suppress(AttributeError):  # and for those in C
        socket.socket(fileno=os.dup(driver.connection.fileno())).shutdown(socket.SHUT_RD)


FAULTS = {
    "killed before": (lambda driver: die(), lambda: None),
    "killed after": (lambda driver: None, die),
    "cut off": (lose_every_reply, lambda: None),
}


class Case:
    def __init__(self, wh, name, scenario):
        first, action, arguments = SCENARIOS[scenario]
        self.t, self.run, dag = Table(wh, name), run_of(2), DAG("dag")
        # The same task and run come first, so that append has a batch to replace and drop an open gate.
        if action == "drop":
            self.run.execute(self.t.task(first, OLD, dag))
        elif first:
            self.t.start(first, OLD, run_of(2), **({"effective_at": day(1)} if first == "scd2" else {}))
        self.task = self.t.task(action, NEW, dag, **arguments)

    def state(self):
        # Read first: a reader waits for a swap that is under way, but MariaDB's list of tables does not.
        try:
            return self.t.rows(", ".join(name for name in self.t.columns() if name not in DIFFERS_BETWEEN_RUNS))
        except Exception as error:
            if not re.search("does not exist|doesn't exist|Unknown database", str(error)):
                raise
            return None

    def execute(self, around_each_statement):
        """Run the task in a child process, and return its exit code."""
        driver = warehouse_for(self.t.wh.connection["conn_type"]).driver

        def child():
            send, numbers = driver.send, itertools.count()
            driver.send = lambda self, sql, given: around_each_statement(
                next(numbers), self, sql, lambda: send(self, sql, given)
            )
            with suppress(Exception):
                self.run.execute(self.task)
                os._exit(0)
            os._exit(1)

        process = FORK.Process(target=child)
        process.start()
        process.join()
        return process.exitcode


@pytest.mark.sampled
@pytest.mark.parametrize(
    "scenario", [pytest.param(name, marks=[pytest.mark.unsampled] * (name == "scd2")) for name in SCENARIOS]
)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_table_is_old_or_new_and_one_retry_mends_it(request, wh, scenario, fault, tmp_path):
    if fault == "cut off" and not wh.can("server"):
        pytest.skip(f"{wh.name} lacks the capability server")
    before, after = FAULTS[fault]

    def record(number, driver, sql, send):
        with (tmp_path / "sent").open("a") as sent:
            print(repr(sql), file=sent)
        return send()

    undisturbed = Case(wh, "undisturbed", scenario)
    old = undisturbed.state()
    assert undisturbed.execute(record) == 0
    new = undisturbed.state()
    assert new != old
    statements = (tmp_path / "sent").read_text().splitlines()

    points = range(len(statements))
    if wh.name == "trino" and not request.config.getoption("thorough"):
        publishing = next((n for n in points if PUBLISHES.search(statements[n])), points[-1])
        points = {publishing, random.Random(request.config.getoption("sample_seed") + scenario).choice(points)}
    exit_codes = set()
    for point in points:

        def disturb(number, driver, sql, send, point=point):
            if number != point:
                return send()
            before(driver)
            reply = send()
            after()
            return reply

        case = Case(wh, f"t{point}", scenario)
        exit_codes.add(case.execute(disturb))
        assert case.state() in (old, new), statements[point]
        case.run.execute(case.task)
        assert case.state() == new, statements[point]
        assert [name for name in wh.tables() if name.startswith("_etl")] == [], statements[point]
    assert (1 if fault == "cut off" else -signal.SIGKILL) in exit_codes
