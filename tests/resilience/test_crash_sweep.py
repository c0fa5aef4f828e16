"""Kill a load, or cut its connection, at every statement that it sends. The ledger must keep in step."""

import itertools
import json
import os
import random
import re
import signal
import socket
from contextlib import suppress
from dataclasses import dataclass, field

import pytest
from airflow.sdk import DAG

from airflow_etl_craft.warehouses import warehouse_for
from tests.resilience.date_order import Task, in_date_order
from tests.support.processes import FORK
from tests.support.tables import Table, day, ordered, run_of

OLD, NEW = [(1, "a"), (2, "b"), (3, "c")], [(1, "a"), (2, "B"), (4, "d")]
CHANGING = {"delete_missing": True}
DAY = 3  # of the run that is disturbed
LATER = Task(DAY + 1, "load", {6: "later"})
OLDER = Task(DAY - 1, "load", dict.fromkeys(range(1, 6), "older"))


@dataclass(frozen=True)
class Scenario:
    first: str | None  # the action that fills the table
    action: str  # the one that is disturbed
    arguments: dict = field(default_factory=dict)
    rows: tuple = tuple(NEW)
    # By default the same run comes first, so that append has a batch to replace and drop an open gate.
    first_day: int = DAY
    is_retried: bool = True  # or else a later run comes next
    has_a_ledger: bool = True


ACTIONS = {
    "setup": Scenario(None, "setup", {"setup_for": "SCD2_MERGE", "merge_key": "id"}),
    "create": Scenario("create", "create"),
    "overwrite": Scenario("overwrite", "overwrite"),
    "append": Scenario("append", "append"),
    "scd1": Scenario("scd1", "scd1", CHANGING),
    "scd2": Scenario("scd2", "scd2", CHANGING, first_day=1),
    "refresh": Scenario("scd1", "scd1", {"full_refresh": True}),
    "delete": Scenario("scd2", "delete", first_day=1),
    "drop": Scenario("create", "drop"),
}
# These differ from the above in what they record, so unless --thorough they are disturbed at a few points only.
RECORDS = {
    "no ledger yet": Scenario("scd1", "scd1", first_day=1, has_a_ledger=False),
    "no change": Scenario("scd1", "scd1", rows=tuple(OLD[:2]), first_day=1, is_retried=False),
    "leavers": Scenario("scd1", "scd1", rows=((1, "a"), (2, "B")), first_day=1, is_retried=False),
    "hard delete": Scenario("scd1", "delete", {"hard_delete": True}, first_day=1, is_retried=False),
    "slotted": Scenario("scd2", "scd2", first_day=DAY + 2),
    "create, then a later run": Scenario("create", "create", first_day=1, is_retried=False),
}
SCENARIOS = ACTIONS | RECORDS
DIFFERS_BETWEEN_RUNS = ("row_id", "create_date", "update_date")
COUNTS = [f"{name}_rows" for name in ("source", "inserted", "updated", "deleted", "unchanged", "stale")]
PUBLISHES = re.compile("COMMIT|MERGE|RENAME|CREATE OR REPLACE|DROP TABLE")
WRITES_THE_LEDGER = re.compile(r"(INSERT INTO|UPDATE|DELETE FROM|CREATE TABLE( IF NOT EXISTS)?) \S*etl_craft_load")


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


def entry_for(day_number, result, state="landed"):
    return (f"day_{day_number}", state, *map(result.get, COUNTS))


class Case:
    def __init__(self, wh, name, scenario):
        self.scenario, self.t, self.run, dag = scenario, Table(wh, name), run_of(DAY), DAG("dag")
        self.entries = []  # what the ledger should hold
        if scenario.action == "drop":
            self.run.execute(self.t.task(scenario.first, OLD, dag))
        elif scenario.first:
            number = max(scenario.first_day, DAY) if scenario.first == "scd2" else scenario.first_day
            result = self.t.start(scenario.first, OLD, run_of(number), **self.dated(scenario.first_day))
            self.entries = [entry_for(number, result)] * scenario.has_a_ledger
        if not scenario.has_a_ledger:
            wh.sql(*(f"DROP TABLE {wh.schema}.{table}" for table in ("etl_craft_loads", "etl_craft_load_keys")))
        self.task = self.t.task(scenario.action, scenario.rows, dag, **scenario.arguments, **self.dated(DAY))

    def dated(self, number):
        return {"effective_at": day(number)} if self.scenario.first == "scd2" else {}

    def load(self, task):
        return self.t.load(self.scenario.first, [*task.rows.items()], run_of(task.day), **self.dated(task.day))

    def recorded(self):
        name = self.t.name.split(".")[1]
        return Table(self.t.wh, "etl_craft_loads").rows(f"run_id, state, {', '.join(COUNTS)}", f"table_name = '{name}'")

    def state(self):
        # Read first: a reader waits for a swap that is under way, but MariaDB's list of tables does not.
        try:
            return self.t.rows(", ".join(name for name in self.t.columns() if name not in DIFFERS_BETWEEN_RUNS))
        except Exception as error:
            if not re.search("does not exist|doesn't exist|Unknown database", str(error)):
                raise
            return None

    def execute(self, around_each_statement, report=lambda result: None):
        """Run the task in a child process, and return its exit code."""
        driver = warehouse_for(self.t.wh.connection["conn_type"]).driver

        def child():
            send, numbers = driver.send, itertools.count()
            driver.send = lambda self, sql, given: around_each_statement(
                next(numbers), self, sql, lambda: send(self, sql, given)
            )
            with suppress(Exception):
                report(self.run.execute(self.task))
                os._exit(0)
            os._exit(1)

        process = FORK.Process(target=child)
        process.start()
        process.join()
        return process.exitcode

    def go_on(self, result, *, landed):
        """Load the table once more, and check the ledger. Return whether the disturbed run has landed by now.

        `result` is that of an undisturbed run, and `landed` is None if nothing outside the ledger tells.
        """
        if self.scenario.is_retried:
            # SCD2 leaves an older date alone once it has been loaded.
            state = "idle" if landed and self.scenario.first_day > DAY else "landed"
            following = entry_for(DAY, self.run.execute(self.task), state)
        else:
            following = entry_for(LATER.day, self.load(LATER))
        recorded = self.recorded()
        if self.scenario.action in ("setup", "drop"):  # which are not loads
            assert [state in ("landed", "undone") for _, state, *_ in recorded] == [True] * bool(self.scenario.first)
            return True
        if landed is None:
            landed = entry_for(DAY, result) in recorded
        assert recorded == ordered([*self.entries, *[entry_for(DAY, result)] * landed, following])
        return landed or self.scenario.is_retried

    def check_an_older_run(self, *, landed):
        """Only the ledger can tell it which keys the disturbed run saw unchanged, or removed."""
        scenario, arguments = self.scenario, dict(self.scenario.arguments)
        deletes = "hard_delete" if arguments.pop("hard_delete", False) else "soft_delete"
        tasks = [Task(scenario.first_day, "load", dict(OLD))] * (scenario.first != "append")
        tasks += [
            Task(DAY, deletes if scenario.action == "delete" else "load", dict(scenario.rows), **arguments)
        ] * landed
        tasks += [OLDER] if scenario.is_retried else [OLDER, LATER]
        table = in_date_order("overwrite" if scenario.first == "create" else scenario.first, tasks)
        rows = [(key, row) for (_, key), versions in table.items() for row in versions]
        self.load(OLDER)
        if scenario.first == "scd2":
            expected = [(key, row.value, day(row.starts), row.ends and day(row.ends)) for key, row in rows]
            assert self.t.rows("id, val, valid_from, valid_to") == ordered(expected)
        else:
            assert self.t.live(scenario.first) == ordered((key, row.value) for key, row in rows if not row.deleted)


def statements_of(case, folder):
    """Run a case undisturbed, and return what it sent and its result."""

    def record(number, driver, sql, send):
        with (folder / "sent").open("a") as sent:
            print(repr(sql), file=sent)
        return send()

    assert case.execute(record, lambda result: (folder / "result").write_text(json.dumps(result))) == 0
    return (folder / "sent").read_text().splitlines(), json.loads((folder / "result").read_text())


def disturbing(point, fault):
    before, after = FAULTS[fault]

    def disturb(number, driver, sql, send):
        if number != point:
            return send()
        before(driver)
        reply = send()
        after()
        return reply

    return disturb


def choose_points(config, wh, name, fault, statements):
    """Return the statements to disturb, and those among them after which an older run is tried too."""
    points = range(len(statements))
    if config.getoption("thorough"):
        return points, points
    rng = random.Random(f"{config.getoption('sample_seed')} {name} {fault}")
    publishing = next((n for n in points if PUBLISHES.search(statements[n])), points[-1])
    recording = [n for n in points if WRITES_THE_LEDGER.search(statements[n])]
    few = {publishing, rng.choice(recording or points)}
    if wh.name == "trino":
        return sorted(few), {publishing}
    return sorted({*few, rng.choice(points), points[-1]}) if name in RECORDS else points, few


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("fault", "name"),
    [
        pytest.param(*case, marks=[pytest.mark.unsampled] * (case == ("killed after", "scd2")))
        for case in itertools.product(FAULTS, SCENARIOS)
    ],
)
def test_the_table_is_old_or_new_and_the_next_load_mends_it(request, wh, name, fault, tmp_path):
    if fault == "cut off" and not wh.can("server"):
        pytest.skip(f"{wh.name} lacks the capability server")
    scenario = SCENARIOS[name]
    undisturbed = Case(wh, "undisturbed", scenario)
    old = undisturbed.state()
    statements, result = statements_of(undisturbed, tmp_path)
    new = undisturbed.state()
    assert (new == old) == (name == "no change")

    points, with_an_older_run = choose_points(request.config, wh, name, fault, statements)
    exit_codes = set()
    for point in points:
        case = Case(wh, f"t{point}", scenario)
        exit_codes.add(exit_code := case.execute(disturbing(point, fault)))
        try:
            found = case.state()
            assert found in ((new,) if exit_code == 0 else (old, new))
            landed = case.go_on(result, landed=found == new if new != old or exit_code == 0 else None)
            if scenario.is_retried:
                assert case.state() == new
                assert [table for table in wh.tables() if table.startswith("_etl")] == []
            if point in with_an_older_run and scenario.action not in ("setup", "drop"):
                case.check_an_older_run(landed=landed)
        except Exception as error:
            error.add_note(f"The load was {fault} statement {point}: {statements[point]}")
            raise
    assert (1 if fault == "cut off" else -signal.SIGKILL) in exit_codes
