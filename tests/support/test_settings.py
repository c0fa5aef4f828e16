"""The runs under other server settings prove something only if the settings arrive and the core's tests exist."""

import importlib

import pytest

from airflow_etl_craft.warehouses import warehouse_for
from tests.support.settings import CORE, DEFAULT, SETTINGS


@pytest.mark.every_setting
@pytest.mark.only(*SETTINGS)
@pytest.mark.parametrize("sender", ["operator", "command"])
def test_a_session_opens_with_its_setting_and_no_other(t, wh, setting, sender, monkeypatch):
    proofs = {name: other.proof for name, other in SETTINGS[wh.name].items()}
    wh.create_schema()
    wh.sql(f"CREATE TABLE {t.name} (id integer)")

    class AskedError(BaseException):
        """Ends the load at its first statement, before it can change a setting."""

    def ask_instead(driver, sql, parameters):
        cursor = driver.connection.cursor()
        cursor.execute(f"SELECT {', '.join(proofs.values())}")
        raise AskedError([name for name, holds in zip(proofs, cursor.fetchone(), strict=True) if holds])

    monkeypatch.setattr(warehouse_for(wh.connection["conn_type"]).driver, "send", ask_instead)
    with pytest.raises(AskedError) as asked:
        t.load("create", [(1, "a")]) if sender == "operator" else t.adopt("append")
    in_force = set(asked.value.args[0])
    if setting != "current":  # the system's own PostgreSQL may be a current one too
        in_force.discard("current")
    assert in_force == {setting} - {DEFAULT}


def test_the_core_names_tests_that_exist():
    for module, tests in CORE.items():
        for name, actions in tests.items():
            test = getattr(importlib.import_module(f"tests.conformance.{module}"), name)
            cases = repr([mark.args[1] for mark in getattr(test, "pytestmark", []) if mark.name == "parametrize"])
            assert [action for action in actions if repr(action) not in cases] == [], name
