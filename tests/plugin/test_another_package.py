"""Another package adds a warehouse, and anyone runs the conformance suite against a connection of their own."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import ROOT

SOME_TESTS = ["tests/conformance/test_merges.py", "tests/conformance/test_keys.py", "-k", "scd2"]


def conformance(*options, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("ETL_CRAFT_", "PYTEST_"))}
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", *SOME_TESTS, *options]
    return subprocess.run(command, cwd=ROOT, env=inherited | environment, capture_output=True, text=True)


def passed(run, warehouse):
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]
    return len(re.findall(rf"\[{warehouse}\b.* PASSED", run.stdout))


def test_a_warehouse_from_another_package_passes_the_suite(tmp_path):
    source = shutil.copytree(Path(__file__).parent / "pond", tmp_path / "source")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path / "site", source]
    subprocess.run(install, check=True, capture_output=True)
    connection = json.dumps({"conn_type": "pond", "host": str(tmp_path / "pond.duckdb")})
    options = ["--connection", connection, "--profile", "etl_craft_pond.profile:PondProfile"]
    assert passed(conformance(*options, PYTHONPATH=str(tmp_path / "site")), "pond") > 20


@pytest.mark.only("postgres")
def test_the_suite_runs_against_a_connection_of_the_users_and_tidies_up(wh):
    with wh.cursor() as cursor:
        cursor.connection.autocommit = True
        cursor.execute(f"CREATE DATABASE {wh.schema}")
    connection = {**wh.connection, "schema": wh.schema}
    wh.register(wh.conn_id, connection)
    assert passed(conformance("--connection", "mine", AIRFLOW_CONN_MINE=json.dumps(connection)), "postgres") > 20
    assert wh.sql(r"SELECT nspname FROM pg_namespace WHERE nspname LIKE 's\_%'") == []
