import shlex

import pendulum
import pytest

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.testing import LocalRun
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


@pytest.mark.parametrize("made_by", [None, "create", "append", "scd1"])
def test_a_load_dated_before_the_adoption_is_not_stale(t, made_by):
    earlier = pendulum.now().subtract(days=3)
    if made_by:
        t.start(made_by, [(1, "a")], LocalRun(run_after=earlier))
    else:
        legacy(t, [(1, "a")])
    t.adopt("scd2", "--merge-key", "id")
    for days, val in ((1, "b"), (2, "c")):
        t.load("scd2", [(1, val)], LocalRun(run_after=earlier.add(days=days)), effective_at="{{ ds }}")
    assert t.history() == [(1, "a", "NN"), (1, "b", "NN"), (1, "c", "YN")]


def test_a_feed_follows_the_adopted_rows(t, wh):
    types = {"id": "integer", "val": "text", "seen": "instant"}
    legacy(t, [(1, "a", day(-9))], **types)
    t.adopt("scd2", "--merge-key", "id")
    t.load("scd2", wh.select([(1, "b", day(-5))], **types), sequence_column="seen")
    assert t.history() == [(1, "a", "NN"), (1, "b", "YN")]


@pytest.mark.parametrize("first_ends", [1, 4], ids=["before its start", "after the next starts"])
def test_history_with_unsound_intervals_is_refused(t, first_ends):
    rows = [(1, "a", day(2).naive(), day(first_ends).naive()), (1, "b", day(3).naive(), None)]
    legacy(t, rows, id="integer", val="text", valid_from="timestamp", valid_to="timestamp")
    with t.refuses(r"overlap the next \(id=1\)", SystemExit):
        t.adopt("scd2", "--merge-key", "id")


@pytest.mark.needs("indexes")
def test_history_is_refused_where_the_key_must_be_unique(t, wh):
    wh.create_schema()
    wh.sql(f"CREATE TABLE {t.name} (id integer PRIMARY KEY, val varchar(9))", f"INSERT INTO {t.name} VALUES (1, 'a')")
    with t.refuses("allows one row for each key.*Drop it", SystemExit):
        t.adopt("scd2", "--merge-key", "id")
    added_later = Table(wh, "added_later")
    added_later.start("scd2", [(1, "a")])
    wh.sql(f"CREATE UNIQUE INDEX by_id ON {added_later.name} (id)")
    with added_later.refuses("allows one row for each key", DefinitionError):
        added_later.load("scd2", [(1, "b")])


@pytest.mark.only("mysql", "mariadb")
@pytest.mark.parametrize("action", ["append", "scd1"])
def test_a_table_with_its_own_auto_increment_is_adopted(t, wh, action):
    wh.create_schema()
    wh.sql(
        f"CREATE TABLE {t.name} (id integer AUTO_INCREMENT PRIMARY KEY, val varchar(9))",
        f"INSERT INTO {t.name} (val) VALUES ('a'), ('b')",
    )
    t.adopt(action, "--merge-key", "id")
    t.load(action, [(3, "c"), (4, "d")])
    t.load("delete", [(1, None), (3, None)], hard_delete=True)
    assert t.rows() == [(2, "b"), (4, "d")]
    assert len(set(t.rows("row_id")) - {(None,)}) == 2


@pytest.mark.only("postgres", "mysql", "mariadb")
def test_adopting_does_not_move_a_column_that_tracks_updates(t, wh):
    wh.create_schema()
    if wh.name == "postgres":
        body = "BEGIN NEW.changed = now(); RETURN NEW; END"
        wh.sql(
            f"CREATE TABLE {t.name} (id integer, val text, changed timestamp)",
            f"CREATE FUNCTION {wh.schema}.track() RETURNS trigger AS $$ {body} $$ LANGUAGE plpgsql",
            f"CREATE TRIGGER track BEFORE UPDATE ON {t.name} FOR EACH ROW EXECUTE FUNCTION {wh.schema}.track()",
        )
    else:
        wh.sql(f"CREATE TABLE {t.name} (id integer, val text, changed datetime NULL ON UPDATE CURRENT_TIMESTAMP)")
    wh.sql(f"INSERT INTO {t.name} VALUES (1, 'a', '2026-12-01')")
    t.adopt("append")
    assert t.rows("changed") == [(day(-30),)]
    wh.sql(f"UPDATE {t.name} SET val = 'b'")
    assert t.rows("changed") != [(day(-30),)]


@pytest.mark.only("mysql", "mariadb")
def test_a_user_who_may_not_fill_the_columns_adds_none(t, wh, limited_user):
    legacy(t)
    wh.sql(f"REVOKE UPDATE ON {wh.schema}.* FROM {wh.schema}")
    with t.refuses("UPDATE command denied", SystemExit):
        airflow("etl-craft", "adopt", "--conn-id", limited_user, "--table", t.name, "--for", "APPEND_TABLE")
