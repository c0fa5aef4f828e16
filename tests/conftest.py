"""Runs every test that asks for a warehouse on all of them, and starts the servers that this takes."""

import dataclasses
import json
import os
import random
import secrets
import shutil
import subprocess
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
import structlog

from tests.support import servers, settings


def _commit():
    """Name the checkout's commit, so that each commit samples other tests and one commit always the same."""
    if (servers.ROOT / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=servers.ROOT, text=True)[:8]
    return "0"


# Set before Airflow is imported. The first process owns the folder and picks the seed; xdist's workers inherit both.
OWNS_FOLDER = "ETL_CRAFT_TEST_FOLDER" not in os.environ
if OWNS_FOLDER:
    os.environ["ETL_CRAFT_TEST_FOLDER"] = tempfile.mkdtemp(prefix="etl-craft-")
    os.environ["ETL_CRAFT_TEST_SEED"] = _commit()
FOLDER = Path(os.environ["ETL_CRAFT_TEST_FOLDER"])
FOLDER.chmod(0o755)
USERS_ENVIRONMENT = dict(os.environ)
for name in [name for name in os.environ if name.startswith("AIRFLOW_")]:
    del os.environ[name]
os.environ["AIRFLOW_HOME"] = str(FOLDER / "airflow")

from airflow_etl_craft.warehouses.base import Session  # noqa: E402
from tests.support import outside  # noqa: E402
from tests.support.tables import Table  # noqa: E402
from tests.support.warehouses import KINDS, KINDS_UNDER_SETTINGS, MariaDBRequiringKeys  # noqa: E402

OUTSIDE = pytest.StashKey()
# Unless --thorough, a warehouse runs one in so many of each kind of test.
SAMPLES = {
    "duckdb": {"slow": 8, "shared": 2, "own": 1},
    "postgres": {"slow": 5, "shared": 1, "own": 1},
    "mysql": {"slow": 16, "shared": 3, "own": 1},
    "mariadb": {"slow": 20, "shared": 6, "own": 1},
    "trino": {"slow": 300, "shared": 250, "own": 3},
}
SAMPLE_UNDER_OTHER_SETTINGS = 2


def pytest_addoption(parser):
    parser.addoption("--warehouses", default=",".join(KINDS), help="a comma-separated choice of warehouses")
    parser.addoption("--settings", default=",".join(settings.NAMES), help="a choice among: %(default)s")
    parser.addoption("--connection", help="test this Airflow connection instead: its id, its JSON or its URI")
    parser.addoption("--profile", help="module:Class, or a name from --warehouses, that says how to speak to it")
    parser.addoption("--require-warehouses", action="store_true", help="fail, not skip, without a warehouse")
    parser.addoption("--thorough", action="store_true", help="run the slow suites whole on every warehouse")
    parser.addoption("--sample-seed", default=os.environ["ETL_CRAFT_TEST_SEED"], help="by default the git commit")


def pytest_configure(config):
    if given := config.getoption("connection"):
        # Looked up once, since the environment that xdist's workers inherit has lost Airflow's own settings.
        if "ETL_CRAFT_TEST_CONNECTION" not in os.environ:
            os.environ["ETL_CRAFT_TEST_CONNECTION"] = json.dumps(outside.look_up(given, USERS_ENVIRONMENT))
        config.stash[OUTSIDE] = outside.choose(
            json.loads(os.environ["ETL_CRAFT_TEST_CONNECTION"]), config.getoption("profile")
        )
    config.addinivalue_line("markers", "needs(capability): skip warehouses without this named capability")
    config.addinivalue_line("markers", "only(*warehouses): about one warehouse's own behaviour")
    config.addinivalue_line("markers", "sampled: slow, so each warehouse runs a seeded part by default")
    config.addinivalue_line("markers", "unsampled: runs on every warehouse even without --thorough")
    config.addinivalue_line("markers", "every_setting: also runs under each of the other server settings")
    config.addinivalue_line("markers", "airflow: starts Airflow's own processes")
    for option, known in (("warehouses", KINDS), ("settings", settings.NAMES)):
        if unknown := set(config.getoption(option).split(",")) - set(known):
            raise pytest.UsageError(f"--{option} has no {', '.join(sorted(unknown))}. Choose from {', '.join(known)}.")


def pytest_report_header(config):
    seed = config.getoption("sample_seed")
    return f"Sample seed: {seed}. To repeat this run, pass --sample-seed {seed}"


def pytest_generate_tests(metafunc):
    if "warehouse_name" not in metafunc.fixturenames:
        return
    test = metafunc.definition
    only = test.get_closest_marker("only")
    places = []
    if chosen := metafunc.config.stash.get(OUTSIDE, None):
        # The tests of one warehouse's own behaviour need a server that they may reconfigure.
        places = [] if only else [pytest.param(chosen.name, settings.DEFAULT, id=chosen.name)]
    for name in () if chosen else only.args if only else KINDS:
        places.append(pytest.param(name, settings.DEFAULT, id=name))
        if test.path.parent.name == "conformance" or test.get_closest_marker("every_setting"):
            fit = [other for other, what in settings.SETTINGS.get(name, {}).items() if test.name not in what.unfit]
            places += [pytest.param(name, other, id=f"{name}+{other}") for other in fit]
    if "type_" not in metafunc.fixturenames:
        metafunc.parametrize(("warehouse_name", "setting"), places)
        return
    samples = {p.id: (chosen.profile if chosen else KINDS[p.values[0]]).samples(p.values[0]) for p in places}
    typed = [pytest.param(*p.values, of, id=f"{p.id}-{of}") for p in places for of in samples[p.id]]
    metafunc.parametrize(("warehouse_name", "setting", "type_"), typed)


def pytest_collection_modifyitems(config, items):
    left_out = [item for item in items if not _is_chosen(config, item)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if _is_chosen(config, item)]


def _is_chosen(config, item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if not (warehouse := params.get("warehouse_name")):
        return True
    if OUTSIDE in config.stash:
        return isinstance(warehouse, str)  # pytest makes a skipped item of a test that has no warehouse
    if warehouse not in config.getoption("warehouses").split(","):
        return False
    if params["setting"] not in config.getoption("settings").split(","):
        return False
    if config.getoption("thorough"):
        return True
    if params["setting"] != settings.DEFAULT:
        is_core = item.get_closest_marker("every_setting") or settings.is_core(item)
        return bool(is_core) and _is_drawn(config, item, SAMPLE_UNDER_OTHER_SETTINGS)
    kind = "own" if item.get_closest_marker("only") else "slow" if item.get_closest_marker("sampled") else "shared"
    return bool(item.get_closest_marker("unsampled")) or _is_drawn(config, item, SAMPLES[warehouse][kind])


def _is_drawn(config, item, one_in):
    return random.Random(f"{config.getoption('sample_seed')} {item.name}").randrange(one_in) == 0


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line(pytest_report_header(config))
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
def wh(request, warehouse_name, setting, server, tmp_path):
    schema = f"s_{secrets.token_hex(5)}"
    if chosen := request.config.stash.get(OUTSIDE, None):
        warehouse = _if_capable(request, chosen.profile(chosen.name, chosen.connection, schema))
        yield warehouse
        warehouse.drop_schema()
        return
    if warehouse_name == "duckdb":
        connection = {"conn_type": "duckdb", "host": str(tmp_path / "warehouse.duckdb")}
    elif setting == settings.DEFAULT:
        connection = server(warehouse_name)
    else:
        unusual = settings.SETTINGS[warehouse_name][setting]
        connection = server(unusual.server) | unusual.connection
    kind = KINDS_UNDER_SETTINGS.get((warehouse_name, setting), KINDS[warehouse_name])
    with servers.turn(kind.__name__, FOLDER) if kind is MariaDBRequiringKeys else nullcontext():
        yield _if_capable(request, kind(warehouse_name, connection, schema))


def _if_capable(request, warehouse):
    for mark in request.node.iter_markers("needs"):
        if not warehouse.can(mark.args[0]):
            pytest.skip(f"{warehouse.name} lacks the capability {mark.args[0]}")
    return warehouse


@pytest.fixture
def t(wh):
    return Table(wh)


@pytest.fixture
def log():
    """A function that returns what the operators have logged so far."""
    with structlog.testing.capture_logs() as entries:
        yield lambda: "\n".join(str(entry["event"]) for entry in entries)


@pytest.fixture
def before_each(monkeypatch):
    """Pass the SQL of each step with this name to a function, and send what that returns."""

    def intercept(step, interfere):
        send = Session.send

        def interfering(session, statement, **options):
            if statement.step == step:
                statement = dataclasses.replace(statement, sql=interfere(statement.sql))
            return send(session, statement, **options)

        monkeypatch.setattr(Session, "send", interfering)

    return intercept


@pytest.fixture
def cut_in(before_each):
    """Let a rival commit just before the first step with this name."""
    waiting = set()

    def expect(step, rival):
        def let_it_in(sql):
            if rival in waiting:
                waiting.remove(rival)
                rival()
            return sql

        waiting.add(rival)
        before_each(step, let_it_in)

    yield expect
    assert not waiting, "there was no such step"
