"""create_if_missing, audit_prefix, and SELECT * from a table that we manage."""

import pytest
from airflow.sdk import DAG

from airflow_etl_craft.errors import DataError, DefinitionError
from tests.support.tables import LOADERS, MERGES, Table, counts, day, run_of

MAKE = {"create_if_missing": True}


def own_columns(t, prefix=""):
    columns = t.columns()
    return columns[: columns.index(f"{prefix}pipeline_run_id")]


@pytest.fixture
def source(wh):
    return Table(wh, "source")


@pytest.mark.parametrize("action", LOADERS)
def test_create_if_missing_does_setups_work(t, wh, action):
    with pytest.raises(DefinitionError, match="or pass create_if_missing=True"):
        t.load(action, [(1, "a")])
    wh.create_schema()
    before = wh.tables()
    tried = t.load(action, [(1, "a"), (2, "b")], shared=True, dry_run=True, **MAKE)
    assert wh.tables() == before
    assert t.load(action, [(1, "a"), (2, "b")], shared=True, **MAKE) | {"dry_run": True} == tried
    twin = Table(wh, "twin")
    twin.set_up(action, shared=True)
    assert t.columns() == twin.columns()


@pytest.mark.sampled
@pytest.mark.parametrize("first", ["create", "overwrite", "append"])
@pytest.mark.parametrize("second", ["create", *LOADERS])
def test_stamps_are_left_out(t, source, first, second):
    source.start(first, [(1, "a")], **({} if first == "create" else {"shared": {"column": "origin"}}))
    for _ in range(2):
        t.start(second, f"SELECT s.*, id + 1 AS more FROM {source.name} AS s", run_of(1), task_id="copy")
    assert (own_columns(t), t.rows("id, val, more, pipeline_run_id")) == (["id", "val", "more"], [(1, "a", 2, "day_1")])


def test_checks_and_dedupe_order_may_name_stamps(t, source):
    source.start("append", [(1, "old")])
    source.load("append", [(1, "new")])
    named = {"dedupe_order": "create_date DESC", "checks": {"ours": "pipeline_id = 'dag'"}}
    for expected in ({"inserted": 1}, {"unchanged": 1}):
        assert counts(t.load("scd1", f"SELECT * FROM {source.name}", **named, **MAKE)) == {**expected, "duplicate": 1}
    assert t.rows() == [(1, "new")]


def test_flags_and_intervals_load_where_the_target_has_none(t, source):
    source.start("scd2", [(1, "a")], first_valid_from="1900-01-01")
    source.load("scd2", [(1, "b")])
    t.load("create", f"SELECT * FROM {source.name}")
    assert own_columns(t) == ["id", "val", "delete_flag", "active_flag", "valid_from", "valid_to"]
    assert t.history() == source.history()


@pytest.mark.parametrize("first", MERGES)
@pytest.mark.parametrize("second", MERGES)
def test_rows_that_are_not_live_are_refused_where_the_target_has_flags(t, source, first, second):
    source.start(first, [(1, "a"), (2, "b")])
    t.load(second, f"SELECT * FROM {source.name}", **MAKE)
    source.load("delete", [(2, None)])
    only_live = "active_flag = 'Y'" if first == "scd2" else "delete_flag = 'N'"
    with t.refuses(f"1 row that it has deleted.*Add WHERE {only_live}", DataError):
        t.load(second, f"SELECT * FROM {source.name}")
    t.load(second, f"SELECT * FROM {source.name} WHERE {only_live}", delete_missing=True)
    assert t.live(second) == [(1, "a")]


def test_columns_that_only_have_a_stamps_name_are_kept(t, wh, source):
    source.start("append", wh.select([(1, "theirs")], id="integer", update_date="text"))
    t.load("create", f"SELECT s.*, 'ours' AS created_by FROM {source.name} AS s")
    assert own_columns(t) == ["id", "update_date", "created_by"]
    copies = ", ".join(f"{name} AS src_{name}" for name in ("pipeline_run_id", "pipeline_id", "task_run_id", "row_id"))
    for _ in range(2):
        t.load("create", f"SELECT id, {copies} FROM {source.name}")
    assert len(own_columns(t)) == 5


def awkward(wh, *rows):
    return wh.select(
        [(*row, "theirs", 7) for row in rows], id="integer", val="text", create_date="text", row_id="integer"
    )


@pytest.mark.parametrize("action", ["create", *LOADERS])
def test_audit_prefix_keeps_names_apart_and_later_loads_find_it(t, wh, action):
    making = {} if action == "create" else MAKE
    with pytest.raises(DefinitionError, match="audit_prefix"):
        t.load(action, awkward(wh, (1, "a")), **making)
    t.load(action, awkward(wh, (1, "a"), (2, "b"), (3, "c")), run_of(1), audit_prefix="_", **making)
    t.load(action, awkward(wh, (1, "A"), (2, "b")), run_of(1))
    t.load("delete", "SELECT 2 AS id UNION ALL SELECT 3", run_of(2), hard_delete=action not in MERGES)
    live = {"scd1": "_delete_flag = 'N'", "scd2": "_active_flag = 'Y'"}.get(action, "1 = 1")
    assert t.rows("id, val, create_date, row_id, _pipeline_run_id", live) == [(1, "A", "theirs", 7, "day_1")]
    copy = Table(wh, "copy")
    copy.load("scd1", f"SELECT * FROM {t.name} WHERE {live}", audit_prefix="dw_", **MAKE)
    assert own_columns(copy, "dw_")[:4] == ["id", "val", "create_date", "row_id"]
    assert "_pipeline_id" not in copy.columns()


def test_a_prefixed_table_takes_shared_writers_and_runs_in_any_order(t, wh):
    dag = DAG("dag", default_args={"audit_prefix": "dw_", "shared": {"column": "origin"}})
    setup = t.task("setup", awkward(wh), dag)
    t.task("scd2", awkward(wh), dag)
    run_of(1).execute(setup)
    for number, value in ((3, "c"), (1, "a"), (2, "b")):
        t.load("scd2", awkward(wh, (1, value)), run_of(number), effective_at=day(number), shared={"column": "origin"})
    assert t.rows("val, dw_valid_from, dw_valid_to") == [
        ("a", day(1), day(2)),
        ("b", day(2), day(3)),
        ("c", day(3), None),
    ]
    with t.refuses("writer column 'origin'", DefinitionError):
        t.load("scd2", awkward(wh, (1, "d")))


def test_adopt_takes_a_prefix(t, wh):
    wh.create_schema()
    wh.sql(f"CREATE TABLE {t.name} (id integer, val {wh.type('text')}, create_date {wh.type('text')}, row_id integer)")
    wh.sql(f"INSERT INTO {t.name} {awkward(wh, (1, 'a'), (2, 'b'))}")
    with pytest.raises(SystemExit, match="--audit-prefix _"):
        t.adopt("scd1", "--merge-key", "id")
    t.adopt("scd1", "--merge-key", "id", "--audit-prefix", "_")
    t.adopt("scd2", "--merge-key", "id")
    with pytest.raises(SystemExit, match="has its audit columns already"):
        t.adopt("scd2", "--merge-key", "id", "--audit-prefix", "dw_")
    assert counts(t.load("scd2", awkward(wh, (1, "a"), (2, "B")))) == {"unchanged": 1, "updated": 1, "inserted": 1}
    assert t.rows("DISTINCT create_date, row_id") == [("theirs", 7)]
