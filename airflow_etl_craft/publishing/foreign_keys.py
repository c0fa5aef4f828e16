"""Deleting rows to insert them again must not reach the rows that refer to them."""

from airflow_etl_craft.errors import DefinitionError, StatementError
from airflow_etl_craft.schema import ForeignKey, Table
from airflow_etl_craft.warehouses.base import Warehouse


def refuse_if_referred_to(db: Warehouse, table: Table, where: str) -> None:
    if not (keys := db.catalog.referring_keys(table)):
        return
    # Locked, so that nothing comes to refer to them between this check and the delete.
    locking = f"SELECT 1 AS one FROM {db.values.table(table.name)} WHERE {where} FOR UPDATE"
    db.session.ask(f"SELECT COUNT(*) FROM ({locking}) AS s", "Lock the rows to replace")
    if used := [key.label for key in keys if _may_be_in_use(db, key, table, where)]:
        raise DefinitionError(
            f"deleting the rows to insert them again would reach the rows that refer to them by {', '.join(used)}. "
            "Load this table with Scd1MergeOperator, which updates in place, or drop the foreign key."
        )


def _may_be_in_use(db: Warehouse, key: ForeignKey, table: Table, where: str) -> bool:
    if key.hides_rows:
        return True
    parents = db.values.table(table.name)
    child, parent = (", ".join(map(db.values.quote, names)) for names in (key.columns, key.parent_columns))
    refers = f"({child}) IN (SELECT {parent} FROM {parents} WHERE {where})"
    if db.values.table(key.table) == parents:
        refers += f" AND NOT COALESCE({where}, FALSE)"  # the rest are replaced too
    try:
        return db.catalog.any_row(key.table, refers)
    except StatementError as error:
        raise DefinitionError(
            f"{key.label} refers to the table, and this user may not look for the rows that a delete would reach. "
            f"Grant SELECT on that table, or load this one with Scd1MergeOperator: {error.reason}"
        ) from error
