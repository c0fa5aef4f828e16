"""MySQL and MariaDB, on InnoDB."""

from typing import Self

from airflow_etl_craft.warehouses.base import Session, Warehouse
from airflow_etl_craft.warehouses.mysql.catalog import MySQLCatalog
from airflow_etl_craft.warehouses.mysql.driver import MySQLDriver
from airflow_etl_craft.warehouses.mysql.server import Server
from airflow_etl_craft.warehouses.mysql.statements import MySQLStatements
from airflow_etl_craft.warehouses.mysql.transactions import MySQLTransactions
from airflow_etl_craft.warehouses.mysql.tuning import MySQLTuning
from airflow_etl_craft.warehouses.mysql.values import MySQLValues, ShiftingZoneValues


class MySQL(Warehouse):
    driver = MySQLDriver
    sqlglot_dialect = "mysql"
    takes_database_argument = True

    @classmethod
    def start(cls, session: Session) -> Self:
        server = Server.prepare(session)
        values = MySQLValues() if server.has_fixed_zone else ShiftingZoneValues()
        statements = MySQLStatements(MySQLCatalog(session, values, None, server.database, server))
        tuning = MySQLTuning(statements, server)
        tuning.prepare()
        return cls(server.user, statements, MySQLTransactions(session, values, server), tuning)
