"""The operators. Each takes a table and, except for drop, a SELECT."""

from airflow_etl_craft.operators.append import AppendTableOperator
from airflow_etl_craft.operators.base import SqlActionOperator
from airflow_etl_craft.operators.create import CreateTableOperator
from airflow_etl_craft.operators.delete import DeleteRowsOperator
from airflow_etl_craft.operators.drop import DropTableOperator
from airflow_etl_craft.operators.merge import Scd1MergeOperator, Scd2MergeOperator
from airflow_etl_craft.operators.overwrite import OverwriteTableOperator
from airflow_etl_craft.operators.setup import SetupTableOperator
from airflow_etl_craft.operators.view import CreateViewOperator

__all__ = [
    "AppendTableOperator",
    "CreateTableOperator",
    "CreateViewOperator",
    "DeleteRowsOperator",
    "DropTableOperator",
    "OverwriteTableOperator",
    "Scd1MergeOperator",
    "Scd2MergeOperator",
    "SetupTableOperator",
    "SqlActionOperator",
]
