"""What a warehouse must provide. The abstract methods of these classes are the whole contract."""

from airflow_etl_craft.warehouses.base.catalog import Catalog
from airflow_etl_craft.warehouses.base.driver import Control, Driver, Reply
from airflow_etl_craft.warehouses.base.protection import GuardedStatements, Transactions
from airflow_etl_craft.warehouses.base.session import Session
from airflow_etl_craft.warehouses.base.statements import Statements
from airflow_etl_craft.warehouses.base.tuning import Tuning
from airflow_etl_craft.warehouses.base.values import Values
from airflow_etl_craft.warehouses.base.warehouse import Warehouse

__all__ = [
    "Catalog",
    "Control",
    "Driver",
    "GuardedStatements",
    "Reply",
    "Session",
    "Statements",
    "Transactions",
    "Tuning",
    "Values",
    "Warehouse",
]
