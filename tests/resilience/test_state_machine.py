"""Random loads, deletes, retries, old reruns and refreshes by several writers, checked against a model."""

import copy
import itertools
import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from airflow_etl_craft.errors import DataError
from tests.resilience.model import Model
from tests.support.tables import MERGES, Table, counts, day, ordered, run_of

EXAMPLES = int(os.environ.get("ETL_CRAFT_EXAMPLES", "4"))
STEPS = 15

keys, clients, days = st.integers(0, 3), st.integers(0, 1), st.integers(1, 5)
rarely = st.sampled_from([False, False, False, False, True])
batches = st.dictionaries(st.tuples(keys, st.integers(1, 4)), st.sampled_from(["a", "b", "gone", None]), max_size=6)


class Loads(RuleBasedStateMachine):
    def __init__(self, t, action, is_feed):
        super().__init__()
        self.t, self.action, self.is_feed = t, action, is_feed
        self.done = []

    @initialize(ownership=st.sampled_from(["column", "where", "unshared"]))
    def set_up(self, ownership):
        sharing = {
            "column": [{"writer_id": "eu"}, {"writer_id": "EU"}],
            "where": [{"where": "client = 0"}, {"where": "client > 0"}],
            "unshared": [None],
        }[ownership]
        self.writers = [(shared, Model(self.action, self.is_feed)) for shared in sharing]
        self.t.set_up(self.action, self.select([], 0), shared=sharing[0])

    def select(self, rows, client):
        rows = [(key, val, day(n) if self.is_feed else None, client) for key, val, n in rows]
        return self.t.wh.select(rows, id="integer", val="text", seen="instant", client="integer")

    @rule(
        client=clients,
        batch=batches,
        number=days,
        repeat=rarely,
        refresh=rarely,
        stale=rarely,
        missing=st.booleans(),
        dry=rarely,
        checked=rarely,
    )
    def load(self, client, batch, number, repeat, refresh, stale, missing, dry, checked):
        rows = [(key, val, sequence) for (key, sequence), val in batch.items()]
        if self.action in MERGES and not self.is_feed:
            rows = list({row[0]: row for row in rows}.values())
        rows += rows[:repeat]
        options = {} if self.action == "overwrite" else {"full_refresh": refresh}
        arguments = {"dry_run": dry, "checks": {"has a value": "val IS NOT NULL"} if checked else None}
        if self.is_feed:
            arguments |= {"sequence_column": "seen", "delete_when": "val = 'gone'"}
        elif self.action in MERGES:
            options |= {"allow_stale": stale, "delete_missing": missing}
            arguments["max_missing"] = 1
        fails = checked and any(val is None for _, val, _ in rows)
        self.perform(
            self.action, client, rows, number, options | arguments, lambda m: m.load(rows, number, **options), fails
        )

    @precondition(lambda self: not self.is_feed)
    @rule(client=clients, gone=st.sets(keys), number=days, hard=rarely, stale=rarely, dry=rarely)
    def delete(self, client, gone, number, hard, stale, dry):
        hard = hard or self.action not in MERGES
        rows, arguments = [(key, None, 1) for key in gone], {"hard_delete": hard, "allow_stale": stale, "dry_run": dry}
        self.perform("delete", client, rows, number, arguments, lambda m: m.delete(gone, number, stale, hard), False)

    @precondition(lambda self: self.done)
    @rule(back=st.integers(1, 4))
    def retry_or_clear(self, back):
        self.perform(*self.done[-min(back, len(self.done))])

    def perform(self, *step):
        self.done.append(step)
        action, client, rows, number, arguments, on_model, fails = step
        client %= len(self.writers)
        shared, model = self.writers[client]
        task = self.t.task(action, self.select(rows, client), shared=shared, **arguments)
        if fails:
            with pytest.raises(DataError, match="checks failed"):
                run_of(number).execute(task)
        else:
            result = run_of(number).execute(task)
            model = copy.deepcopy(model) if arguments["dry_run"] else model
            assert counts(result) == on_model(model)
            others = sum(len(other.rows) for n, (_, other) in enumerate(self.writers) if n != client)
            assert (result["source_rows"], result["target_rows"]) == (len(rows), others + len(model.rows))
        self.compare_rows()

    def compare_rows(self):
        columns = {"client": lambda n, m, row: n, "id": lambda n, m, row: row.key, "val": lambda n, m, row: row.val}
        if self.action in MERGES:
            columns["delete_flag"] = lambda n, m, row: "NY"[row.deleted]
        if self.is_feed:
            columns["valid_from" if self.action == "scd2" else "seen"] = lambda n, m, row: day(row.sequence)
        else:
            columns["pipeline_run_id"] = lambda n, m, row: f"day_{row.day}"
        if self.action == "scd2" and self.is_feed:
            columns["valid_to"] = lambda n, m, row: (end := m.ends()[row.key, row.sequence]) and day(end)
            columns["active_flag"] = lambda n, m, row: "NY"[m.ends()[row.key, row.sequence] is None]
        elif self.action == "scd2":
            columns["active_flag"] = lambda n, m, row: "NY"[row.active]
        expected = [
            tuple(value(n, model, row) for value in columns.values())
            for n, (_, model) in enumerate(self.writers)
            for row in model.rows
        ]
        assert self.t.rows(", ".join(columns)) == ordered(expected)


@pytest.mark.sampled
@pytest.mark.timeout(0)
@pytest.mark.parametrize(
    "kind", ["overwrite", "append", "scd1", pytest.param("scd2", marks=pytest.mark.unsampled), "scd1 feed", "scd2 feed"]
)
def test_tables_follow_the_model(request, wh, kind):
    numbers = itertools.count()

    @seed(request.config.getoption("sample_seed") + kind)
    def machine():
        return Loads(Table(wh, f"t{next(numbers)}"), kind.split()[0], is_feed="feed" in kind)

    budget = settings(
        max_examples=max(2, EXAMPLES // 4) if wh.name == "trino" else EXAMPLES,
        stateful_step_count=STEPS,
        deadline=None,
        database=None,
        phases=[Phase.generate] if wh.name == "trino" else [Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=budget)
    assert next(numbers) > 1
