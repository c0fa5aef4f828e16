"""A folder of SQL files as a task group."""

from airflow_etl_craft.groups.group import LoadGroup

__all__ = ["LoadGroup"]
