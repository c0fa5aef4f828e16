"""The table being loaded, as one writer sees it: its own rows, and the stamps to put on them."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from airflow_etl_craft import audit
from airflow_etl_craft.actions.base import Job
from airflow_etl_craft.actions.replace import replace_rows
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.values import Values
from airflow_etl_craft.dialects.writes import EVERY_ROW, LOCATOR, Changes, Rows
from airflow_etl_craft.errors import DefinitionError, listed
from airflow_etl_craft.schema import Column, Table
from airflow_etl_craft.shared import DEFAULT_WRITER_COLUMN

_FIRST_WRITE_ONLY = ("create_date", "created_by")


def audit_columns(values: Values, action: ActionName, writer_column: str | None) -> list[Column]:
    """Define the audit columns that come before row_id."""
    time = values.type(values.time_type)
    columns = [
        Column(name, time if name in audit.TIME_COLUMNS else values.label_type(audit.TEXT_WIDTHS[name]))
        for name in audit.COLUMNS_FOR[action]
    ]
    if writer_column:
        writer_type = values.label_type(audit.WRITER_ID_WIDTH)
        columns.append(Column(writer_column, writer_type, comment=audit.WRITER_COMMENT))
    return columns


def run_stamps(job: Job) -> dict[str, str]:
    texts = (job.run.run_id, job.run.dag_id, job.run.id + job.owner.mark)
    return dict(zip(audit.COLUMNS_FOR[ActionName.CREATE_TABLE], map(job.db.values.literal, texts), strict=True))


def own_columns_in_the_way(names: Sequence[str]) -> DefinitionError:
    return DefinitionError(f"the table has its own {listed(names)}, which loads would overwrite. Rename that first.")


class Target:
    def __init__(self, job: Job, table: Table, needs: Sequence[str] = ()) -> None:
        self.job = job
        self.db = job.db
        self.values = job.db.values
        self.table = table
        self.audit = audit.audit_names(table) | {name for name in (*needs, audit.ROW_ID) if table.get(name)}
        self.has_history = "active_flag" in self.audit

    @classmethod
    def open(cls, job: Job, action: ActionName, merge_key: Sequence[str] = ()) -> Target:
        """Find the table, and refuse it unless it is ready for this action and this writer."""
        table = job.db.describe(job.table)
        if table is None:
            raise DefinitionError("the table does not exist. Run a SetupTableOperator for it upstream of this task.")
        job.owner.check_table(table)
        target = cls(job, table, audit.COLUMNS_FOR.get(action, ()))
        if action in audit.LOADERS:
            target._refuse_unless_made_for(action, merge_key)
        elif job.owner.column and not table.get(job.owner.column):
            raise DefinitionError(f"the table has no writer column {job.owner.column!r}. Remove shared=.")
        elif table.locator == audit.ROW_ID and audit.ROW_ID not in audit.audit_names(table):
            raise DefinitionError("the table has no row_id of ours to find rows by. Adopt it: airflow etl-craft adopt")
        return target

    def _refuse_unless_made_for(self, action: ActionName, merge_key: Sequence[str]) -> None:
        if self.has_history and action is not ActionName.SCD2_MERGE:
            raise DefinitionError(
                "the table keeps SCD2 history, which this action would damage. "
                "Load it with Scd2MergeOperator, or choose another table."
            )
        if own := [
            n for n in audit.COLUMNS_FOR[action] if self.table.get(n) and n not in audit.audit_names(self.table)
        ]:
            raise own_columns_in_the_way(own)
        writer = self.job.owner.column
        needed = [*audit.COLUMNS_FOR[action], *([writer] if writer else []), audit.ROW_ID]
        lacking = [name for name in needed if not self.table.get(name)]
        if not lacking and self.db.generates_row_ids(self.table):
            return
        command = ["airflow", "etl-craft", "adopt", "--conn-id", self.job.conn_id]
        command += ["--table", str(self.job.table), "--for", action.value]
        command += [word for name in merge_key for word in ("--merge-key", name)]
        command += ["--shared"] if writer else []
        command += ["--writer-column", writer] if writer and writer != DEFAULT_WRITER_COLUMN else []
        command += ["--database", self.job.database] if self.job.database else []
        what = f"the audit columns {listed(lacking)}" if lacking else "a way to number new rows"
        raise DefinitionError(f"the table lacks {what}. Add them, keeping every row, with: {shlex.join(command)}")

    @cached_property
    def now(self) -> datetime:
        """The load's time. It is first read under the lock, so later loads have later times."""
        return audit.load_time()

    @cached_property
    def own(self) -> str:
        return self.job.owner.rows(self.values, self.table)

    @property
    def business_columns(self) -> list[Column]:
        managed = {*self.audit, (self.job.owner.column or "").lower()}
        return [column for column in self.table.columns if column.name.lower() not in managed]

    @property
    def live(self) -> str:
        """Spell the condition for a key's current, undeleted row."""
        if self.has_history:
            return self.values.is_not("active_flag", "'N'")
        return self.values.is_not("delete_flag", "'Y'")

    @property
    def is_empty(self) -> bool:
        return not self.db.any_row(self.table.name, self.own)

    def view(self, where: str = EVERY_ROW, lookups: int | None = None, coming: Sequence[Column] = ()) -> str:
        """Spell the writer's rows, with their locators, for a join that looks up about so many keys.

        The columns in `coming`, which the table does not have yet, are NULL.
        """
        quote = self.values.quote
        columns = [f"t.{quote(column.name)}" for column in self.table.columns]  # t.* would skip invisible ones
        columns += [f"{self.values.cast('NULL', column.type)} AS {quote(column.name)}" for column in coming]
        table = f"{self.db.spell(self.table.name)} AS t{self.db.join_hint(self.table, lookups) if lookups else ''}"
        return (
            f"(SELECT {', '.join(columns)}, t.{self.table.locator} AS {LOCATOR}\n"
            f"FROM {table} WHERE {self.own} AND {where})"
        )

    def moment(self, time: datetime, column: str) -> str:
        return self.values.moment(time, self.table[column].type)

    def written_later(self) -> str:
        """Spell the condition for a row that a later run of this DAG wrote last."""
        run = self.job.run
        later = f"run_date > {self.moment(run.run_after, 'run_date')}"
        return f"{later} AND pipeline_id = {self.values.literal(run.dag_id)}"

    def stamps(self, *, new: bool, **others: str) -> dict[str, str]:
        """Spell the audit columns of a row that this load inserts, or else updates."""
        user = self.values.literal(self.db.user)
        stamps = run_stamps(self.job) | {"created_by": user, "updated_by": user}
        times = {"create_date": self.now, "update_date": self.now, "run_date": self.job.run.run_after}
        stamps |= {name: self.moment(time, name) for name, time in times.items() if name in self.audit}
        if new:
            stamps["delete_flag"] = "'N'"
        kept = {n: v for n, v in (stamps | others).items() if n in self.audit and (new or n not in _FIRST_WRITE_ONLY)}
        kept |= self.job.owner.stamps(self.values) if new else {}
        return {self.table[name].name: value for name, value in kept.items()}

    def refuse_clearing_others(self) -> None:
        """Refuse to remove all of the writer's rows if someone else wrote some of them."""
        off_limits = self.job.owner.off_limits(self.values, self.job.run, clearing=True)
        if off_limits and "pipeline_id" in self.audit:
            name = self.db.spell(self.table.name)
            query = f"SELECT pipeline_id FROM {name} WHERE {self.own} AND {off_limits} LIMIT 1"
            for (dag_id,) in self.db.session.step("Look for other writers' rows", query).rows:
                writer = "another task of this DAG" if dag_id == self.job.run.dag_id else f"DAG {dag_id!r}"
                raise DefinitionError(f"this would remove rows that {writer} wrote. {self.job.owner.trespass}")

    def refuse_one_row_per_key(self, key: Sequence[Column]) -> None:
        """Refuse a unique constraint that a key's second version would break."""
        names = {column.name for column in key} | {self.job.owner.column}
        for index in self.db.indexes(self.table.name) if self.table.constrained else ():
            if index.unique and set(index.columns) <= names:
                raise DefinitionError(
                    f"the unique constraint {index.name} allows one row for each key, but SCD2 keeps one for each "
                    "version. Drop it, or add valid_from to it, or load the table with SCD1."
                )

    @property
    def _time_column(self) -> str:
        return "update_date" if "update_date" in self.audit else "create_date"

    @property
    def just_written(self) -> str:
        """Spell the condition for rows that this load wrote, on a table that `takes_rows_directly`."""
        return f"{self._time_column} = {self.moment(self.now, self._time_column)}"

    @property
    def takes_rows_directly(self) -> bool:
        """Whether new rows may go in beside the ones they replace, and be told from them by their time."""
        exact_time = self.table[self._time_column].type.sql == self.values.time_type
        return exact_time and not self.table.constrained

    def replace(self, where: str, rows: Rows) -> tuple[int, int]:
        """Put `rows` in the place of the writer's rows that meet `where`. Return (removed, inserted)."""
        scope = f"{self.own} AND {where}"
        # A writer whose where overlaps this one's may have committed since its rows were looked for.
        if off_limits := self.job.owner.off_limits(self.values, self.job.run, clearing=False):
            scope += f" AND NOT COALESCE({off_limits}, FALSE)"
        older = self.values.is_not(self._time_column, self.moment(self.now, self._time_column))
        return replace_rows(self.db, self.table, scope, rows, older)

    def apply(self, changes: Changes) -> int | None:
        """Write row-by-row changes. Return the table's row count afterwards, if it is known."""
        changes = changes.without_empty()
        # Counting is quicker before pages are changed, and as good if nothing else adds or removes rows.
        before = self.db.count("Count the table", self.table.name) if self._is_alone and self.job.count_target else None
        self.db.apply(self.table, self.own, changes)
        return None if before is None else before + changes.growth

    def size_once_replaced(self, inserted: int) -> int | None:
        """Return the table's row count after all of the writer's rows were replaced, if it is known."""
        return inserted if self._is_alone else None

    @property
    def _is_alone(self) -> bool:
        """Whether only this load's own statements change the table meanwhile."""
        return self.db.has_transactions and self.own == EVERY_ROW and not self.table.constrained
