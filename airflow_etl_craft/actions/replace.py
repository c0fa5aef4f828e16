"""Deleting rows to insert them again, which is safe only if nothing else hangs on them or gets in the way."""

from __future__ import annotations

from airflow_etl_craft.dialects.base import Dialect
from airflow_etl_craft.dialects.writes import Rows
from airflow_etl_craft.errors import DefinitionError, StatementError, intercepted, rows_of
from airflow_etl_craft.schema import ForeignKey, Table


def replace_rows(db: Dialect, table: Table, scope: str, rows: Rows, older: str) -> tuple[int, int]:
    """Put `rows` in the place of those that meet `scope`. Return (removed, inserted)."""
    _refuse_if_referred_to(db, table, scope)
    dry_run = db.session.control.dry_run
    if not (dry_run or table.intercepted):
        return db.replace(table, scope, rows, older)
    seen = db.count("Count the rows to remove", table.name, scope)
    removed, inserted = db.replace(table, scope, rows, older)
    if dry_run:
        return seen, rows.count or 0
    present = db.count("Count the rows that landed", table.name, scope)
    if removed < seen and present > inserted:
        raise intercepted(f"kept {rows_of(seen - removed)} from being deleted")
    if present < inserted:
        raise intercepted(f"hid or restamped {rows_of(inserted - present)}, which the next load would not find")
    return removed, inserted


def _refuse_if_referred_to(db: Dialect, table: Table, scope: str) -> None:
    keys = db.referring_keys(table)
    if not (keys and db.any_row(table.name, scope)):
        return
    # Locked, so that nothing comes to refer to them between this check and the delete.
    parents = f"FROM {db.spell(table.name)} WHERE {scope}"
    db.session.quiet(f"SELECT COUNT(*) FROM (SELECT 1 AS one {parents} FOR UPDATE) AS s", "Lock the rows to replace")
    if used := [key.label for key in keys if _may_be_in_use(db, key, table, scope)]:
        raise DefinitionError(
            f"deleting the rows to insert them again would reach the rows that refer to them by {', '.join(used)}. "
            "Load this table with Scd1MergeOperator, which updates in place, or drop the foreign key."
        )


def _may_be_in_use(db: Dialect, key: ForeignKey, table: Table, scope: str) -> bool:
    if key.hides_rows:
        return True
    child, parent = (", ".join(map(db.values.quote, names)) for names in (key.columns, key.parent_columns))
    refers = f"({child}) IN (SELECT {parent} FROM {db.spell(table.name)} WHERE {scope})"
    if db.spell(key.table) == db.spell(table.name):
        refers += f" AND NOT COALESCE({scope}, FALSE)"  # the rest are replaced too
    try:
        return db.any_row(key.table, refers)
    except StatementError as error:
        raise DefinitionError(
            f"{key.label} refers to the table, and this user may not look for the rows that a delete would reach. "
            f"Grant SELECT on that table, or load this one with Scd1MergeOperator: {error.reason}"
        ) from error
