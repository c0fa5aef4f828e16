"""The crash sweep for loads that also write something else: another table, a definition, or a watermark."""

import random
from dataclasses import dataclass, field

import pytest

from airflow_etl_craft.checks import Check
from tests.resilience.test_crash_sweep import FAULTS, PUBLISHES, Case, disturbing, statements_of
from tests.support.tables import Table, day, run_of

OLD, NEW = [(1, "a", 10), (2, "b", 20)], [(2, "b", 20), (3, "late", 20), (4, "bad", 2**40), (5, "e", 30)]
REJECTING = {"checks": {"good": Check("val <> 'bad'", on_fail="reject")}}


@dataclass(frozen=True)
class Feature:
    action: str
    arguments: dict = field(default_factory=dict)
    at_first: dict | None = field(default_factory=dict)  # the arguments of the load before, if there is one


FEATURES = {
    "watermark": Feature("append", {"watermark": "seen", **REJECTING}, {"watermark": "seen"}),
    "rejected rows": Feature("scd1", {"delete_missing": True, **REJECTING}),
    "create with rejected rows": Feature("create", REJECTING),
    "create_if_missing": Feature(
        "scd2", {"create_if_missing": True, "audit_prefix": "_", "effective_at": day(3)}, None
    ),
    "widening": Feature("scd1", {"schema_evolution": True}),
    "first_valid_from": Feature(
        "scd2", {"first_valid_from": day(-9), "effective_at": day(3), **REJECTING}, {"effective_at": day(1)}
    ),
    "view": Feature("view"),
}


class FeatureCase(Case):
    def __init__(self, wh, name, feature):
        self.t, self.run, self.rejected = Table(wh, name), run_of(3), Table(wh, f"{name}_rejected")
        if feature.at_first is not None:
            first = wh.select(OLD, id="integer", val="text", seen="integer")
            load = self.t.load if feature.action == "view" else self.t.start
            load(feature.action, first, run_of(1), **feature.at_first)
        self.task = self.t.task(
            feature.action, wh.select(NEW, id="integer", val="text", seen="bigint"), **feature.arguments
        )

    def rows(self, t, columns="id, val, seen"):
        return t.rows(columns) if t.name.split(".")[1] in t.wh.tables() else []

    def everything(self):
        steady = (name for name in self.t.columns() if not name.endswith(("row_id", "create_date", "update_date")))
        return self.t.rows(", ".join(steady)), self.rows(self.rejected, "id, rejected_for, task_run_id")


@pytest.mark.sampled
@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_rows_are_old_or_new_and_a_retry_gives_what_an_undisturbed_run_does(request, wh, name, fault, tmp_path):
    if fault == "cut off" and not wh.can("server"):
        pytest.skip(f"{wh.name} lacks the capability server")
    undisturbed = FeatureCase(wh, "undisturbed", FEATURES[name])
    old = undisturbed.rows(undisturbed.t)
    statements, _ = statements_of(undisturbed, tmp_path)
    new, expected = undisturbed.rows(undisturbed.t), undisturbed.everything()
    assert new != old

    points = range(len(statements))
    if not request.config.getoption("thorough"):
        rng = random.Random(f"{request.config.getoption('sample_seed')} {name} {fault}")
        writing = [
            n for n in points if PUBLISHES.search(statements[n]) or statements[n][1:].startswith(("INSERT", "ALTER"))
        ]
        points = {rng.choice(writing), *([] if wh.name == "trino" else [writing[-1], rng.choice(points)])}
    for point in points:
        case = FeatureCase(wh, f"t{point}", FEATURES[name])
        case.execute(disturbing(point, fault))
        try:
            assert (found := case.rows(case.t)) in (old, new)
            if wh.can("locks") and (name != "create with rejected rows" or wh.name in ("duckdb", "postgres")):
                assert bool(case.rows(case.rejected)) == (found == new and bool(expected[1]))
            case.run.execute(case.task)
            assert case.everything() == expected
            assert {state for _, state, *_ in case.recorded()} == {"landed"}
        except Exception as error:
            error.add_note(f"The load was {fault} statement {point}: {statements[point]}")
            raise
