"""Trino, on Iceberg tables. It has no transactions and no locks."""

import re
from typing import Self

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.warehouses.base import Session, Warehouse
from airflow_etl_craft.warehouses.trino.catalog import TrinoCatalog
from airflow_etl_craft.warehouses.trino.driver import TrinoDriver
from airflow_etl_craft.warehouses.trino.guard import TrinoGuard
from airflow_etl_craft.warehouses.trino.statements import TrinoStatements
from airflow_etl_craft.warehouses.trino.tuning import TrinoTuning
from airflow_etl_craft.warehouses.trino.values import TrinoValues

FIRST_SAFE_VERSION = 436
ALLOW_OLD_SERVER = "etl_craft_allow_old_trino"


class Trino(Warehouse):
    driver = TrinoDriver
    sqlglot_dialect = "trino"

    @classmethod
    def start(cls, session: Session) -> Self:
        [(user, catalog, schema, version, started)] = session.ask(
            "SELECT current_user, current_catalog, current_schema, version(), CAST(to_unixtime(now()) * 1000 AS bigint)"
        )
        number = re.match(r"\d+", version)
        allowed = str(session.driver.hook.connection.extra_dejson.get(ALLOW_OLD_SERVER)).lower() == "true"
        if number and int(number[0]) < FIRST_SAFE_VERSION and not allowed:
            raise DefinitionError(
                f"Trino {version} can lose a commit that it has acknowledged when writers run at once. "
                f"Upgrade to {FIRST_SAFE_VERSION} or later, or accept the risk with the connection extra "
                f'"{ALLOW_OLD_SERVER}": true.'
            )
        values = TrinoValues()
        statements = TrinoStatements(TrinoCatalog(session, values, catalog, schema))
        return cls(user, statements, TrinoGuard(session, values, started), TrinoTuning(statements))
