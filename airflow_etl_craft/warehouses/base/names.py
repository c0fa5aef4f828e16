"""The names that loads make up, and the refusal of a name that is no table's."""

import hashlib

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.schema import TableName

# The temporary table in which some warehouses learn the columns of a SELECT
SHAPE_TABLE = "_etl_craft_shape"


def digest(*parts: object) -> str:
    """Make a short, fixed-length name out of names of any length."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def stand_in_for(table: TableName, which: str = "new") -> TableName:
    """Name the new or the old table for the time that one replaces the other."""
    name = f"_etl_craft_{digest(table.name)}_{which}"
    return TableName(table.catalog, table.schema, name, name)


def not_a_table(what: str) -> DefinitionError:
    return DefinitionError(f"that name belongs to a {what.lower()}, not a table. Choose another name.")
