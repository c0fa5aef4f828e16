"""watermark and lookback."""

from datetime import timedelta

import pytest
from airflow.sdk import DAG

from airflow_etl_craft.checks import Check
from airflow_etl_craft.errors import DataError, DefinitionError
from airflow_etl_craft.operators import AppendTableOperator
from tests.support.tables import MERGES, Table, counts, day, ordered, run_of

INCREMENTAL = ("append", *MERGES)
BY_SEEN = {"watermark": "seen", "create_if_missing": True}


def source(wh, *rows, seen="integer"):
    return wh.select(rows, id="integer", val="text", seen=seen)


def take(t, action, number, *rows, **arguments):
    return t.load(action, source(t.wh, *rows), run_of(number), **BY_SEEN, **arguments)


def bounds(result):
    return result["watermark_from"], result["watermark_to"]


@pytest.mark.parametrize("action", INCREMENTAL)
def test_each_run_takes_what_is_new_and_records_its_range(t, wh, action):
    rows = [(1, "a", 10), (2, "b", 20)]
    assert bounds(take(t, action, 1, *rows)) == (None, 20)
    result = take(t, action, 2, (1, "changed unseen", 10), *rows[1:], (3, "late", 20), (4, "d", 30))
    assert (bounds(result), result["source_rows"], counts(result)) == ((20, 30), 3, {"inserted": 2, "unchanged": 1})
    assert bounds(take(t, action, 3)) == (30, 30)
    assert t.live(action) == [(1, "a"), (2, "b"), (3, "late"), (4, "d")]
    recorded = Table(wh, "etl_craft_loads").rows("run_id, watermark_from, watermark_to")
    assert recorded == [("day_1", None, "20"), ("day_2", "20", "30"), ("day_3", "30", "30")]


@pytest.mark.parametrize("action", INCREMENTAL)
def test_a_rerun_covers_its_own_range_and_keeps_what_the_source_has_purged(t, action):
    take(t, action, 1, (1, "a", 10), (2, "b", 15), (3, "c", 20))
    take(t, action, 2, (3, "c", 20), (4, "d", 30))
    now = [(2, "fixed", 15), (3, "c", 20), (4, "d", 30), (5, "e", 40)]
    assert bounds(take(t, action, 1, *now)) == (None, 20)
    assert bounds(take(t, action, 2, *now)) == (20, 30)
    assert t.live(action) == [(1, "a"), (2, "fixed"), (3, "c"), (4, "d")]
    assert bounds(take(t, action, 3, *now)) == (30, 40)
    assert len(t.live(action)) == 5


@pytest.mark.parametrize("action", INCREMENTAL)
def test_an_older_run_leaves_new_rows_to_the_next_one(t, action):
    take(t, action, 5, (1, "a", 10))
    now = [(1, "a", 10), (2, "b", 20)] if action == "append" else [(1, "A", 20)]
    assert take(t, action, 4, *now)["inserted_rows"] == 0
    take(t, action, 6, *now)
    assert t.live(action) == [row[:2] for row in now]


@pytest.mark.parametrize("action", INCREMENTAL)
def test_full_refresh_starts_from_nothing(t, action):
    take(t, action, 1, (1, "a", 50))
    assert bounds(take(t, action, 2, (2, "b", 10), full_refresh=True)) == (None, 10)
    take(t, action, 3, (2, "b", 10), (3, "c", 20))
    take(t, action, 2, (4, "d", 5), (2, "b", 10), (3, "c", 20), full_refresh=True)
    assert t.live(action) == [(2, "b"), (3, "c"), (4, "d")]


@pytest.mark.parametrize(
    ("of", "value", "lookback", "start"),
    [
        ("bigint", lambda n: 2**60 + n, 2, 2**60 + 3),
        ("decimal(10,2)", lambda n: f"{n}.25", 2.0, "3.25"),
        ("decimal(38,0)", lambda n: str(10**34 - 99 + n), 2, str(10**34 - 96)),
        ("double", lambda n: n + 0.5, 2, 3.5),
        ("date", lambda n: day(n).date(), timedelta(hours=25), "2027-01-03"),
        ("timestamp", lambda n: day(n).naive(), timedelta(days=2), "2027-01-03T00:00:00+00:00"),
        ("instant", day, timedelta(days=2), "2027-01-03T00:00:00+00:00"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_lookback_finds_late_rows_whatever_the_type_and_the_zone(t, wh, of, value, lookback, start):
    def load(number, *days):
        select = source(wh, *((n, "x", value(n)) for n in days), seen=of)
        return t.load("append", select, run_of(number), lookback=lookback, **BY_SEEN, **wh.in_tokyo())

    load(1, 1, 4, 5)
    assert load(2, 1, 2, 3, 4, 5, 6)["watermark_from"] == start
    assert t.rows("id") == [(1,), (3,), (4,), (5,), (6,)]


@pytest.mark.parametrize(
    ("of", "value"), [("date", day(1).date()), ("timestamp", day(1).naive())], ids=["date", "time"]
)
def test_lookback_stops_at_the_first_day_there_is(t, wh, of, value):
    for number in (1, 2):
        select = source(wh, *((n, "x", value) for n in range(number)), seen=of)
        result = t.load("append", select, run_of(number), lookback=timedelta(days=10**6), **BY_SEEN)
    assert result["watermark_from"].startswith("0001-01-01")
    assert t.rows("id") == [(0,), (1,)]


def test_an_append_counts_equal_rows(t):
    take(t, "append", 1, (1, "a", 10), (1, "a", 10), (2, "purged", 10))
    assert counts(take(t, "append", 2, *[(1, "a", 10)] * 3, (3, "late", 10))) == {"inserted": 2, "unchanged": 2}
    assert t.rows("id") == [(1,), (1,), (1,), (2,), (3,)]


def test_an_append_does_not_add_a_changed_row_again(t):
    take(t, "append", 1, (1, "a", 10))
    with t.refuses("changed 1 row.*identified_by", DataError):
        take(t, "append", 2, (1, "A", 10), (2, "b", 20))
    take(t, "append", 2, (1, "A", 10), (3, "late", 10), (2, "b", 20), identified_by="id")
    assert t.rows() == [(1, "a"), (2, "b"), (3, "late")]


def test_a_load_date_or_a_new_column_does_not_make_a_row_new(t, wh):
    def load(number, more, *rows):
        select = f"SELECT '{{{{ ds }}}}' AS loaded_on, s.*{more} FROM ({source(wh, *rows)}) AS s"
        t.load("append", select, run_of(number), lookback=100, schema_evolution=True, **BY_SEEN)

    rows = [(1, "a", 10), (2, "b", 20), (3, "c", 30), (4, "d", 40)]
    load(1, "", *rows[:1])
    load(2, ", id + 1 AS more", *rows[:2])
    load(3, ", id + 1 AS more, id + 2 AS most", *rows[:3])
    load(4, ", id + 1 AS more, id + 2 AS most", *rows)
    assert t.rows("id, loaded_on") == [(n, f"2027-01-0{n}") for n in (1, 2, 3, 4)]


def test_a_watermark_can_be_given_to_a_table_that_has_rows(t, wh):
    t.start("append", source(wh, (1, "a", 10), (2, "b", 20)), run_of(1))
    take(t, "append", 2, (1, "a", 10), (2, "b", 20), (3, "c", 30))
    assert t.rows("id") == [(1,), (2,), (3,)]


def test_an_emptied_table_starts_from_nothing(t, wh):
    take(t, "append", 1, (1, "a", 10), (2, "b", 20))
    wh.sql(f"DELETE FROM {t.name}")
    assert bounds(take(t, "append", 2, (1, "a", 10), (2, "b", 20))) == (None, 20)
    assert t.rows("id") == [(1,), (2,)]


def test_a_merge_takes_a_keys_latest_row(t):
    take(t, "scd1", 1, (1, "a", 10))
    take(t, "scd1", 2, (1, "a", 10), (1, "c", 30), (1, "b", 20))
    assert t.rows() == [(1, "c")]


@pytest.mark.parametrize("action", INCREMENTAL)
def test_reading_a_row_again_does_not_undo_its_delete(t, action):
    take(t, action, 1, (1, "a", 10), (2, "b", 10))
    t.load("delete", [(1, None), (2, None)], run_of(2), hard_delete=action == "append")
    for number in (3, 4):
        take(t, action, number, (1, "a", 10), (2, "b", 10), (2, "back", 20), (3, "late", 10), lookback=50)
        assert t.live(action) == [(2, "back"), (3, "late")]


@pytest.mark.parametrize("action", ["append", "scd1"])
def test_a_rejected_row_is_rejected_once_and_does_not_move_the_watermark(t, wh, action):
    checks, rejected = {"plausible": Check("seen < 100", on_fail="reject")}, Table(wh, "t_rejected")
    rows = [(1, "a", 10), (2, "from the future", 999), (3, "c", 20)]
    for number, known, expected in ((1, 2, 1), (1, 2, 1), (2, 3, 0)):
        assert take(t, action, number, *rows[:known], checks=checks)["rejected_rows"] == expected
        assert rejected.rows("id") == [(2,)]
    assert t.live(action) == [(1, "a"), (3, "c")]


def test_each_task_and_writer_has_its_own_watermark(t, wh):
    dag = DAG("dag")
    both = [t.task("append", source(wh, (1, "a", 10)), dag, name, **BY_SEEN) for name in ("one", "two")]
    for number in (1, 2):
        for task in both:
            run_of(number).execute(task)
    assert t.rows("id") == [(1,), (1,)]
    shared = Table(wh, "shared")
    take(shared, "scd1", 1, (1, "a", 50), shared={"writer_id": "eu"})
    assert bounds(take(shared, "scd1", 1, (1, "b", 10), shared={"writer_id": "us"})) == (None, 10)


def test_mapped_instances_need_writers_of_their_own(t, wh):
    def mapped(instances):
        common = {"task_id": "load", "conn_id": wh.conn_id, "table": t.name, "dag": DAG("dag"), **BY_SEEN}
        return AppendTableOperator.partial(**common).expand_kwargs(instances)

    first = {"sql": source(wh, (1, "a", 50)), "shared": {"writer_id": "a"}}
    second = {"sql": source(wh, (2, "b", 10)), "shared": {"writer_id": "b"}}
    with pytest.raises(DefinitionError, match="own watermark"):
        run_of(1).execute(mapped([{"sql": first["sql"]}, {"sql": second["sql"]}]))
    run_of(1).execute(mapped([first, second]))
    run_of(2).execute(mapped([second | {"sql": source(wh, (2, "b", 10), (3, "c", 20))}, first]))
    assert t.rows("id") == [(1,), (2,), (3,)]


def test_a_dry_run_leaves_the_watermark(t):
    take(t, "append", 1, (1, "a", 10))
    with t.unchanged():
        tried = take(t, "append", 2, (1, "a", 10), (2, "b", 20), dry_run=True)
    assert tried == take(t, "append", 2, (1, "a", 10), (2, "b", 20)) | {"dry_run": True}


def test_what_cannot_be_a_watermark_is_refused(t, wh):
    take(t, "append", 1, (1, "a", 10))
    with t.refuses("'seen' is NULL in 1 row", DataError):
        take(t, "append", 2, (1, "a", 10), (2, "b", None))
    with t.refuses("Make lookback a number", DefinitionError):
        take(t, "append", 2, (2, "b", 20), lookback=timedelta(days=1))
    with t.refuses("Use a number, a date or a timestamp", DefinitionError):
        t.load("append", source(wh), watermark="val")


@pytest.mark.only("postgres")
def test_the_bound_reaches_the_sources_index(t, wh, before_each):
    wh.create_schema()
    big = f"{wh.schema}.big"
    wh.sql(f"CREATE TABLE {big} AS SELECT g AS id, g AS seen FROM generate_series(1, 20000) g")
    wh.sql(f"CREATE INDEX by_seen ON {big} (seen)", f"ANALYZE {big}")
    t.load("append", f"SELECT * FROM {big}", **BY_SEEN)
    sent = []
    before_each("Run the SELECT", lambda sql: sent.append(sql.replace("\0select\0", f"SELECT * FROM {big}")) or sql)
    t.load("append", f"SELECT * FROM {big}", **BY_SEEN)
    assert "by_seen" in str(wh.sql(f"EXPLAIN {sent[0]}"))


class Chain:
    """A managed table, and another that takes its rows by their stamps."""

    def __init__(self, t, upstream, downstream, select="SELECT * FROM {}"):
        self.t, self.source, self.upstream, self.downstream = t, Table(t.wh, "source"), upstream, downstream
        self.select = select.format(self.source.name)

    def load(self, number, *rows, **arguments):
        self.source.load(self.upstream, rows, run_of(number), create_if_missing=True, **arguments)

    def follow(self, number):
        stamp = "create_date" if self.upstream == "append" else "update_date"
        return self.t.load(self.downstream, self.select, run_of(number), watermark=stamp, create_if_missing=True)


@pytest.mark.parametrize("select", ["SELECT * FROM {}", "SELECT id, val, update_date FROM {}"])
def test_a_managed_tables_stamps_are_a_watermark(t, select):
    chain = Chain(t, "scd1", "scd2", select)
    chain.load(1, (1, "a"), (2, "b"))
    chain.follow(1)
    chain.load(2, (1, "A"), (2, "b"))
    assert (chain.follow(2)["source_rows"], chain.follow(2)["source_rows"], chain.follow(3)["source_rows"]) == (1, 1, 0)
    assert t.history() == [(1, "a", "NN"), (1, "A", "YN"), (2, "b", "YN")]


def test_a_changed_row_is_noticed_when_the_select_joins_a_managed_table(t, wh):
    names = Table(wh, "names")
    facts = source(wh, (1, None, day(1)), seen="instant")
    select = f"SELECT s.id, n.val, n.update_date AS named, s.seen FROM ({facts}) AS s JOIN {names.name} AS n USING (id)"
    names.start("scd1", [(1, "a")])
    t.load("append", select, **BY_SEEN)
    names.load("scd1", [(1, "b")])
    with t.refuses("changed 1 row", DataError):
        t.load("append", select, **BY_SEEN)


def test_rewriting_a_date_keeps_what_the_source_has_purged(t):
    take(t, "scd2", 1, (1, "a", 10), (2, "b", 10), effective_at=day(1))
    take(t, "scd2", 1, (2, "fixed", 10), effective_at=day(1), rewrite_history=True)
    assert t.history() == [(1, "a", "YN"), (2, "fixed", "YN")]


@pytest.mark.needs("server")
@pytest.mark.parametrize(("upstream", "downstream"), [("append", "append"), ("scd1", "scd1")])
def test_rows_that_were_stamped_earlier_but_committed_later_are_not_missed(t, wh, cut_in, upstream, downstream):
    chain = Chain(t, upstream, downstream, f"SELECT * FROM {wh.schema}.seen_through")
    chain.load(1, (1, "a"), shared={"writer_id": "quick"})
    wh.sql(f"CREATE VIEW {wh.schema}.seen_through AS SELECT * FROM {chain.source.name}")
    chain.follow(1)

    def overtake():
        chain.load(2, (2, "b"), shared={"writer_id": "quick"})
        chain.follow(2)

    cut_in("Record the load", overtake)
    chain.load(2, (3, "slow"), shared={"writer_id": "slow"}, task_id="slow")
    assert t.live(downstream) == [(1, "a"), (2, "b")]
    for number in (3, 4):
        chain.follow(number)
        assert t.live(downstream) == [(1, "a"), (2, "b"), (3, "slow")]


def test_an_append_is_not_doubled_when_its_managed_source_is_cleared(t):
    chain = Chain(t, "append", "append")
    for number, rows in enumerate([[(1, "a"), (2, "b")], [(1, "a")]], start=1):
        chain.load(number, *rows)
        chain.follow(number)
    chain.load(1, (1, "a"), (2, "b"))
    chain.follow(3)
    assert t.rows() == ordered([(1, "a"), (1, "a"), (2, "b")])
    chain.load(1, (1, "a"), (2, "fixed"))
    chain.follow(1)
    chain.follow(4)
    assert t.rows() == ordered([(1, "a"), (1, "a"), (2, "fixed")])
