"""With announce="changes", a change is announced even if the try that made it did not end well."""

from contextlib import suppress

import pytest
from airflow.sdk import DAG

from airflow_etl_craft.assets import table_loaded
from airflow_etl_craft.operators import Scd1MergeOperator
from tests.support.tables import run_of


class WorkerLostError(Exception):
    pass


def announces(t, run, rows, *, dies=False):
    """Try a merge. Airflow sends a try's events only if it succeeds."""
    events = []

    class Merge(Scd1MergeOperator):
        def execute(self, context):
            result = super().execute(context)
            if dies:
                raise WorkerLostError
            events.extend(context["outlet_events"][table_loaded(t.wh.conn_id, t.name)].asset_alias_events)
            return result

    place = {"task_id": "merge", "dag": DAG("dag"), "conn_id": t.wh.conn_id, "table": t.name}
    with suppress(WorkerLostError):
        run.execute(Merge(sql=t.wh.select(rows), merge_key="id", announce="changes", **place))
    return bool(events)


@pytest.mark.parametrize("deaths", [1, 2])
def test_a_retry_announces_what_a_dead_try_changed(t, deaths):
    t.set_up("scd1")
    run = run_of(1)
    for _ in range(deaths):
        announces(t, run, [(1, "a")], dies=True)
    assert t.rows() == [(1, "a")]
    assert announces(t, run, [(1, "a")])
    assert not announces(t, run, [(1, "a")]), "a clear announced the same change again"


def test_a_clear_after_success_announces_only_new_changes(t):
    t.set_up("scd1")
    run = run_of(1)
    assert [announces(t, run, [(1, val)]) for val in "aab"] == [True, False, True]


def test_a_retry_is_silent_if_the_dead_try_changed_nothing(t):
    t.set_up("scd1")
    assert announces(t, run_of(1), [(1, "a")])
    run = run_of(2)
    announces(t, run, [(1, "a")], dies=True)
    assert not announces(t, run, [(1, "a")])
