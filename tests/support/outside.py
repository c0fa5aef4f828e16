"""A warehouse that the tests do not start: any Airflow connection, perhaps of another package's type."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pkgutil import resolve_name

import pytest

from tests.support.warehouses import KINDS

_PRINT_CONNECTION = """
import json, sys
from airflow_etl_craft.airflow_compat import let_hooks_read_airflows_database
let_hooks_read_airflows_database()
from airflow.sdk import BaseHook
found = BaseHook.get_connection(sys.argv[1])
fields = {name: getattr(found, name) for name in ("conn_type", "host", "port", "login", "password", "schema")}
print(json.dumps({**fields, "extra": found.extra_dejson}))
"""


@dataclass(frozen=True)
class Outside:
    name: str
    profile: type
    connection: dict


def look_up(given, environment):
    """Return a connection's fields. An id is looked up in the user's own Airflow, which the tests do not use."""
    if given.startswith("{"):
        return json.loads(given)
    if "://" in given:
        given, environment = "given", environment | {"AIRFLOW_CONN_GIVEN": given}
    found = subprocess.run([sys.executable, "-c", _PRINT_CONNECTION, given], env=environment, capture_output=True)
    if found.returncode:
        raise pytest.UsageError(f"--connection: {found.stderr.decode().splitlines()[-1]}")
    return json.loads(found.stdout.splitlines()[-1])


def choose(connection, profile):
    profile = profile or connection["conn_type"]
    if profile in KINDS:
        return Outside(profile, KINDS[profile], connection)
    if ":" not in profile:
        raise pytest.UsageError(f"The tests do not know how to speak to {profile}. Pass --profile module:Class.")
    return Outside(connection["conn_type"], resolve_name(profile), connection)
