"""Follows "Come from dbt snapshots" in docs/recipes.md to the letter, on snapshots that dbt itself wrote."""

import json
import os
import re
import shlex
import subprocess
from datetime import UTC, datetime

import pytest
from airflow.sdk import DAG

from airflow_etl_craft import operators
from airflow_etl_craft.testing import LocalRun
from tests.support.servers import ROOT
from tests.support.tables import Table, airflow

DBT = ROOT / ".bench/dbt/bin/dbt"
OFFLINE = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1", "DBT_VERSION_CHECK": "false"}
RECIPE = re.search(r"(?ms)^## Come from dbt snapshots$(.*?)^## ", (ROOT / "docs/recipes.md").read_text())[1]
# A snapshot's name: its own settings, and the row of the recipe's table of replacements that applies to it.
SNAPSHOTS = {
    "plain": ("hard_deletes='invalidate'", None),
    "dated": ("hard_deletes='invalidate', dbt_valid_to_current=\"DATE '9999-12-31'\"", "dbt_valid_to_current"),
    "marked": ("hard_deletes='new_record'", "hard_deletes: new_record"),
}

# The source at each run, as {customer_id: (city, the year of updated_at)}.
STEADY, CHANGES, LEAVES, RETURNS, RETURNS_OLDER, POSTDATED = range(1, 7)
FIRST = {**dict.fromkeys(range(1, 6), ("Lisbon", 2010)), POSTDATED: ("Lisbon", 2999)}
SECOND = {STEADY: ("Lisbon", 2010), CHANGES: ("Cairo", 2011)}
THIRD = {**SECOND, RETURNS: ("Lisbon", 2010), RETURNS_OLDER: ("Quito", 2009)}
AFTER_THE_MOVE = {**THIRD, LEAVES: ("Lisbon", 2010), STEADY: ("Oslo", 2010)}
del AFTER_THE_MOVE[CHANGES]


def fill_source(wh, customers):
    rows = [(key, "Ada", city, datetime(year, 1, 1)) for key, (city, year) in customers.items()]
    select = wh.select(rows, customer_id="integer", name="text", city="text", updated_at="timestamp")
    wh.sql(f"DROP TABLE IF EXISTS {wh.schema}.customer", f"CREATE TABLE {wh.schema}.customer AS {select}")


def write_project(wh, folder):
    output = {"type": "postgres", "host": "127.0.0.1", "port": wh.connection["port"], "user": "etl", "password": ""}
    output |= {"dbname": wh.connection["schema"], "schema": wh.schema}
    (folder / "dbt_project.yml").write_text(json.dumps({"name": "shop", "profile": "shop"}))
    (folder / "profiles.yml").write_text(json.dumps({"shop": {"target": "test", "outputs": {"test": output}}}))
    (folder / "snapshots").mkdir()
    for name, (settings, _) in SNAPSHOTS.items():
        strategy = "unique_key='customer_id', strategy='timestamp', updated_at='updated_at'"
        config = f"config(schema='{name}', alias='customer', {strategy}, {settings})"
        body = f"{{{{ {config} }}}} SELECT * FROM {wh.schema}.customer"
        (folder / f"snapshots/{name}.sql").write_text(f"{{% snapshot {name} %}}{body}{{% endsnapshot %}}")


def follow_the_recipe(wh, schema, replacement):
    """Run the recipe's SQL and its command, and return its task."""
    code = dict(re.findall(r"(?ms)^```(\w+)\n(.*?)^```", RECIPE))
    if replacement:
        old, new = re.search(rf"(?m)^\| `{replacement}` \| `(.*?)` \| `(.*?)`", RECIPE).groups()
        code["sql"] = code["sql"].replace(old, new)
    code = {
        language: text.replace("snapshots.", f"{schema}.").replace("crm.", f"{wh.schema}.")
        for language, text in code.items()
    }
    wh.sql(code["sql"])
    airflow(*shlex.split(code["sh"].replace("warehouse", wh.conn_id))[1:])
    with DAG("dag", default_args={"conn_id": wh.conn_id}) as dag:
        exec(code["python"], dict(vars(operators)))
    [task] = dag.tasks
    return task


def check_the_move(wh, schema, replacement):
    snapshot = Table(wh)
    snapshot.name = f"{schema}.customer"
    written_by_dbt = snapshot.everything()
    task = follow_the_recipe(wh, schema, replacement)
    moved = Table(wh)
    moved.name = f"(SELECT customer_id AS id, * FROM {task.table})"  # history() wants a key named id
    kept = [
        (STEADY, "Lisbon", "YN"),
        (CHANGES, "Lisbon", "NN"),
        (CHANGES, "Cairo", "YN"),
        (LEAVES, "Lisbon", "NN"),
        (RETURNS, "Lisbon", "NN"),
        (RETURNS, "Lisbon", "YN"),
        (RETURNS_OLDER, "Lisbon", "NN"),
        (RETURNS_OLDER, "Quito", "YN"),
        (POSTDATED, "Lisbon", "NN"),
    ]
    assert moved.history("id, city") == kept
    years = [datetime(year, 1, 1, tzinfo=UTC) for year in (2010, 2011)]
    intervals = f"SELECT valid_from, valid_to FROM {task.table} WHERE customer_id = {CHANGES} ORDER BY 1"
    assert wh.sql(intervals) == [(years[0], years[1]), (years[1], None)]

    fill_source(wh, THIRD)
    assert LocalRun().execute(task)["unchanged_rows"] == len(THIRD)
    fill_source(wh, AFTER_THE_MOVE)
    LocalRun().execute(task)
    assert moved.history("id, city") == [
        (STEADY, "Lisbon", "NN"),
        (STEADY, "Oslo", "YN"),
        (CHANGES, "Lisbon", "NN"),
        (CHANGES, "Cairo", "NY"),
        (LEAVES, "Lisbon", "NN"),
        (LEAVES, "Lisbon", "YN"),
        *kept[4:],
    ]
    assert snapshot.everything() == written_by_dbt


@pytest.mark.only("postgres")
def test_the_recipe_loses_nothing_of_a_timestamp_snapshot(wh, missing, tmp_path):
    if not DBT.exists():
        missing("dbt is not installed. Run: make dbt")
    wh.create_schema()
    write_project(wh, tmp_path)
    for customers in (FIRST, SECOND, THIRD):
        fill_source(wh, customers)
        done = subprocess.run([DBT, "snapshot"], cwd=tmp_path, env=os.environ | OFFLINE, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    # What the recipe says of dbt is true: it overlaps a returning key's versions, and can end one before it starts.
    plain = f"SELECT customer_id FROM {wh.schema}_plain.customer"
    overlapping = f"{plain} GROUP BY 1 HAVING count(*) > 1 AND max(dbt_valid_from) < max(dbt_valid_to) ORDER BY 1"
    assert wh.sql(overlapping) == [(RETURNS,), (RETURNS_OLDER,)]
    assert wh.sql(f"{plain} WHERE dbt_valid_from > dbt_valid_to") == [(POSTDATED,)]

    for name, (_, replacement) in SNAPSHOTS.items():
        check_the_move(wh, f"{wh.schema}_{name}", replacement)
