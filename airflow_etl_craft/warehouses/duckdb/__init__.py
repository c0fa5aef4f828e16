"""DuckDB, in a file."""

from typing import Self

from airflow_etl_craft.warehouses.base import Session, Transactions, Warehouse
from airflow_etl_craft.warehouses.duckdb.catalog import DuckDBCatalog
from airflow_etl_craft.warehouses.duckdb.driver import DuckDBDriver
from airflow_etl_craft.warehouses.duckdb.statements import DuckDBStatements
from airflow_etl_craft.warehouses.duckdb.tuning import DuckDBTuning
from airflow_etl_craft.warehouses.duckdb.values import DuckDBValues


class DuckDBTransactions(Transactions):
    def begin(self, who: str) -> None:
        self.session.ask("BEGIN")

    def lock(self, *name: str, shared: bool = False) -> None:
        """The driver holds the whole file for as long as it is connected."""


class DuckDB(Warehouse):
    driver = DuckDBDriver
    sqlglot_dialect = "duckdb"

    @classmethod
    def start(cls, session: Session) -> Self:
        [(user, database, schema)] = session.ask("SELECT current_user, current_database(), current_schema()")
        values = DuckDBValues()
        statements = DuckDBStatements(DuckDBCatalog(session, values, database, schema))
        return cls(user, statements, DuckDBTransactions(session, values), DuckDBTuning(statements))
