"""Runs the code in the README and docs/ on DuckDB, and follows their links."""

import json
import re
import shlex

import duckdb
import psycopg
import pytest
from airflow.sdk import DAG

from airflow_etl_craft import audit, operators
from airflow_etl_craft.groups import LoadGroup
from airflow_etl_craft.operators import SetupTableOperator
from tests.support.servers import ROOT
from tests.support.tables import Table, airflow, run_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^```(python|sql|sh)\n(.*?)^```")
SOURCES = """
CREATE SCHEMA crm;
CREATE TABLE crm.customer AS SELECT *, TIMESTAMP '2026-01-01' AS updated_at
  FROM (VALUES (1, 'A', 'Lisbon'), (2, 'B', 'Cairo')) AS v (customer_id, name, city);
CREATE TABLE crm.change AS SELECT *, TIMESTAMP '2026-01-01' AS changed_at, 'U' AS op FROM crm.customer;
CREATE TABLE crm.leaver AS SELECT 2 AS customer_id;
CREATE TABLE crm.sale AS SELECT 1 AS customer_id, 40 AS amount, TIMESTAMPTZ '2027-01-01 00:30:00Z' AS sold_at;
CREATE SCHEMA snapshots;
CREATE TABLE snapshots.customer AS SELECT *, updated_at AS dbt_valid_from, NULL::TIMESTAMP AS dbt_valid_to
  FROM crm.customer;
"""
SECTIONS = {
    f"{page.name}: {section.splitlines()[0]}": BLOCK.findall(section)
    for page in PAGES
    for section in re.split(r"(?m)^## ", page.read_text())
    if re.search("```(python|sql)|etl-craft adopt", section) and not section.startswith("Files into PostgreSQL")
}


def run_dag(dag):
    """Run a DAG's tasks, setting up any table that the example takes for granted."""
    run = run_of(1, data_interval=(run_of(1).run_after, run_of(2).run_after))
    for task in dag.topological_sort():
        if task.action in audit.LOADERS and not (task.upstream_list or task.create_if_missing):
            sql = task.python_callable(*task.op_args) if hasattr(task, "op_args") else task.sql
            given = {"conn_id": "warehouse", "table": task.table, "parameters": task.parameters}
            run.execute(SetupTableOperator(task_id=f"setup_{task.task_id}", sql=sql, dag=dag, **given))
        result = run.execute(task)
        assert result["action"] in ("SETUP_TABLE", "CREATE_VIEW", "DROP_TABLE") or result["source_rows"] > 0


def run_python(code, monkeypatch, tmp_path):
    made = []
    enter = DAG.__enter__
    monkeypatch.setattr(DAG, "__enter__", lambda dag: made.append(dag) or enter(dag))
    names = {"DAG": DAG, **vars(operators)}
    with DAG("around_a_fragment", default_args={"conn_id": "warehouse"}):
        exec(code, names)
    for dag in list(made):
        run_dag(dag)
    for name, test in names.items():
        if name.startswith("test_"):
            test(monkeypatch, tmp_path)


@pytest.mark.parametrize("section", SECTIONS)
def test_the_code_runs(section, monkeypatch, tmp_path):
    file = tmp_path / "warehouse.duckdb"
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps({"conn_type": "duckdb", "host": str(file)}))
    with duckdb.connect(file) as warehouse:
        warehouse.execute(SOURCES)
    if section.endswith((": Delete", ": Adopting a table", ": Rights")):  # these start from the README's table
        run_python(BLOCK.search(PAGES[0].read_text())[2], monkeypatch, tmp_path)
    for language, code in SECTIONS[section]:
        if language == "python":
            run_python(code, monkeypatch, tmp_path)
        elif language == "sql":
            with duckdb.connect(file) as warehouse:
                assert warehouse.execute(code).fetchall()
        elif code.startswith("airflow etl-craft"):
            airflow(*shlex.split(code)[1:])


def block(page, language, holding=""):
    blocks = re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text())
    return next(code for code in blocks if holding in code)


@pytest.mark.only("postgres")
def test_the_recipe_for_files(wh, tmp_path, monkeypatch):
    code = block("recipes.md", "python", "COPY").replace('"postgres"', repr(wh.conn_id))
    (tmp_path / "prices.csv").write_text("product_id,price\n1,2.5\n")
    monkeypatch.chdir(tmp_path)
    wh.create_schema()
    with DAG("files") as dag:
        exec(re.sub(r"\b(public|dw)\.", f"{wh.schema}.", code), dict(vars(operators)))
    for task in dag.topological_sort() * 2:
        run_of(1).execute(task)
    assert Table(wh, "price").rows("product_id, price") == [(1, 2.5)]


@pytest.mark.only("postgres")
def test_the_recipe_for_another_database(wh, before_each):
    for database in ("crm", "dw"):
        with psycopg.connect(
            host="127.0.0.1", port=wh.connection["port"], user="etl", dbname="postgres", autocommit=True
        ) as server:
            server.execute(f"CREATE DATABASE {wh.schema}_{database}")
    crm, dw = (type(wh)(wh.name, wh.connection | {"schema": f"{wh.schema}_{name}"}, name) for name in ("crm", "dw"))
    crm.sql("CREATE TABLE sale AS SELECT g AS id, 'a' AS val FROM generate_series(1, 3) AS g")
    here = {
        "crm.example.com": "127.0.0.1",
        "5432": str(wh.connection["port"]),
        "'crm'": f"'{wh.schema}_crm'",
        "reader": "etl",
    }
    dw.sql(re.sub("|".join(here), lambda found: here[found[0]], block("recipes.md", "pgsql")))
    t, sent = Table(dw), []
    before_each("Run the SELECT", lambda sql: sent.append(sql.replace("\0select\0", "SELECT * FROM crm.sale")) or sql)
    for _ in range(2):
        t.load("append", "SELECT * FROM crm.sale", watermark="id", create_if_missing=True)
    assert t.rows("id") == [(1,), (2,), (3,)]
    assert re.search("Remote SQL: .*id >= 3", str(dw.sql(f"EXPLAIN VERBOSE {sent[1]}")))


def test_the_folders_file_parses(tmp_path):
    files = {"dw/customer": block("sql-folders.md", "jinja"), "dw/city": "SELECT 1", "staging/customer": "SELECT 1"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.sql").write_text(text)
    merge = LoadGroup("all", tmp_path, conn_id="warehouse", dag=DAG("dag")).loads["dw.customer"]
    assert (merge.upstream_task_ids, len(merge.checks)) == ({"all.dw.city", "all.staging.customer"}, 4)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
