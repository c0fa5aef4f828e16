"""How each warehouse spells what the actions mean."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from airflow_etl_craft.errors import DefinitionError

if TYPE_CHECKING:
    from airflow_etl_craft.dialects.base import Dialect

# By Airflow connection type, which also names the module here, the provider and our extra.
DIALECTS = {"duckdb": "DuckDB", "mysql": "MySQL", "postgres": "Postgres", "trino": "Trino"}


def dialect_for(conn_type: str | None, database: str | None = None) -> type[Dialect]:
    if conn_type not in DIALECTS:
        raise DefinitionError(
            f"connections of type {conn_type!r} are not supported. Use one of: {', '.join(DIALECTS)}."
        )
    try:
        import_module(f"airflow.providers.{conn_type}")
        module = import_module(f"{__name__}.{conn_type}")
    except ImportError as error:
        raise DefinitionError(
            f"{conn_type} support is not installed ({error}). "
            f"Install this package with its {conn_type} extra: airflow-etl-craft[{conn_type}]"
        ) from error
    dialect: type[Dialect] = getattr(module, DIALECTS[conn_type])
    if database and not dialect.takes_database_argument:
        raise DefinitionError(f"{conn_type} takes no database argument. Write the table as catalog.schema.name.")
    return dialect
