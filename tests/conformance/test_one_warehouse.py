"""Behaviour that only one kind of warehouse has."""

import hashlib
import os
import re
import shutil
from unittest import mock

import pytest
from airflow.sdk import BaseHook

from airflow_etl_craft.errors import DefinitionError, LoadError
from airflow_etl_craft.warehouses import warehouse_for
from airflow_etl_craft.warehouses.base import Control
from tests.support import servers
from tests.support.tables import Table, counts, run_of

postgres, trino = pytest.mark.only("postgres"), pytest.mark.only("trino")
mysql = pytest.mark.only("mysql", "mariadb")


@postgres
def test_postgres_refuses_a_name_that_it_would_cut(wh):
    with pytest.raises(DefinitionError, match=r"would cut .* at 63 bytes"):
        Table(wh, "é" * 32).load("create", [(1, "a")])


@postgres
def test_postgres_folds_only_unquoted_names(wh):
    assert Table(wh, "Mixed").load("create", [(1, "a")])["table"] == f"{wh.schema}.mixed"
    assert Table(wh, '"Mixed"').load("create", [(2, "b")])["table"] == f'{wh.schema}."Mixed"'
    assert wh.tables() == ["Mixed", "mixed"]


@postgres
def test_postgres_hashes_utf8_whatever_the_database_stores(t, wh):
    with wh.cursor() as cursor:
        cursor.connection.autocommit = True
        cursor.execute(f"CREATE DATABASE {wh.schema} ENCODING 'LATIN1' TEMPLATE template0")
    wh.register(wh.conn_id, {**wh.connection, "schema": wh.schema})
    t.start("scd1", [(1, "Zoë")])
    assert t.rows("hash_key") == [(hashlib.md5(";val=Zoë".encode()).hexdigest(),)]


@postgres
def test_postgres_honours_database_and_a_dict_cursor(t, wh):
    with wh.cursor() as cursor:
        cursor.connection.autocommit = True
        cursor.execute(f"CREATE DATABASE {wh.schema}")
    t.start(
        "create", "SELECT current_database()::text AS val", database=wh.schema, conn_id=wh.variant(cursor="dictcursor")
    )
    wh.register(wh.conn_id, {**wh.connection, "schema": wh.schema})
    assert t.rows("val") == [(wh.schema,)]


@postgres
def test_postgres_merges_into_a_partitioned_table(t, wh):
    wh.create_schema()
    wh.sql(
        f"CREATE TABLE {t.name} (id integer, val text) PARTITION BY LIST (id)",
        *(f"CREATE TABLE {t.name}_{n} PARTITION OF {t.name} FOR VALUES IN ({n})" for n in (1, 2)),
    )
    t.adopt("scd1", "--merge-key", "id")
    t.load("scd1", [(1, "a"), (2, "b")])
    t.load("scd1", [(1, "A")])
    assert t.rows() == [(1, "A"), (2, "b")]


@postgres
def test_postgres_create_neither_widens_access_nor_drops_a_policy(t, wh):
    t.load("create", [(1, "a")])
    reader = wh.schema
    wh.sql(
        f"CREATE ROLE {reader}",
        f"GRANT SELECT (id) ON {t.name} TO {reader}",
        f"ALTER DEFAULT PRIVILEGES IN SCHEMA {wh.schema} GRANT SELECT ON TABLES TO {reader}",
    )
    t.load("create", [(2, "b")])
    may_read = ", ".join(f"has_column_privilege('{reader}', '{t.name}', '{name}', 'SELECT')" for name in ("id", "val"))
    assert wh.sql(f"SELECT {may_read}") == [(True, False)]
    wh.sql(f"CREATE POLICY mine ON {t.name} USING (id = 1)")
    with t.refuses("would break policy mine"):
        t.load("create", "SELECT 1 AS id")


@postgres
def test_postgres_overwrite_keeps_old_rows_for_an_older_snapshot(t, wh):
    t.start("overwrite", [(1, "a")])
    with wh.cursor() as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        t.load("overwrite", [(2, "b")])
        assert reader.execute(f"SELECT id, val FROM {t.name}").fetchall() == [(1, "a")]


@pytest.mark.only("postgres", "duckdb")
@pytest.mark.parametrize("action", ["create", "overwrite", "scd1", "scd2"])
def test_the_select_runs_once(t, wh, action):
    wh.create_schema()
    wh.sql(f"CREATE SEQUENCE {wh.schema}.calls")
    select = f"SELECT 1 AS id, nextval('{wh.schema}.calls') AS val"
    t.start(action, select)
    t.load(action, select)
    assert t.live(action) == [(1, 2)]


@postgres
@pytest.mark.parametrize("sharing", [lambda n: {"writer_id": str(n)}, lambda n: {"where": f"client = {n}"}])
def test_postgres_refreshes_a_writer_without_reading_the_table(t, wh, sharing):
    def select(client, rows):
        return f"SELECT generate_series(1, {rows}) AS id, {client} AS client"

    def rows_read():
        counted = "seq_tup_read + idx_tup_fetch, n_tup_ins, n_tup_del"
        return wh.sql(f"SELECT {counted} FROM pg_stat_user_tables WHERE relid = '{t.name}'::regclass")[0]

    t.start("scd1", select(1, 10), shared=sharing(1), count_target=False)
    t.load("scd1", select(2, 50_000), shared=sharing(2), count_target=False)
    servers.wait_until(lambda: rows_read()[1] == 50_010, "the statistics")
    before = rows_read()[0]
    assert counts(t.load("scd1", select(1, 5), shared=sharing(1), full_refresh=True, count_target=False)) == {
        "inserted": 5,
        "deleted": 10,
    }
    servers.wait_until(lambda: rows_read()[2] == 10, "the statistics")
    assert rows_read()[0] - before < 1000


@pytest.mark.only("duckdb")
@pytest.mark.parametrize(("action", "total"), [("create", 300_000), ("append", 900_000), ("scd2", 453_000)])
def test_duckdb_numbers_rows_uniquely_across_threads(t, wh, action, total):
    def select(changed):
        return f"SELECT i AS id, CASE WHEN i % 100 < {changed} THEN 1 ELSE 0 END AS val FROM range(300000) AS r(i)"

    t.start(action, select(0))
    for changed in (1, 51):
        t.load(action, select(changed))
    assert wh.sql(f"SELECT COUNT(*), COUNT(DISTINCT row_id) FROM {t.name}") == [(total, total)]


@pytest.mark.only("duckdb")
def test_a_duckdb_file_can_be_renamed(t, wh, tmp_path):
    t.start("scd2", [(1, "a")])
    wh.register(wh.conn_id, {"conn_type": "duckdb", "host": str(shutil.move(wh.connection["host"], tmp_path / "b.db"))})
    t.load("scd2", [(1, "b"), (2, "c")], table=t.name.upper())
    wh.sql(f"INSERT INTO {t.name} (id) VALUES (3)")
    assert t.rows("row_id") == [(1,), (2,), (3,), (4,)]


@postgres
def test_postgres_loads_a_sql_ascii_database(t, wh):
    with wh.cursor() as cursor:
        cursor.connection.autocommit = True
        cursor.execute(f"CREATE DATABASE {wh.schema} ENCODING 'SQL_ASCII' TEMPLATE template0")
    wh.register(wh.conn_id, {**wh.connection, "schema": wh.schema})
    t.start("scd1", [(1, "a")])
    t.load("scd1", [(1, "Zoë")])
    assert t.rows("hash_key") == [(hashlib.md5(";val=Zoë".encode()).hexdigest().encode(),)]


@mysql
@pytest.mark.parametrize("action", ["create", "append", "scd2"])
@pytest.mark.parametrize(
    "select",
    [
        "SELECT id, DATE '2027-01-01' AS val, COUNT(*) AS n FROM {} GROUP BY id",
        "SELECT DISTINCT id, NOW() AS val FROM {}",
        "SELECT id, NOW() AS val FROM {} LIMIT 5",
    ],
    ids=["group by", "distinct", "limit"],
)
def test_mysql_loads_a_constant_date(t, wh, action, select):
    source = Table(wh, "source")
    source.load("create", [(1, "a")])
    t.start(action, select.format(source.name), checks={"which stages the SELECT": "id > 0"})
    t.load(action, select.format(source.name))
    assert t.live(action, "DISTINCT id, val IS NOT NULL") == [(1, 1)]


@mysql
@pytest.mark.parametrize("widths", [[20] * 30 + [4000] * 2, [7] * 150, [16_000]], ids=["mixed", "many", "one"])
@pytest.mark.parametrize("action", ["create", "scd2"])
def test_mysql_fits_wide_text_into_a_row(t, wh, action, widths):
    source = Table(wh, "source").name
    wh.create_schema()
    wh.sql(
        f"CREATE TABLE {source} (id integer, {', '.join(f'c{n} varchar({w})' for n, w in enumerate(widths))})",
        f"INSERT INTO {source} VALUES (1, {', '.join(f'REPEAT(0, {width})' for width in widths)})",
    )
    t.start(action, f"SELECT * FROM {source}")
    wh.sql(f"UPDATE {source} SET c0 = 'changed'")
    t.load(action, f"SELECT * FROM {source}")
    assert t.live(action, f"c0, LENGTH(c{len(widths) - 1})") == [("changed", widths[-1] if widths[1:] else 7)]


def asked_in_its_session(load, question):
    """Run a load, and return the answers to what `question` asks just before each of its statements."""
    answers, driver = [], warehouse_for("mysql").driver
    send = driver.send

    def ask_first(self, sql, parameters):
        if asked := question(sql):
            answers.extend(send(self, asked, None).rows)
        return send(self, sql, parameters)

    with mock.patch.object(driver, "send", ask_first):
        load()
    return answers


def rows_examined(load):
    """Count the rows that a load's joins look at, which says more than a stopwatch."""
    counters = asked_in_its_session(load, lambda sql: sql == "COMMIT" and "SHOW SESSION STATUS LIKE 'Handler_read%'")
    return sum(int(count) for _, count in counters)


@pytest.mark.only("mariadb")
def test_mariadb_deletes_by_a_key_without_an_index_through_a_hash_join(t, wh):
    def explain_the_join(sql):
        return "_etl_verdict\nFROM" in sql and f"EXPLAIN {sql.partition(chr(10))[2]}"

    select = f"SELECT seq AS id FROM {wh.schema}.seq_1_to_2000"
    t.start("append", select)
    plan = asked_in_its_session(lambda: t.load("delete", select, hard_delete=True), explain_the_join)
    assert [step[3] for step in plan] == ["ALL", "hash_ALL"]


@mysql
def test_mysql_work_grows_in_step_with_a_keys_versions(wh):
    def cost(versions):
        digits = f"({wh.select([(n,) for n in range(20)], n='integer')})"
        select = (
            "SELECT id.n AS id, {0} AS val, TIMESTAMP '2027-01-01 00:00:00' + INTERVAL 2 * (20 * a.n + b.n) + {0} "
            f"SECOND AS seen FROM {digits} AS id, {digits} AS a, {digits} AS b "
            f"WHERE id.n < 4 AND 20 * a.n + b.n < {versions}"
        )
        t = Table(wh, f"t{versions}")
        t.start("scd2", select.format(0), sequence_column="seen")
        both = f"{select.format(0)} UNION ALL {select.format(1)}"
        return rows_examined(lambda: t.load("scd2", both, sequence_column="seen"))

    assert cost(250) < 15 * cost(25)


@pytest.mark.only("duckdb")
def test_a_duckdb_assets_uri_does_not_depend_on_the_working_folder(wh, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    hook = BaseHook.get_connection(wh.register(wh.conn_id, {"conn_type": "duckdb", "host": "~/w.duckdb"})).get_hook()
    with warehouse_for("duckdb").connect(hook, Control()) as db:
        assert db.catalog.address() == f"duckdb://{tmp_path}/w.duckdb"


@pytest.mark.only("mysql")
def test_mysql_without_md5_names_the_component(t, wh):
    folder = f"{os.environ['ETL_CRAFT_TEST_FOLDER']}/{wh.schema}"  # a server of its own, to take the component from
    try:
        wh.register(wh.conn_id, servers.mysql(servers.Home(folder)))
        wh.sql("UNINSTALL COMPONENT 'file://component_classic_hashing'")
        t.set_up("scd1")
        with t.refuses("INSTALL COMPONENT 'file://component_classic_hashing'", DefinitionError):
            t.load("scd1", [(1, "a")])
    finally:
        servers.stop_all(folder)


@trino
def test_trino_refuses_a_server_that_can_lose_commits(t, wh):
    if int(wh.sql("SELECT version()")[0][0][:3]) >= 436:
        pytest.skip("this server has the fix")
    with pytest.raises(DefinitionError, match=r"can lose a commit.*436.*etl_craft_allow_old_trino"):
        t.load("create", [(1, "a")], conn_id=wh.variant(etl_craft_allow_old_trino=False))


@trino
def test_trino_refuses_to_merge_binary_values_inside_an_array(t):
    t.set_up("scd1", select := "SELECT 1 AS id, ARRAY[X'61'] AS val")
    with t.refuses("cannot hash array.*to_hex", DefinitionError):
        t.load("scd1", select)


def definition(t):
    return t.wh.sql(f"SHOW CREATE TABLE {t.name}")[0][0]


@trino
def test_trino_partitions_by_writer_and_keeps_properties(t, wh):
    t.set_up("append", shared=True, table_properties={"partitioning": ["bucket(id, 4)"], "format": "AVRO"})
    assert "partitioning = ARRAY['_etl_craft_writer','bucket(id, 4)']" in definition(t)
    assert "format = 'AVRO'" in definition(t)
    created = Table(wh, "created")
    created.load("create", [(1, "a")], table_properties={"partitioning": ["id"], "format": "AVRO"})
    created.load("create", [(2, "b")], table_properties={"format": "PARQUET"})
    assert "partitioning = ARRAY['id']" in definition(created)
    assert "format = 'PARQUET'" in definition(created)
    assert created.rows() == [(2, "b")]


@trino
def test_trino_keeps_a_table_at_its_location(t, wh, tmp_path):
    t.load("create", [(1, "a")], table_properties={"location": tmp_path.as_uri()})
    t.load("create", [(2, "b")])
    assert f"location = '{tmp_path.as_uri()}'" in definition(t)
    assert t.rows('id, "$path" LIKE ' + wh.text(f"%{tmp_path}/%")) == [(2, True)]


@trino
def test_trino_collects_statistics_for_a_created_table_but_not_for_scratch(t, wh, before_each):
    def distinct_ids(table):
        return {column: distinct for column, _, distinct, *_ in wh.sql(f"SHOW STATS FOR {table}")}["id"]

    def look_before_dropping(sql):
        if sql.startswith("DROP TABLE"):
            of_scratch.append(distinct_ids(sql.split()[-1]))
        return sql

    of_scratch = []
    before_each("Clean up", look_before_dropping)
    t.load("create", [(1, "a"), (2, "a")], checks={"which stages the SELECT": "id > 0"})
    assert (of_scratch, distinct_ids(t.name)) == ([None], 2)


@trino
def test_trino_loads_for_a_user_who_may_not_set_session_properties(t, wh):
    restricted = wh.register(f"{wh.conn_id}_restricted", {**wh.connection, "login": "restricted"})
    t.start("scd1", [(1, "a")])
    assert counts(t.load("scd1", [(1, "b")], conn_id=restricted)) == {"updated": 1}
    assert t.rows("val, updated_by") == [("b", "restricted")]


@trino
def test_trino_compares_afresh_when_rows_change_under_it(t, cut_in, log):
    t.start("scd1", [(1, "a")], run_of(1))
    cut_in("Write the changes", lambda: t.load("scd1", [(2, "rival")], run_of(2)))
    assert counts(t.load("scd1", [(2, "mine")], run_of(3))) == {"updated": 1}
    assert t.rows() == [(1, "a"), (2, "mine")]
    assert "Attempt 1 wrote nothing" in log()
    assert log().count("::group::Run the SELECT") == 3  # once for each of the three loads


@trino
def test_trino_fails_loudly_if_a_key_ends_up_doubled(t, wh, before_each):
    def slip_a_row_in_unnoticed(sql):
        wh.sql(f"INSERT INTO {t.name} (id, val, delete_flag, row_id) VALUES (1, 'rival', 'N', 'x')")
        return re.sub(r"fail\('[^']*'\)", "TRUE", sql)

    t.set_up("scd1")
    before_each("Write the changes", slip_a_row_in_unnoticed)
    with pytest.raises(LoadError, match="do not have one live row each: id=1"):
        t.load("scd1", [(1, "mine")])
