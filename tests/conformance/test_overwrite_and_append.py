import threading
from concurrent.futures import ThreadPoolExecutor

import pendulum
import pytest

from airflow_etl_craft.testing import LocalRun
from tests.support.tables import Table, counts, day, run_of


@pytest.mark.unsampled
def test_overwrite_replaces_the_rows_and_keeps_views(t, wh):
    t.start("overwrite", [(1, "a"), (2, "b")])
    ids = set(t.rows("row_id"))
    wh.sql(f"CREATE VIEW {wh.schema}.v AS SELECT id, val FROM {t.name}")
    result = t.load("overwrite", [(3, "c")])
    assert (counts(result), result["source_rows"], result["target_rows"]) == ({"inserted": 1, "deleted": 2}, 1, 1)
    assert Table(wh, "v").rows() == [(3, "c")]
    assert len(ids | set(t.rows("row_id"))) == 3


def test_an_empty_overwrite_clears_the_table_unless_forbidden(t):
    t.start("overwrite", [(1, "a")])
    with t.refuses("no rows"):
        t.load("overwrite", [], allow_empty=False)
    assert counts(t.load("overwrite", [])) == {"deleted": 1}
    assert t.rows() == []


def test_overwrite_may_read_its_own_table_through_a_view(t, wh):
    t.start("overwrite", [(1, "a"), (2, "b")])
    wh.sql(f"CREATE VIEW {wh.schema}.v AS SELECT id, val FROM {t.name}")
    t.load("overwrite", f"SELECT id, val FROM {wh.schema}.v WHERE id > 1")
    assert t.rows() == [(2, "b")]
    with t.refuses("the step"):
        t.load("overwrite", f"SELECT (SELECT id FROM {t.name} UNION ALL SELECT 7) AS id, val FROM {t.name}")


@pytest.mark.needs("indexes")
@pytest.mark.parametrize("action", ["overwrite", "append", "scd1"])
def test_reloading_respects_a_unique_index(t, wh, action):
    t.start(action, [(1, "a"), (2, "b")], run_of(1))
    wh.sql(f"CREATE UNIQUE INDEX by_id ON {t.name} (id)")
    t.load(
        action, [(1, "A"), (2, "B")] if action == "append" else f"SELECT id, UPPER(val) AS val FROM {t.name}", run_of(1)
    )
    assert t.rows() == [(1, "A"), (2, "B")]


@pytest.mark.needs("server")
def test_a_polling_reader_sees_all_old_or_all_new_rows(t):
    batches = [[(n, letter) for n in range(20)] for letter in "ab"]
    t.start("overwrite", batches[0])
    done = threading.Event()

    def poll():
        seen = {tuple(t.rows())}
        while not done.is_set():
            seen.add(tuple(t.rows()))
        return seen

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(poll)
        for batch in batches[::-1] * 3:
            t.load("overwrite", batch)
        done.set()
    assert reader.result() <= set(map(tuple, batches))


def test_a_frozen_clock_does_not_double_rows(t, monkeypatch):
    monkeypatch.setattr(pendulum, "now", lambda *_: day(1))
    t.start("overwrite", [(1, "a")], run_of(1))
    t.load("overwrite", [(2, "b")], run_of(1))
    assert t.rows() == [(2, "b")]


@pytest.mark.unsampled
def test_append_replaces_only_its_own_batch(t):
    t.start("append", [(9, "other")], run_of(1))
    others = t.everything()
    t.load("append", [(1, "a"), (2, "b")], run_of(2))
    retry = t.load("append", [(1, "a"), (2, "b"), (3, "c")], run_of(2))
    assert (counts(retry), retry["target_rows"]) == ({"inserted": 3, "deleted": 2}, 4)
    assert t.rows() == [(1, "a"), (2, "b"), (3, "c"), (9, "other")]
    assert counts(t.load("append", [], run_of(2))) == {"deleted": 3}
    assert t.everything() == others


def test_append_tells_runs_and_dags_apart(t):
    t.set_up("append")
    t.load("append", [(1, "a")], LocalRun("manual_1", day(1)))
    t.load("append", [(2, "a")], LocalRun("manual_2", day(1), logical_date=day(0)))
    t.load("append", [(3, "a")], LocalRun("no_date", day(1), logical_date=None))
    t.load("append", [(4, "a")], LocalRun("same", day(1)), dag="a.b", task_id="c")
    t.load("append", [(5, "a")], LocalRun("same", day(1)), dag="a", task_id="b.c")
    t.load("append", [(6, "a")], LocalRun("same", day(1)), dag="b", task_id="b.c")
    assert t.rows("id") == [(n,) for n in range(1, 7)]
    assert len(set(t.rows("task_run_id"))) == len(set(t.rows("row_id"))) == 6


def test_append_leaves_a_missing_column_null_and_can_skip_the_count(t, wh):
    t.set_up("append")
    assert t.load("append", wh.select([(1,)], id="integer"), count_target=False)["target_rows"] is None
    assert t.rows() == [(1, None)]


@pytest.mark.parametrize("action", ["append", "scd1", "scd2"])
def test_full_refresh_removes_everything_first(t, action):
    t.start(action, [(1, "a"), (2, "b")])
    t.load(action, [(3, "c")], run_of(200, params={"refresh": False}), full_refresh="{{ params.refresh }}")
    assert t.rows() == [(1, "a"), (2, "b"), (3, "c")]
    with t.refuses("full_refresh is 'maybe'"):
        t.load(action, [], run_of(201, params={"refresh": "maybe"}), full_refresh="{{ params.refresh }}")
    result = t.load(action, f"SELECT id, val FROM {t.name} WHERE id = 1", full_refresh="True")
    assert counts(result) == {"inserted": 1, "deleted": 3}
    assert t.rows() == t.live(action) == [(1, "a")]


@pytest.mark.parametrize("action", ["overwrite", "append", "scd1"])
def test_other_actions_may_not_damage_history(t, action):
    t.start("scd2", [(1, "a")])
    with t.refuses("keeps SCD2 history"):
        t.load(action, [(1, "b")])
