"""The tables and views that a SELECT names, directly or by way of views."""

from contextlib import suppress

from airflow_etl_craft import audit
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.schema import Column, Kind, Table, TableName
from airflow_etl_craft.sqltext import Select, name_parts, renamed_in, tables_in
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.warehouses.base import Warehouse

_LOAD_TIMES = ("create_date", "update_date")


def named_by(db: Warehouse, sql: str) -> dict[TableName, str | None]:
    """Return each with its definition if it is a view."""
    found: dict[TableName, str | None] = {}
    waiting: list[tuple[str, TableName | None]] = [(sql, None)]
    while waiting:
        text, view = waiting.pop()
        for written in tables_in(text, db.sqlglot_dialect) or ():
            # A bare name in a view may be in the view's schema.
            nearby = [f"{db.values.schema(view)}.{written}"] if view and len(name_parts(written)) == 1 else []
            for name in (written, *nearby):
                with suppress(DefinitionError):  # it is in another database
                    if (table := db.catalog.resolve(name)) not in found:
                        found[table] = definition = db.catalog.view_text(table)
                        waiting += [(definition, table)] if definition else []
    return found


def stamped_by(job: Job, select: Select, column: Column) -> list[Table]:
    """List the managed tables whose create_date or update_date a column of the SELECT may be."""
    if column.type.kind not in (Kind.TIMESTAMP, Kind.INSTANT):
        return []
    named = named_by(job.db, select.text)
    texts = [select.text, *filter(None, named.values())]
    names = {column.name.lower()}.union(*(renamed_in(text, job.db.sqlglot_dialect) for text in texts))
    if not any(name.endswith(_LOAD_TIMES) for name in names):
        return []
    found = []
    for name in (name for name, definition in named.items() if definition is None and name != job.table):
        with suppress(DefinitionError):  # it is of a kind that no load writes
            table = job.db.catalog.describe(name)
            times = audit.audit_names(table).intersection(_LOAD_TIMES) if table else ()
            found += [table] if table and any(table.audit_prefix + time in names for time in times) else []
    return found
