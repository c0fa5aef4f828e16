"""The ledger's two tables, and an entry as a row of the first. This is a stored format."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from airflow_etl_craft.ledger.entry import Details, Entry, Witness
from airflow_etl_craft.result import BOUNDS, COUNTS
from airflow_etl_craft.schema import POINTS_IN_TIME, Column, Role, TableName
from airflow_etl_craft.warehouses.base import Values
from airflow_etl_craft.warehouses.base.values import in_utc
from airflow_etl_craft.warehouses.base.writes import NewTable

LOADS, KEYS = "etl_craft_loads", "etl_craft_load_keys"

_TIME, _NUMBER, _TEXT = "time", "bigint", "text"  # any other type is the width of a label
PUBLIC: dict[str, str | int] = {
    **{"table_name": 255, "dag_id": 250, "task_id": 250, "run_id": 250, "map_index": _NUMBER, "action": 32},
    **dict.fromkeys(("data_time", "loaded_at"), _TIME),
    **dict.fromkeys(COUNTS, _NUMBER),
    **dict.fromkeys(BOUNDS, _TEXT),
    "state": 16,
}
_PRIVATE: dict[str, str | int] = {
    **dict.fromkeys(("task_run_id", "writer", "lane"), 20),
    **dict.fromkeys(("load_id", "chain", "keeps_keys", "owes_event"), _NUMBER),
    **dict.fromkeys(("run_time", "effective_at", "logical_date"), _TIME),
    **dict.fromkeys(("unrecorded_run_time", "unrecorded_effective_at"), _TIME),
    "details": _TEXT,
}


def loads_table(values: Values, beside: TableName) -> NewTable:
    # As writer columns these two partition it, so that loads of different rows commit side by side.
    columns = _columns(values, PUBLIC | _PRIVATE, owners=("table_name", "lane"))
    lookups = [("table_name", "lane"), ("keeps_keys", "loaded_at"), ("load_id",)]
    return NewTable(_named(LOADS, beside), [*columns.values()], lookups=[[columns[n] for n in k] for k in lookups])


def keys_table(values: Values, beside: TableName) -> NewTable:
    columns = _columns(values, {"load_id": _NUMBER, "key_digest": 32, "mark": "integer"})
    columns["key_digest"] = replace(columns["key_digest"], role=Role.HASH)
    return NewTable(_named(KEYS, beside), [*columns.values()], lookups=[[columns["load_id"]]], needs_row_id=False)


def as_row(values: Values, entry: Entry) -> dict[str, str]:
    """Spell an entry's value for each column."""
    details = {name: value for name, value in asdict(entry.details).items() if value}
    row = {**vars(entry), **entry.counts, "details": json.dumps(details)}
    return {name: spell(values, row.get(name)) for name in PUBLIC | _PRIVATE}


def spell(values: Values, value: str | int | datetime | None) -> str:
    if isinstance(value, datetime):
        return values.moment(value, values.type(values.time_type))
    if isinstance(value, str):
        return values.literal(value)
    return "NULL" if value is None else str(int(value))


def select_list(values: Values, columns: Sequence[Column]) -> str:
    """Spell what `as_entry` reads."""
    return ", ".join(
        values.in_utc(values.column(c), c.type) if c.type.kind in POINTS_IN_TIME else values.column(c) for c in columns
    )


def as_entry(row: Sequence[Any]) -> Entry:
    fields: dict[str, Any] = {
        name: in_utc(value) if kind == _TIME and value else value
        for (name, kind), value in zip((PUBLIC | _PRIVATE).items(), row, strict=True)
    }
    details = json.loads(fields.pop("details"))
    details["witness"] = details.get("witness") and Witness(**details["witness"])
    counts = {name: fields.pop(name) for name in COUNTS}
    return Entry(**fields, counts=counts, details=Details(**details))


def _named(name: str, beside: TableName) -> TableName:
    return replace(beside, name=name, label=f"{beside.schema}.{name}")


def _columns(values: Values, kinds: dict[str, str | int], owners: Sequence[str] = ()) -> dict[str, Column]:
    types = {_TIME: values.time_type, _TEXT: values.text_type}
    return {
        name: Column(
            name,
            values.label_type(kind) if isinstance(kind, int) else values.type(types.get(kind, kind)),
            role=Role.WRITER if name in owners else None,
        )
        for name, kind in kinds.items()
    }
