"""Runs every test that asks for a warehouse on all of them, and starts the servers that this takes."""

import json
import os
import re
import secrets
import shutil
import tempfile
import zlib
from pathlib import Path

import pytest
import structlog

from tests.support import servers

# Set before Airflow is imported. The first process owns the folder; xdist's workers inherit it.
OWNS_FOLDER = "ETL_CRAFT_TEST_FOLDER" not in os.environ
if OWNS_FOLDER:
    os.environ["ETL_CRAFT_TEST_FOLDER"] = tempfile.mkdtemp(prefix="etl-craft-")
FOLDER = Path(os.environ["ETL_CRAFT_TEST_FOLDER"])
FOLDER.chmod(0o755)
for name in [name for name in os.environ if name.startswith("AIRFLOW_")]:
    del os.environ[name]
os.environ["AIRFLOW_HOME"] = str(FOLDER / "airflow")

from airflow_etl_craft.dialects import dialect_for  # noqa: E402
from tests.support.tables import Table  # noqa: E402
from tests.support.warehouses import CAPABILITIES, KINDS  # noqa: E402

# Unless --thorough, these run one in so many of the tests marked `sampled`; Trino, of all tests.
SAMPLES = {"mysql": 4, "mariadb": 4, "trino": 12}


def pytest_addoption(parser):
    parser.addoption("--warehouses", default=",".join(KINDS), help="a comma-separated choice of warehouses")
    parser.addoption("--require-warehouses", action="store_true", help="fail, not skip, without a warehouse")
    parser.addoption("--thorough", action="store_true", help="run the slow suites whole on every warehouse")
    parser.addoption("--sample-seed", default="0", help="picks another part of the slow suites")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(capability): skip warehouses without this named capability")
    config.addinivalue_line("markers", "only(*warehouses): about one warehouse's own behaviour")
    config.addinivalue_line("markers", "sampled: slow, so the slower warehouses run a seeded part by default")
    config.addinivalue_line("markers", "unsampled: runs on every warehouse even without --thorough")
    config.addinivalue_line("markers", "airflow: starts Airflow's own processes")


def pytest_generate_tests(metafunc):
    if "warehouse_name" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only")
        metafunc.parametrize("warehouse_name", only.args if only else list(KINDS))


def pytest_collection_modifyitems(config, items):
    left_out = [item for item in items if not _is_chosen(config, item)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if _is_chosen(config, item)]


def _is_chosen(config, item):
    warehouse = item.callspec.params.get("warehouse_name") if hasattr(item, "callspec") else None
    if warehouse and warehouse not in config.getoption("warehouses").split(","):
        return False
    if config.getoption("thorough") or item.get_closest_marker("only") or item.get_closest_marker("unsampled"):
        return True
    if warehouse == "trino" or (warehouse in SAMPLES and item.get_closest_marker("sampled")):
        return zlib.crc32(f"{config.getoption('sample_seed')} {item.name}".encode()) % SAMPLES[warehouse] == 0
    return True


def pytest_terminal_summary(terminalreporter):
    for record in sorted(FOLDER.glob("*.json")):
        if reason := json.loads(record.read_text()).get("unavailable"):
            terminalreporter.write_line(f"Could not start {record.stem}: {reason}", yellow=True)


def pytest_unconfigure():
    if OWNS_FOLDER:
        servers.stop_all(FOLDER)
        shutil.rmtree(FOLDER, ignore_errors=True)


@pytest.fixture(scope="session")
def missing(request):
    """What to do about a program that is not installed."""
    return pytest.fail if request.config.getoption("require_warehouses") else pytest.skip


@pytest.fixture(scope="session")
def server(missing):
    def connection(name):
        try:
            return servers.connection_to(name, FOLDER)
        except servers.UnavailableError as error:
            missing(f"Could not start {name}: {error}")

    return connection


@pytest.fixture
def wh(request, warehouse_name, server, tmp_path):
    for mark in request.node.iter_markers("needs"):
        if warehouse_name not in CAPABILITIES[mark.args[0]]:
            pytest.skip(f"{warehouse_name} lacks the capability {mark.args[0]}")
    file = {"conn_type": "duckdb", "host": str(tmp_path / "warehouse.duckdb")}
    connection = file if warehouse_name == "duckdb" else server(warehouse_name)
    return KINDS[warehouse_name](warehouse_name, connection, f"s_{secrets.token_hex(5)}")


@pytest.fixture
def t(wh):
    return Table(wh)


@pytest.fixture
def log():
    """A function that returns what the operators have logged so far."""
    with structlog.testing.capture_logs() as entries:
        yield lambda: "\n".join(str(entry["event"]) for entry in entries)


@pytest.fixture
def before_each(wh, monkeypatch):
    """Pass each statement that matches a pattern to a function, and send what that returns."""

    def intercept(pattern, interfere):
        driver = dialect_for(wh.connection["conn_type"]).driver
        send = driver.send
        monkeypatch.setattr(
            driver,
            "send",
            lambda self, sql, given: send(self, interfere(sql) if re.search(pattern, sql) else sql, given),
        )

    return intercept


@pytest.fixture
def cut_in(before_each):
    """Let a rival commit just before the first statement that matches a pattern."""
    waiting = set()

    def expect(pattern, rival):
        def let_it_in(sql):
            if rival in waiting:
                waiting.remove(rival)
                rival()
            return sql

        waiting.add(rival)
        before_each(pattern, let_it_in)

    yield expect
    assert not waiting, "no statement matched"
