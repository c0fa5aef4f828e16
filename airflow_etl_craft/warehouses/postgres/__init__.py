"""PostgreSQL 14 and later."""

from typing import Self

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.warehouses.base import Session, Warehouse
from airflow_etl_craft.warehouses.postgres.catalog import PostgresCatalog
from airflow_etl_craft.warehouses.postgres.driver import PostgresDriver
from airflow_etl_craft.warehouses.postgres.statements import PostgresStatements
from airflow_etl_craft.warehouses.postgres.transactions import PostgresTransactions
from airflow_etl_craft.warehouses.postgres.tuning import PostgresTuning
from airflow_etl_craft.warehouses.postgres.values import OtherEncodingValues, PostgresValues


class Postgres(Warehouse):
    driver = PostgresDriver
    sqlglot_dialect = "postgres"
    takes_database_argument = True

    @classmethod
    def start(cls, session: Session) -> Self:
        server = session.driver.connection.info
        if server.server_version < 140000:
            raise DefinitionError("this server is older than PostgreSQL 14. Upgrade it.")
        # SQL_ASCII keeps whatever bytes it is sent.
        holds_utf8 = server.parameter_status("server_encoding") in ("UTF8", "SQL_ASCII")
        values = PostgresValues() if holds_utf8 else OtherEncodingValues()
        [(user, database, schema)] = session.ask("SELECT current_user, current_database(), current_schema()")
        statements = PostgresStatements(PostgresCatalog(session, values, database, schema))
        return cls(user, statements, PostgresTransactions(session, values), PostgresTuning(statements))
