"""DuckDB under another name and with no tuning at all, which shows that the defaults are right."""

from airflow_etl_craft.warehouses.base import Tuning, Warehouse
from airflow_etl_craft.warehouses.duckdb import DuckDBTransactions
from airflow_etl_craft.warehouses.duckdb.catalog import DuckDBCatalog
from airflow_etl_craft.warehouses.duckdb.driver import DuckDBDriver
from airflow_etl_craft.warehouses.duckdb.statements import DuckDBStatements
from airflow_etl_craft.warehouses.duckdb.values import DuckDBValues


class Pond(Warehouse):
    driver = DuckDBDriver
    sqlglot_dialect = "duckdb"

    @classmethod
    def start(cls, session):
        [(database, schema)] = session.ask("SELECT current_database(), current_schema()")
        values = DuckDBValues()
        statements = DuckDBStatements(DuckDBCatalog(session, values, database, schema))
        return cls("duckdb", statements, DuckDBTransactions(session, values), Tuning(statements))
