import pytest
from airflow.sdk import DAG

from airflow_etl_craft.errors import DataError
from tests.support.tables import LOADERS, MERGES, run_of

CHECKS = {"positive": "id > 0", "named": "val <> '' -- NULL fails too", "small": "id < 100"}


@pytest.mark.parametrize("action", ["create", *LOADERS])
def test_failed_checks_are_all_listed_and_change_nothing(t, action, log):
    t.start(action, [(1, "a")], checks=CHECKS)
    with t.unchanged(), pytest.raises(DataError) as failure:
        t.load(
            action,
            f"SELECT id, UPPER(val) AS val FROM ({t.wh.select([(-1, 'secret'), (0, None), (2, 'b')])}) s",
            checks=CHECKS,
        )
    keys = (" (keys id=-1; id=0)", " (keys id=0)") if action in MERGES else ("", "")
    assert f"checks failed: 'positive' on 2 rows{keys[0]}; 'named' on 1 row{keys[1]}. Fix" in str(failure.value)
    assert "SECRET" not in log() + str(failure.value)


@pytest.mark.parametrize(
    ("action", "arguments"),
    [
        ("create", {}),
        ("overwrite", {"schema_evolution": True}),
        ("append", {"schema_evolution": True}),
        ("scd1", {"schema_evolution": True, "delete_missing": True}),
        ("scd2", {"schema_evolution": True, "delete_missing": True}),
        ("scd2", {"schema_evolution": True, "full_refresh": True}),
        ("delete", {}),
        ("delete", {"hard_delete": True}),
    ],
)
def test_a_dry_run_counts_like_a_real_one_and_changes_nothing(t, wh, action, arguments, log):
    t.start("scd2" if action == "delete" else action, [(1, "a"), (2, "b"), (3, "c")], run_of(1))
    select = wh.select([(1, "a", None), (2, "B", 1), (4, "d", 1), (4, "d", 1)], id="integer", val="text", n="integer")
    task = t.task(action, select, dry_run="{{ params.dry }}", **arguments)
    with t.unchanged():
        dry = run_of(1, params={"dry": True}).execute(task)
    assert "(dry run: not sent)" in log()
    assert dry == {**run_of(1, params={"dry": False}).execute(task), "dry_run": True}


def test_a_dry_run_fails_where_a_real_one_would(t):
    t.start("scd1", [(1, "a")])
    with t.refuses("differing rows"):
        t.load("scd1", [(1, "b"), (1, "c")], dry_run=True)
    with t.refuses("no rows"):
        t.load("create", [], allow_empty=False, dry_run=True)


def test_a_dry_create_or_setup_makes_nothing(t, wh):
    assert t.load("create", [(1, "a")], dry_run=True)["target_rows"] == 1
    assert t.set_up("scd2", dry_run=True, shared=True)["dry_run"] is True
    assert wh.sql(f"SELECT 1 FROM information_schema.schemata WHERE schema_name = '{wh.schema}'") == []


def test_a_dry_create_does_not_open_drops_gate(t):
    dag, run = DAG("dag"), run_of(1)
    t.load("create", [(1, "a")], run_of(1))
    t.load("create", [(1, "a")], run, dag=dag, dry_run=True)
    with t.refuses("'create' was a dry run"):
        t.load("drop", run=run, dag=dag)
    with t.unchanged():
        assert t.load("drop", run=run, dag=dag, task_id="dry_drop", dry_run=True)["deleted_rows"] == 1
