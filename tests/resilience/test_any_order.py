"""However runs are ordered, overlapped, repeated or killed, the table is as if each had run once, in date order."""

import itertools
import math
import os
import random
import signal
from functools import partial

import pytest
from airflow.sdk import DAG

from airflow_etl_craft.checks import Check
from airflow_etl_craft.warehouses import warehouse_for
from tests.resilience.date_order import BAD, Task, in_date_order
from tests.resilience.stories import FIRST_DAY, KEYS_A_DAY, Kind, plan_landings, tell_story
from tests.support.processes import FORK, in_parallel
from tests.support.tables import Table, day, run_of

KINDS = {
    "scd1": Kind("scd1"),
    "scd2": Kind("scd2"),
    "dated scd2": Kind("scd2", effective_at=True),
    "backdated scd2": Kind("scd2", effective_at=True, first_valid_from=True),
    "rejecting scd1": Kind("scd1", rejects=True),
    "rejecting dated scd2": Kind("scd2", effective_at=True, rejects=True),
    "rejecting append": Kind("append", rejects=True),
    "append": Kind("append"),
    "overwrite": Kind("overwrite"),
    "rolling overwrite": Kind("overwrite", rolling=True),
    "rolling scd1": Kind("scd1", rolling=True),
    "rolling dated scd2": Kind("scd2", effective_at=True, rolling=True),
}
WRITERS = {"alone": 1, "by column": 2, "by where": 2}
# A rolling window is a `where`, so it cannot go with a writer column.
TABLES = [(name, sharing) for name in KINDS for sharing in WRITERS if not KINDS[name].rolling or sharing != "by column"]
# The examples for a kind of table are divided among the ways of sharing it.
STORIES = max(2, int(os.environ.get("ETL_CRAFT_EXAMPLES", "3")) // len(WRITERS))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Statements:
    """Counts the statements of each task, so that a later task can die part of the way through its own."""

    def __init__(self, wh, monkeypatch):
        self.sent, self.fatal = 0, None
        driver = warehouse_for(wh.connection["conn_type"]).driver
        send = driver.send

        def counting(*arguments, **options):
            if self.sent == self.fatal:
                die()
            self.sent += 1
            return send(*arguments, **options)

        monkeypatch.setattr(driver, "send", counting)


class Pipeline:
    """Runs a story's tasks on a real table."""

    def __init__(self, t, kind, sharing, statements):
        self.t, self.kind, self.sharing, self.statements = t, kind, sharing, statements
        nothing = Task(FIRST_DAY, "load", {})
        t.set_up(kind.action, self.select(nothing), shared=self.shared(nothing))

    def select(self, task):
        rows = [(key, value, task.writer, key // KEYS_A_DAY) for key, value in task.rows.items()]
        return self.t.wh.select(rows, id="integer", val="text", client="integer", on_day="integer")

    def shared(self, task):
        if self.sharing == "by column":
            return {"writer_id": f"client {task.writer}"}
        conditions = [f"client = {task.writer}"] if self.sharing == "by where" else []
        if self.kind.rolling:
            conditions.append(f"on_day BETWEEN {task.day - 2} AND {task.day}")
        return {"where": " AND ".join(conditions)} if conditions else None

    def define(self, task, dag):
        arguments = {"shared": self.shared(task)}
        if task.full_refresh:
            arguments["full_refresh"] = True
        if task.delete_missing:
            arguments |= {"delete_missing": True, "max_missing": 1}
        if task.action == "hard_delete":
            arguments["hard_delete"] = True
        if self.kind.effective_at:
            arguments["effective_at"] = day(task.day)
        if self.kind.first_valid_from and task.action == "load":
            arguments["first_valid_from"] = day(1)
        if self.kind.rejects and task.action == "load":
            arguments |= {"checks": {"good": Check(f"val <> '{BAD}'", on_fail="reject")}, "max_rejected": 1}
        action = self.kind.action if task.action == "load" else "delete"
        return self.t.task(action, self.select(task), dag, f"{task.action}_{task.writer}", **arguments)

    def execute(self, *tasks):
        for task in tasks:
            # The DAG has the same tasks in every run, though a run may skip some.
            dag = DAG("dag")
            for writer, action in itertools.product(range(WRITERS[self.sharing]), ("load", *self.kind.deletes)):
                if (writer, action) != (task.writer, task.action):
                    self.define(Task(task.day, action, {}, writer), dag)
            self.statements.sent = 0
            run_of(task.day).execute(self.define(task, dag))

    def die_in(self, task, after):
        def child():
            self.statements.fatal = int(after * self.statements.sent)
            self.execute(task)
            die()

        process = FORK.Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL, f"{task} failed before it could be killed"

    def rows(self):
        """Read what date order decides, as (writer, key, value, ...)."""
        if self.kind.action != "scd2":
            return self.t.rows("client, id, val" + (", delete_flag" if self.kind.action == "scd1" else ""))
        versions = self.t.rows("client, id, val, valid_from, valid_to, active_flag, delete_flag")
        check_intervals(versions)
        if not self.kind.effective_at:
            return [(*version[:3], version[-1]) for version in versions if version[-2] == "Y"]
        return [(*v[:3], day_number(v[3]), day_number(v[4]), *v[5:]) for v in versions]


def day_number(time):
    """Shorten a midnight to its day's number, and leave any other time as it is."""
    return time.day if time and time == day(time.day) else time


def check_intervals(versions):
    intervals = {}
    for writer, key, _value, starts, ends, active, _deleted in versions:
        assert (ends is None) == (active == "Y"), f"key {key} of writer {writer} has a wrong active_flag"
        intervals.setdefault((writer, key), []).append((starts.timestamp(), ends.timestamp() if ends else math.inf))
    for key, found in intervals.items():
        bounds = [bound for interval in sorted(found) for bound in interval]
        assert bounds == sorted(bounds), f"the versions of {key} overlap, or end before they start"


def expected_rows(kind, tasks):
    """Put the oracle's table in the shape of `Pipeline.rows`."""
    expected = []
    for (writer, key), rows in in_date_order(kind.action, tasks).items():
        for row in rows:
            start, deleted = (writer, key, row.value), "NY"[row.deleted]
            if kind.effective_at:
                starts = 1 if kind.first_valid_from and row is rows[0] else row.starts
                expected.append((*start, starts, row.ends, "NY"[row.ends is None], deleted))
            elif kind.action == "scd1" or (kind.action == "scd2" and row.ends is None):
                expected.append((*start, deleted))
            elif kind.action != "scd2":
                expected.append(start)
    return expected


def without_traces_of_reruns(tables, rerun_days):
    """A rerun that loads a key and deletes it again may leave an empty version, and move the flag onto it."""
    empty = {(*v[:2], v[4]) for table in tables for v in table if v[3] == v[4] and v[4] in rerun_days}
    return [
        [v[:-1] if (*v[:2], v[4]) in empty else v for v in table if not (v[3] == v[4] in rerun_days)]
        for table in tables
    ]


def differences(kind, found, tasks, rerun_days):
    """Describe how the table differs from date order, or return nothing."""
    expected = expected_rows(kind, tasks)
    if kind.effective_at:
        found, expected = without_traces_of_reruns([found, expected], rerun_days)
    surplus, lacking = list(found), []
    for row in expected:
        if row in surplus:
            surplus.remove(row)
        else:
            lacking.append(row)
    return f"the table lacks {lacking}, and should not have {surplus}" if surplus or lacking else ""


def play(pipeline, runs, landings, played):
    landed, rerun_days = {}, set()  # each day's tasks that have certainly landed; the days that have run twice
    in_doubt, half_rerun = None, False
    for landing in landings:
        played.append(landing)
        first = landing.days[0]
        tasks = runs[first]
        rerun_days |= landed.keys() & landing.days
        if landing.how == "die":
            pipeline.execute(*tasks[: landing.task])
            pipeline.die_in(tasks[landing.task], landing.after)
            in_doubt, half_rerun = tasks[landing.task], first in landed
            landed.setdefault(first, tasks[: landing.task])
        else:
            if landing.how == "overlap":
                in_parallel(*(partial(pipeline.execute, *runs[number]) for number in landing.days))
            else:
                pipeline.execute(*tasks[landing.task :])
            if landing.how == "retry":
                in_doubt, half_rerun = None, False
            landed |= {number: runs[number] for number in landing.days}
        # Half of a rerun may have brought back keys that its other half will delete again.
        if not half_rerun:
            certain = [task for tasks in landed.values() for task in tasks]
            outcomes, found = [certain, [*certain, in_doubt]] if in_doubt else [certain], pipeline.rows()
            wrong = [differences(pipeline.kind, found, outcome, rerun_days) for outcome in outcomes]
            if all(wrong):
                raise AssertionError("As (writer, key, value, ...), " + "; or else ".join(wrong))
    if pipeline.kind.rejects:
        loads = [task for tasks in runs.values() for task in tasks]
        bad = {
            (f"day_{task.day}", task.writer, key) for task in loads for key, value in task.rows.items() if value == BAD
        }
        found = Table(pipeline.t.wh, pipeline.t.name.split(".")[1] + "_rejected").rows("pipeline_run_id, client, id")
        # A load that gives way to a later refresh rejects nothing either.
        assert len(found) == len(set(found))
        assert set(found) <= bad if any(task.full_refresh for task in loads) else set(found) == bad


@pytest.mark.sampled
@pytest.mark.timeout(0)
@pytest.mark.parametrize(
    ("name", "sharing"),
    [pytest.param(*table, marks=[pytest.mark.unsampled] * (table == ("dated scd2", "alone"))) for table in TABLES],
)
def test_any_order_gives_the_table_that_date_order_gives(request, wh, name, sharing, monkeypatch):
    kind, statements = KINDS[name], Statements(wh, monkeypatch)
    short = wh.name == "trino" and not request.config.getoption("thorough")
    for number in range(1 if short else STORIES):
        rng = random.Random(f"{request.config.getoption('sample_seed')} {name} {sharing} {number}")
        runs = tell_story(rng, kind, WRITERS[sharing], length=4 if short else rng.randint(6, 8))
        landings, played = plan_landings(rng, runs, repeats=1 if short else 3), []
        try:
            play(Pipeline(Table(wh, f"t{number}"), kind, sharing, statements), runs, landings, played)
        except Exception as error:
            story = [f"day {date}: {', '.join(map(str, tasks))}" for date, tasks in runs.items()]
            order = f"Order so far: {', '.join(map(str, played))}"
            error.add_note("\n".join([f"Story {number} of {name}, {sharing}:", *story, order]))
            raise
