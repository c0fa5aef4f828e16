"""Telling whether a table still shows what a load left in it."""

from dataclasses import dataclass
from datetime import datetime

from airflow_etl_craft import audit
from airflow_etl_craft.ledger.entry import Entry, Witness
from airflow_etl_craft.schema import Column, Table
from airflow_etl_craft.warehouses.base import Values, Warehouse
from airflow_etl_craft.warehouses.base.values import in_utc
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, all_of


def written_by(values: Values, table: Table, task_run_id: str) -> str:
    """Spell the condition for a task run's rows, in a way that an index can serve."""
    # Twelve digits of an ownership mark may follow the id.
    first, last = values.literal(task_run_id), values.literal(task_run_id + "9" * 12)
    return f"{values.column(table[table.stamp_name('task_run_id')])} BETWEEN {first} AND {last}"


def task_run_of(values: Values, table: Table, alias: str | None = None) -> str:
    """Spell a row's task_run_id without any ownership mark."""
    return f"SUBSTR({values.column(table[table.stamp_name('task_run_id')], alias)}, 1, {audit.TASK_RUN_ID_WIDTH})"


@dataclass(frozen=True)
class Witnesses:
    """Those in the rows of a table that meet `where`."""

    db: Warehouse
    table: Table
    where: str = EVERY_ROW

    @property
    def _time(self) -> Column | None:
        """The column that holds the time of a row's last write, if it can be relied on."""
        stamps = (
            self.table.stamp(name) for name in ("update_date", "create_date") if name in audit.audit_names(self.table)
        )
        column = next(stamps, None)
        return column if column and column.type.sql == self.db.values.time_type and not self.table.intercepted else None

    def of(self, entry: Entry) -> Witness:
        """Return the stamps of the rows that a load writes."""
        return Witness(task_run_id=entry.task_run_id, time=entry.loaded_at.isoformat() if self._time else None)

    def include(self, witness: Witness) -> bool:
        values, column = self.db.values, self._time
        if not audit.audit_names(self.table):
            return False
        stamps = [written_by(values, self.table, witness.task_run_id)]
        if column and witness.time:
            time = values.moment(datetime.fromisoformat(witness.time), column.type)
            stamps.append(f"{values.column(column)} = {time}")
        return self.db.catalog.any_row(self.table.name, all_of(self.where, *stamps))

    def newest(self) -> Witness | None:
        return next(iter(self._find("SELECT", f"{' ORDER BY 2 DESC' if self._time else ''} LIMIT 1")), None)

    def all(self) -> set[Witness]:
        found = self._find("SELECT DISTINCT", "")
        return {*found, *(Witness(task_run_id=witness.task_run_id) for witness in found)}

    def _find(self, select: str, ending: str) -> list[Witness]:
        if not audit.audit_names(self.table):
            return []
        values, column = self.db.values, self._time
        task_run, time = task_run_of(values, self.table), column and values.in_utc(values.column(column), column.type)
        stamped = all_of(self.where, *(f"{stamp} IS NOT NULL" for stamp in (task_run, time) if stamp))
        query = f"{select} {task_run}, {time or 'NULL'} FROM {values.table(self.table.name)} WHERE {stamped}{ending}"
        rows = self.db.catalog.glance(query, "Read the rows' stamps")
        return [Witness(task_run_id=task_run_id, time=at and in_utc(at).isoformat()) for task_run_id, at in rows]
