"""hash_key: one format on every warehouse. docs/audit-columns.md defines it."""

from collections import Counter
from collections.abc import Sequence

from airflow_etl_craft.schema import Column, Kind
from airflow_etl_craft.warehouses.base.values import Values

_MOST_ARGUMENTS = 100  # PostgreSQL's limit for one function call
_MAY_HOLD_SEMICOLONS = (Kind.TEXT, Kind.JSON, Kind.OTHER)


def row_hash(values: Values, columns: Sequence[Column], alias: str | None = None) -> str:
    return values.md5(_row_text(values, columns, alias))


def key_digest(values: Values, columns: Sequence[Column], alias: str | None = None) -> str:
    """Spell what stands for a key in the ledger."""
    return values.digest(_row_text(values, columns, alias))


def _row_text(values: Values, columns: Sequence[Column], alias: str | None) -> str:
    """Spell ``;name=value`` for each column that is not NULL, in name order."""
    lowered = Counter(column.name.lower() for column in columns)
    labelled = {c.name if lowered[c.name.lower()] > 1 else c.name.lower(): c for c in columns}
    parts = []
    for name, column in sorted(labelled.items()):
        value = values.column(column, alias)
        label = name.replace("%", "%25").replace(";", "%3B").replace("=", "%3D")
        text = values.canonical(value, column.type)
        parts += [
            f"CASE WHEN {values.is_filled(value)} THEN {values.literal(f';{label}=')} END",
            f"REPLACE({text}, ';', ';;')" if column.type.kind in _MAY_HOLD_SEMICOLONS else text,
        ]
    while len(parts) > _MOST_ARGUMENTS:
        chunks = range(0, len(parts), _MOST_ARGUMENTS)
        parts = [values.concat(parts[start : start + _MOST_ARGUMENTS]) for start in chunks]
    return values.concat(parts) if parts else "''"
