"""A table's audit columns, for SQL: defining them, and referring to them quoted and qualified."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

from airflow_etl_craft import audit
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.schema import Column, Role, Table
from airflow_etl_craft.warehouses.base import Values


def define_audit_columns(values: Values, action: ActionName, writer_column: str | None, prefix: str) -> list[Column]:
    """Define the audit columns that come before row_id."""
    time = values.type(values.time_type)
    columns = [
        Column(
            prefix + name,
            time if name in audit.TIME_COLUMNS else values.label_type(audit.TEXT_WIDTHS[name]),
            role=Role.HASH if name == "hash_key" else None,
        )
        for name in audit.COLUMNS_FOR[action]
    ]
    if writer_column:
        writer_type = values.label_type(audit.WRITER_ID_WIDTH)
        columns.append(Column(writer_column, writer_type, comment=audit.WRITER_COMMENT, role=Role.WRITER))
    return columns


class _Reference:
    """An attribute that spells the audit column of its own name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, columns: AuditColumns, owner: type) -> str:
        return columns.spell(self.name)


@dataclass(frozen=True)
class AuditColumns:
    """``columns.valid_to`` is the quoted name, and ``columns.of("t").valid_to`` the same in the relation ``t``."""

    values: Values
    table: Table
    names: Collection[str]  # those that the table has
    alias: str | None = None

    pipeline_run_id = _Reference()
    pipeline_id = _Reference()
    task_run_id = _Reference()
    create_date = _Reference()
    update_date = _Reference()
    run_date = _Reference()
    delete_flag = _Reference()
    active_flag = _Reference()
    valid_from = _Reference()
    valid_to = _Reference()
    row_id = _Reference()

    def of(self, alias: str) -> AuditColumns:
        return replace(self, alias=alias)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def column(self, name: str) -> Column:
        return self.table[self.table.stamp_name(name)]

    def spell(self, name: str) -> str:
        """valid_from is spelled as when the version really started, whatever first_valid_from has made of it."""
        stored = self.values.column(self.column(name), self.alias)
        if name == "valid_from" and (first_seen := self.table.get(audit.FIRST_SEEN)):
            return f"COALESCE({self.values.column(first_seen, self.alias)}, {stored})"
        return stored

    @property
    def origin(self) -> str | None:
        """Spell a version's valid_from if first_valid_from has moved it, or else NULL."""
        if not (first_seen := self.table.get(audit.FIRST_SEEN)):
            return None
        moved, starts = (self.values.column(column, self.alias) for column in (first_seen, self.column("valid_from")))
        return f"CASE WHEN {moved} IS NOT NULL THEN {starts} END"

    @property
    def columns(self) -> list[Column]:
        return [self.column(name) for name in self.names] + list(filter(None, [self.table.get(audit.FIRST_SEEN)]))

    def moment(self, time: datetime, name: str) -> str:
        """Spell a time for one of the columns."""
        return self.values.moment(time, self.column(name).type)

    def in_utc(self, name: str) -> str:
        """Spell one of the times, for Python to read."""
        return self.values.in_utc(self.spell(name), self.column(name).type)

    @property
    def has_history(self) -> bool:
        return "active_flag" in self

    @property
    def is_not_deleted(self) -> str:
        return self.values.is_not(self.delete_flag, "'Y'")

    @property
    def is_live(self) -> str:
        """Spell the condition for a key's current, undeleted row."""
        return self.values.is_not(self.active_flag, "'N'") if self.has_history else self.is_not_deleted
