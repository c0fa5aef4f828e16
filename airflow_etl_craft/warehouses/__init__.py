"""One folder for each warehouse, over the contract in `base`."""

from importlib import import_module
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from airflow_etl_craft.errors import DefinitionError

if TYPE_CHECKING:
    from airflow_etl_craft.warehouses.base import Warehouse

# Another package adds a warehouse here, named by its Airflow connection type.
ENTRY_POINT_GROUP = "airflow_etl_craft.warehouses"
# By connection type, which also names the folder, Airflow's provider and our extra
_BUILT_IN = {"duckdb": "DuckDB", "mysql": "MySQL", "postgres": "Postgres", "trino": "Trino"}


def warehouse_for(conn_type: str | None, database: str | None = None) -> type[Warehouse]:
    warehouse = _built_in(conn_type) if conn_type in _BUILT_IN else _plugged_in(str(conn_type))
    if database and not warehouse.takes_database_argument:
        raise DefinitionError(f"{conn_type} takes no database argument. Write the table as catalog.schema.name.")
    return warehouse


def _built_in(conn_type: str) -> type[Warehouse]:
    try:
        import_module(f"airflow.providers.{conn_type}")
        module = import_module(f"{__name__}.{conn_type}")
    except ImportError as error:
        raise DefinitionError(
            f"{conn_type} support is not installed ({error}). "
            f"Install this package with its {conn_type} extra: airflow-etl-craft[{conn_type}]"
        ) from error
    warehouse: type[Warehouse] = getattr(module, _BUILT_IN[conn_type])
    return warehouse


def _plugged_in(conn_type: str) -> type[Warehouse]:
    from airflow_etl_craft.warehouses.base import Warehouse

    installed = entry_points(group=ENTRY_POINT_GROUP)
    if conn_type not in installed.names:
        known = ", ".join(sorted({*_BUILT_IN, *installed.names}))
        raise DefinitionError(f"connections of type {conn_type!r} are not supported. Use one of: {known}.")
    entry = installed[conn_type]
    try:
        warehouse = entry.load()
    except (ImportError, AttributeError) as error:
        raise DefinitionError(f"{entry.value} does not load ({error}). Reinstall the package that has it.") from error
    if not (isinstance(warehouse, type) and issubclass(warehouse, Warehouse)):
        raise DefinitionError(f"{entry.value} is not a Warehouse. Point the entry point {conn_type!r} at one.")
    return warehouse
