"""Conditions that are only equalities can overlap too, when they name different columns."""

from functools import partial

import pytest

from airflow_etl_craft.errors import DefinitionError
from tests.support.processes import in_parallel
from tests.support.tables import run_of


@pytest.mark.parametrize("action", ["overwrite", "scd1"])
def test_of_two_dags_that_claim_a_row_at_the_same_moment_one_is_refused(t, wh, action):
    def load(dag, where, select):
        try:
            t.load(action, select, run_of(1), dag=dag, shared={"where": where})
        except DefinitionError as error:
            return "refused" if "overlaps" in str(error) else str(error)
        return "landed"

    def slow_row(note):
        return wh.slow(wh.select([(1, "a", note)], id="integer", val="text", note="text"), 2)

    t.set_up(action, wh.select([], id="integer", val="text", note="text"))
    writers = {"by_id": "id = 1", "by_val": "val = 'a'"}
    outcomes = in_parallel(*(partial(load, dag, where, slow_row(dag)) for dag, where in writers.items()))
    assert sorted(outcomes) == ["landed", "refused"]
    assert t.rows("id, val, note") == [(1, "a", list(writers)[outcomes.index("landed")])]
