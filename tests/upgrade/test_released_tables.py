"""Today's code takes over the tables, and the very task runs, of each earlier release."""

from dataclasses import replace
from datetime import datetime
from hashlib import md5

import pytest

from tests.support.tables import MERGES, OPERATORS, day, ordered
from tests.upgrade.stories import STORIES, Step
from tests.upgrade.worker import perform

MINE, NEIGHBOURS = "client = 1", "client = 2"
SHARING = {
    "unshared": lambda client: None,
    "column": lambda client: {"writer_id": f"client {client}"},
    "where": lambda client: {"where": f"client = {client}"},
}


class Requests:
    """Spells a story's steps as requests for worker.py."""

    def __init__(self, t, story, sharing):
        self.t, self.sharing, self.first = t, sharing, story.before[0]
        self.is_feed = "sequence_column" in self.first.arguments

    def select(self, rows, client=1):
        seen = {"seen": "instant"} if len(rows[0]) == 3 else {}
        rows = [(client, key, val, *map(day, days)) for key, val, *days in rows]
        return self.t.wh.select(rows, client="integer", id="integer", val="text", **seen)

    def task(self, step, client=1):
        arguments = {"task_id": f"{step.action}_{client}", "conn_id": self.t.wh.conn_id, "table": self.t.name}
        arguments |= {"sql": self.select(step.rows, client), **step.arguments}
        if self.first.action in MERGES:
            arguments["merge_key"] = "id"
        if shared := SHARING[self.sharing](client):
            arguments["shared"] = shared
        run = {"run_id": f"day_{step.day}", "run_after": day(step.day).isoformat()}
        return {"operator": OPERATORS[step.action].__name__, "arguments": arguments, **run}

    def setup(self):
        return self.task(Step("setup", 1, self.first.rows, {"setup_for": OPERATORS[self.first.action].action}))

    def adopt(self):
        words = ["etl-craft", "adopt", "--conn-id", self.t.wh.conn_id, "--table", self.t.name, "--merge-key", "id"]
        writer = ["--writer-id", "client 1"] if self.sharing == "column" else []
        return {"words": [*words, "--for", OPERATORS[self.first.action].action, *writer]}


def day_of(run_id):
    return None if run_id == "(adopted)" else int(run_id.removeprefix("day_"))


def in_days(row):
    return tuple((value - day(1)).days + 1 if isinstance(value, datetime) else value for value in row)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "sharing"),
    [
        pytest.param(name, sharing, marks=[pytest.mark.unsampled] * ((name, sharing) == ("scd2", "where")))
        for name in STORIES
        for sharing in (["unshared"] if name == "create" else SHARING)
    ],
)
def test_a_released_table_is_retried_and_loaded_further(t, wh, released, name, sharing):
    story = STORIES[name]
    requests = Requests(t, story, sharing)
    action = requests.first.action
    preparation = [] if action == "create" else [requests.adopt() if story.legacy else requests.setup()]
    if story.legacy:
        wh.create_schema()
        wh.sql(f"CREATE TABLE {t.name} AS {requests.select(story.legacy)}")
    # Another writer holds the same keys, except where adopt would take those for repeats.
    theirs = replace(requests.first, rows=[(9, "z")]) if story.legacy else requests.first
    neighbour = [] if sharing == "unshared" else [requests.task(theirs, client=2)]
    for request in (*preparation, *neighbour, *map(requests.task, story.before)):
        released(request)
    columns, neighbours_rows = ", ".join(t.columns()), t.everything(NEIGHBOURS)
    assert bool(neighbours_rows) == bool(neighbour)

    # A retry of a merge writes nothing. The other actions replace their rows, which get new ids and times.
    lasting = columns if action in MERGES else "client, id, val, pipeline_run_id, pipeline_id, task_run_id"
    stored = t.rows(lasting)
    for request in (*preparation, *(requests.task(step) for step in story.before if step.retried)):
        perform(request)
        assert t.rows(lasting) == stored, request

    stored = t.rows(columns)
    for step in story.after:
        perform(requests.task(step))
    found = t.rows(f"id, val, pipeline_run_id, {story.columns}".rstrip(", "), MINE)
    assert ordered(in_days((key, val, day_of(run), *rest)) for key, val, run, *rest in found) == ordered(story.expected)

    later_runs = ", ".join(f"'day_{step.day}'" for step in story.after)
    assert set(t.rows(columns, f"pipeline_run_id NOT IN ({later_runs})")) <= set(stored)
    assert t.rows(columns, NEIGHBOURS) == ordered(neighbours_rows)
    assert len(set(t.rows("row_id")) - {(None,)}) == len(found) + len(neighbours_rows)
    if action in MERGES:
        for stored_hash, val, seen in t.rows(f"hash_key, val, {'seen' if requests.is_feed else 'NULL'}", MINE):
            text = f";client=1{f';seen={seen:%Y-%m-%d %H:%M:%S}' if seen else ''};val={val}"
            assert stored_hash == md5(text.encode()).hexdigest(), text
