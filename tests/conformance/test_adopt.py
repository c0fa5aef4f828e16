import shlex

import pytest

from airflow_etl_craft.errors import DefinitionError
from tests.support.tables import LOADERS, Table, airflow, counts, day


def legacy(t, rows=((1, "a"), (2, "b")), **types):
    t.wh.create_schema()
    t.wh.sql(f"CREATE TABLE {t.name} AS {t.wh.select(rows, **types)}")


@pytest.mark.parametrize("action", LOADERS)
def test_the_command_in_the_refusal_makes_the_table_loadable(t, wh, action):
    legacy(t)
    with t.unchanged(), pytest.raises(DefinitionError, match="lacks the audit columns") as refusal:
        t.load(action, [(1, "a")])
    command = shlex.split(str(refusal.value).partition("with: airflow ")[2])
    with t.unchanged():
        airflow(*command, "--dry-run")
    airflow(*command)
    with t.unchanged():
        airflow(*command)
    fresh = Table(wh, "fresh")
    fresh.start(action, [(1, "a"), (2, "b")])
    assert t.columns() == fresh.columns()
    if action.startswith("scd"):
        assert t.live(action, "id, val, hash_key") == fresh.live(action, "id, val, hash_key")
    for table in (t, fresh):
        table.load(action, [(2, "B"), (3, "c")])
    assert t.rows() == fresh.rows()
    assert len(set(t.rows("row_id")) - {(None,)}) == len(t.rows())


def test_a_created_table_can_grow_into_history(t):
    t.load("create", [(1, "a"), (2, "b")])
    ids = t.rows("id, row_id")
    t.adopt("scd1", "--merge-key", "id")
    t.load("delete", [(2, None)])
    t.adopt("scd2", "--merge-key", "id")
    assert t.rows("id, row_id") == ids
    t.load("scd2", [(1, "A"), (2, "b")])
    assert t.history() == [(1, "a", "NN"), (1, "A", "YN"), (2, "b", "NY"), (2, "b", "YN")]
    assert len(set(t.rows("row_id"))) == 4


def test_history_from_another_tool_keeps_its_intervals(t):
    rows = [(1, "a", day(1).naive(), day(2).naive()), (1, "b", day(2).naive(), None)]
    legacy(t, rows, id="integer", val="text", valid_from="timestamp", valid_to="timestamp")
    t.adopt("scd2", "--merge-key", "id")
    t.load("scd2", [(1, "c")], effective_at=day(3))
    assert t.rows("val, valid_from, valid_to, active_flag") == [
        ("a", day(1), day(2), "N"),
        ("b", day(2), day(3), "N"),
        ("c", day(3), None, "Y"),
    ]


def test_adopt_refuses_what_would_lose_or_confuse_data(t):
    legacy(t, [(1, "a"), (1, "b")], id="integer", create_date="text")
    for action, options, why in (
        ("append", [], "has its own 'create_date'"),
        ("create", [], "Choose from OVERWRITE_TABLE"),
    ):
        with t.refuses(why, SystemExit):
            t.adopt(action, *options)
    t.wh.sql(f"ALTER TABLE {t.name} RENAME COLUMN create_date TO val")
    with t.refuses("Pass --merge-key", SystemExit):
        t.adopt("scd1")
    with t.refuses(r"NULL or repeated \(id=1\)", SystemExit):
        t.adopt("scd2", "--merge-key", "id")


def test_adopted_rows_belong_to_nobody_until_given_to_a_writer(t):
    t.start("scd1", [(1, "a")])
    shared = {"column": "origin", "writer_id": "eu"}
    with t.unchanged(), pytest.raises(DefinitionError, match="--shared --writer-column origin") as refusal:
        t.load("scd1", [], shared=shared)
    airflow(*shlex.split(str(refusal.value).partition("with: airflow ")[2]))
    with t.unchanged():
        t.load("scd1", [], shared=shared, full_refresh=True)
    t.adopt("scd1", "--merge-key", "id", "--writer-column", "origin", "--writer-id", "eu")
    assert counts(t.load("scd1", [(1, "b")], shared=shared)) == {"updated": 1}
    with t.refuses("shared through its writer column 'origin'"):
        t.load("scd1", [(1, "c")])
