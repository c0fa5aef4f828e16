"""The names that dialects make up, and the refusal of a name that is no table's."""

from __future__ import annotations

import hashlib

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.schema import TableName


def digest(*parts: object) -> str:
    """Make a short, fixed-length name out of names of any length."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def aside(table: TableName, role: str = "new") -> TableName:
    """Name a table that stands beside `table` while it is being replaced."""
    name = f"_etl_craft_{digest(table.name)}_{role}"
    return TableName(table.catalog, table.schema, name, name)


def not_a_table(what: str) -> DefinitionError:
    return DefinitionError(f"that name belongs to a {what.lower()}, not a table. Choose another name.")
