"""Random loads, deletes, retries, old reruns and refreshes by several writers, checked against a model.

A walk goes on until it has seen every outcome that its kind of table can have.
"""

import os
import random

import pytest

from airflow_etl_craft.errors import DataError
from tests.resilience.model import GONE
from tests.support.tables import MERGES, Table, counts, day, ordered, run_of
from tests.support.walks import BESIDE_ANOTHER_WRITER, OUTCOMES, Walk

WALKS = int(os.environ.get("ETL_CRAFT_EXAMPLES", "3"))
FEWEST_STEPS, MOST_STEPS = 20, 1000
# Unless --thorough, slow Trino takes one short walk.
FEWEST_ON_TRINO = 10
WANTED_ON_TRINO = {"inserted", "updated", "deleted", "unchanged", "stale", "retry", "old rerun", "soft delete"}
OWNERSHIPS = {
    "column": [{"writer_id": "eu"}, {"writer_id": "EU"}],
    "where": [{"where": "client = 0"}, {"where": "client > 0"}],
    "unshared": [None],
}


class Loads:
    """Takes a walk's steps on a real table too."""

    def __init__(self, t, walk, sharing):
        self.t, self.walk, self.sharing = t, walk, sharing
        t.set_up(walk.action, self.select([], 0), shared=sharing[0])

    def select(self, rows, client):
        rows = [(key, val, day(n) if self.walk.is_feed else None, client) for key, val, n in rows]
        return self.t.wh.select(rows, id="integer", val="text", seen="instant", client="integer")

    def task(self, step):
        arguments = {**step.options, "shared": self.sharing[step.writer], "dry_run": step.dry_run}
        if self.walk.kind == "scd2 feed" and step.deletes and not arguments["hard_delete"]:
            arguments["effective_at"] = day(step.day)
        if "delete_missing" in arguments:
            arguments["max_missing"] = 1
        if step.checked:
            arguments["checks"] = {"has a value": "val IS NOT NULL"}
        if self.walk.is_feed and not step.deletes:
            arguments |= {"sequence_column": "seen", "delete_when": f"val = '{GONE}'"}
        action = "delete" if step.deletes else self.walk.action
        return self.t.task(action, self.select(step.rows, step.writer), **arguments)

    def take(self, step):
        expected, selected, size = self.walk.take(step)
        if step.fails:
            with pytest.raises(DataError, match="checks failed"):
                run_of(step.day).execute(self.task(step))
        else:
            result = run_of(step.day).execute(self.task(step))
            assert (counts(result), result["source_rows"], result["target_rows"]) == (expected, selected, size)
        modelled = [self.columns(writer, row) for writer, model in enumerate(self.walk.models) for row in model.rows]
        names = ", ".join(modelled[0]) if modelled else "id"
        assert self.t.rows(names) == ordered(tuple(row.values()) for row in modelled), names

    def columns(self, writer, row):
        action, is_feed = self.walk.action, self.walk.is_feed
        columns = {"client": writer, "id": row.key, "val": row.val, "pipeline_run_id": f"day_{row.day}"}
        if action in MERGES:
            columns["delete_flag"] = "NY"[row.deleted]
        if action == "scd2":
            columns["active_flag"] = "NY"[row.active]
        if is_feed:
            columns["seen"] = day(row.sequence)
        if is_feed and action == "scd2":
            columns |= {"valid_from": day(row.sequence), "valid_to": row.ends and day(row.ends)}
        return columns


def walk_until_seen(t, kind, sharing, rng, wanted, fewest):
    walk = Walk(kind, len(sharing), rng)
    loads = Loads(t, walk, sharing)
    wanted = wanted | {BESIDE_ANOTHER_WRITER} if len(sharing) > 1 else wanted
    while len(walk.steps) < fewest or (wanted - walk.seen and len(walk.steps) < MOST_STEPS):
        try:
            loads.take(walk.next_step(wanted))
        except Exception as error:
            error.add_note("\n".join([f"The steps on {t.name}, shared as {sharing}:", *map(repr, walk.steps)]))
            raise
    assert wanted - walk.seen == set()


@pytest.mark.sampled
@pytest.mark.timeout(0)
@pytest.mark.parametrize("kind", OUTCOMES)
def test_tables_follow_the_model(request, wh, kind):
    rng = random.Random(request.config.getoption("sample_seed") + kind)
    ownerships = rng.sample(list(OWNERSHIPS.values()), len(OWNERSHIPS))
    walks, wanted, fewest = max(WALKS, len(ownerships)), OUTCOMES[kind], FEWEST_STEPS
    if wh.name == "trino":
        walks = max(WALKS // 4, len(ownerships))
        if not request.config.getoption("thorough"):
            walks, wanted, fewest = 1, wanted & WANTED_ON_TRINO, FEWEST_ON_TRINO
    for number in range(walks):
        walk_until_seen(Table(wh, f"t{number}"), kind, ownerships[number % len(ownerships)], rng, wanted, fewest)
