"""Any set of row changes as a single MERGE, whose source is their union."""

from dataclasses import replace

from airflow_etl_craft.publishing.plan import ChangeRows, ReplaceRows
from airflow_etl_craft.schema import Table
from airflow_etl_craft.warehouses.base import Values
from airflow_etl_craft.warehouses.base.writes import LOCATOR, Changes, Rows, Statement

_PART = "_etl_part"  # the number of the change that a source row belongs to


def replacing(values: Values, write: ReplaceRows, guard: str) -> Statement:
    # One marker row matches every row to remove. The equality makes that a hash join.
    marker = Rows("", f"(SELECT {_no_locator(values)} AS {LOCATOR})", 1)
    matches = f"s.{_PART} = (CASE WHEN {write.where} THEN 0 END) AND {write.where}"
    changes = Changes(deletes=(marker,), inserts=(write.rows,))
    return Statement("Replace the rows", _merge(values, write.table, matches, changes, guard), counted=True)


def changing(values: Values, write: ChangeRows, guard: str) -> Statement:
    matches = f"{values.locator(write.table, 't')} = s.{LOCATOR} AND {write.where}"
    return Statement("Write the changes", _merge(values, write.table, matches, write.changes, guard), counted=True)


def _merge(values: Values, table: Table, matches: str, changes: Changes, guard: str) -> str:
    inserts = [replace(rows, values={**rows.values, table.row_id: values.new_row_id()}) for rows in changes.inserts]
    parts = [*changes.deletes, *changes.updates, *inserts]
    # The source names its columns by number, so that they cannot clash with the table's in `matches`.
    slots = {name: f"_etl_{n}" for n, name in enumerate(dict.fromkeys(name for rows in parts for name in rows.values))}
    selects, clauses = [], []
    for number, rows in enumerate(parts):
        carried = {name: f"s.{slots[name]}" for name in rows.values}
        if rows in inserts:
            write = f"INSERT ({', '.join(map(values.quote, carried))}) VALUES ({', '.join(carried.values())})"
        else:
            write = "DELETE" if rows in changes.deletes else f"UPDATE SET\n  {values.assignments(carried)}"
        clauses.append(f"\nWHEN {'NOT ' if rows in inserts else ''}MATCHED AND s.{_PART} = {number} THEN {write}")
        locator = _no_locator(values) if rows in inserts else f"s.{LOCATOR}"
        padded = {slot: rows.values.get(name, "NULL") for name, slot in slots.items()}
        selects.append(values.select({_PART: str(number), LOCATOR: locator, **padded}, rows.relation, rows.where))
    union = "\nUNION ALL\n".join(selects)
    source = f"(SELECT * FROM (\n{union}\n) AS s WHERE {guard})"
    return f"MERGE INTO {values.table(table.name)} AS t\nUSING {source} AS s\nON {matches}{''.join(clauses)}"


def _no_locator(values: Values) -> str:
    return values.as_text("NULL")
