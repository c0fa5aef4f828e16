"""The table being loaded, as one writer sees it: its own rows, and the stamps to put on them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from airflow_etl_craft import audit
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError, listed
from airflow_etl_craft.ledger.witnesses import task_run_of, written_by
from airflow_etl_craft.publishing.plan import ReplaceRows
from airflow_etl_craft.schema import ROW_ID, Column, Table
from airflow_etl_craft.shared import DEFAULT_WRITER_COLUMN
from airflow_etl_craft.tables.audit_columns import AuditColumns
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.warehouses.base import Values, Warehouse
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, NO_ROW, Rows, all_of

_FIRST_WRITE_ONLY = ("create_date", "created_by")
_FEW_ENOUGH_FOR_AN_INDEX = 50


def own_columns_in_the_way(names: Sequence[str]) -> DefinitionError:
    return DefinitionError(
        f"the table has its own {listed(names)}, which loads would overwrite. Rename that first, "
        "or, if the table has no audit columns yet, adopt it with --audit-prefix _"
    )


@dataclass(frozen=True)
class Target:
    job: Job
    table: Table
    audit: AuditColumns
    now: datetime  # the load's time

    @classmethod
    def of(cls, job: Job, table: Table, also_audit: Sequence[str] = ()) -> Target:
        names = audit.audit_names(table) | {name for name in (*also_audit, ROW_ID) if table.stamp(name)}
        return cls(job, table, AuditColumns(job.db.values, table, names), audit.load_time())

    @classmethod
    def open(cls, job: Job, action: ActionName, merge_key: Sequence[str] = ()) -> Target:
        """Find the table, and refuse it unless it is ready for this action and this writer."""
        table = job.db.catalog.describe(job.table)
        if table is None:
            remedy = "Run a SetupTableOperator for it upstream of this task"
            raise DefinitionError(
                f"the table does not exist. {remedy}{', or pass create_if_missing=True' * (action in audit.LOADERS)}."
            )
        job.owner.check_table(table)
        target = cls.of(job, table)
        if action in audit.LOADERS:
            target._refuse_unless_made_for(action, merge_key)
        elif job.owner.column and not table.get(job.owner.column):
            raise DefinitionError(f"the table has no writer column {job.owner.column!r}. Remove shared=.")
        elif not table.quick_locator and ROW_ID not in audit.audit_names(table):
            raise DefinitionError("the table has no row_id of ours to find rows by. Adopt it: airflow etl-craft adopt")
        return target

    def having(self, table: Table) -> Target:
        """Follow a change of the table's definition."""
        return replace(self, table=table, audit=replace(self.audit, table=table))

    def _refuse_unless_made_for(self, action: ActionName, merge_key: Sequence[str]) -> None:
        if self.audit.has_history and action is not ActionName.SCD2_MERGE:
            raise DefinitionError(
                "the table keeps SCD2 history, which this action would damage. "
                "Load it with Scd2MergeOperator, or choose another table."
            )
        writer = self.job.owner.column
        needed = [*map(self.table.stamp_name, audit.COLUMNS_FOR[action]), *filter(None, [writer]), self.table.row_id]
        lacking = [name for name in needed if not self.table.get(name)]
        if lacking or not self.db.catalog.generates_row_ids(self.table):
            what = f"the audit columns {listed(lacking)}" if lacking else "a way to number new rows"
            command = self._adopt_command(action, merge_key)
            raise DefinitionError(f"the table lacks {what}. Add them, keeping every row, with: {command}")
        if own := [self.table.stamp_name(name) for name in audit.COLUMNS_FOR[action] if name not in self.audit]:
            raise own_columns_in_the_way(own)

    def _adopt_command(self, action: ActionName, merge_key: Sequence[str]) -> str:
        writer = self.job.owner.column
        options = ["--for", action.value, *(word for name in merge_key for word in ("--merge-key", name))]
        options += ["--shared"] if writer else []
        options += ["--writer-column", writer] if writer and writer != DEFAULT_WRITER_COLUMN else []
        return self.job.adopt_command(*options)

    @property
    def db(self) -> Warehouse:
        return self.job.db

    @property
    def values(self) -> Values:
        return self.job.db.values

    @property
    def own(self) -> str:
        """Spell the condition for the writer's rows."""
        return self.job.owner.rows(self.values, self.table)

    @property
    def business_columns(self) -> list[Column]:
        managed = {name.lower() for name in (*(c.name for c in self.audit.columns), self.job.owner.column or "")}
        return [column for column in self.table.columns if column.name.lower() not in managed]

    def has_rows(self, where: str = EVERY_ROW) -> bool:
        return self.db.catalog.any_row(self.table.name, all_of(self.own, where))

    @property
    def task_run(self) -> str:
        """Spell the id of the task run that wrote a row last."""
        return task_run_of(self.values, self.table)

    def written_by(self, task_run_ids: Collection[str], alias: str | None = None) -> str:
        """Spell the condition for the rows that some task runs wrote last."""
        if len(task_run_ids) > _FEW_ENOUGH_FOR_AN_INDEX or alias:
            listing = ", ".join(map(self.values.literal, sorted(task_run_ids)))
            return f"{task_run_of(self.values, self.table, alias)} IN ({listing})" if listing else NO_ROW
        return f"({' OR '.join(written_by(self.values, self.table, one) for one in sorted(task_run_ids)) or NO_ROW})"

    def count(self, step: str, where: str = EVERY_ROW) -> int:
        return self.db.catalog.count(step, self.table.name, all_of(self.own, where))

    def survey(self, where: str, also: str, at_most: int | None) -> tuple[int, int]:
        """Count the writer's rows that meet `where`, up to a limit, and those of them that meet `also`."""
        rows = f"SELECT CASE WHEN {also} THEN 1 END AS counted FROM {self.values.table(self.table.name)}"
        rows += f" WHERE {all_of(self.own, where)}" + ("" if at_most is None else f" LIMIT {at_most}")
        [(count, too)] = self.db.session.step(
            "Count the keys", f"SELECT COUNT(*), COUNT(counted) FROM ({rows}) AS s"
        ).rows
        return count, too

    def view(self, where: str = EVERY_ROW, lookups: int | None = None, coming: Sequence[Column] = ()) -> str:
        """Spell the writer's rows, with their locators, for a join that looks up about so many keys.

        The columns in `coming`, which the table does not have yet, are NULL.
        """
        values = self.values
        columns = [values.columns(self.table.columns, "t")]  # t.* would skip invisible ones
        columns += [f"{values.cast('NULL', column.type)} AS {values.column(column)}" for column in coming]
        hint = self.db.tuning.join_hint(self.table, lookups) if lookups else ""
        return (
            f"(SELECT {', '.join(columns)}, {values.locator(self.table, 't')} AS {LOCATOR}\n"
            f"FROM {values.table(self.table.name)} AS t{hint} WHERE {all_of(self.own, where)})"
        )

    def stamps(self, *, new: bool, origin: str | None = None, **others: str) -> dict[str, str]:
        """Spell the audit columns of a row that this load inserts, or else updates.

        `origin` goes with valid_from. It is first_valid_from in a key's first version, and NULL in the others.
        """
        user = self.values.literal(self.db.user)
        stamps = self.job.run_stamps | {"created_by": user, "updated_by": user}
        times = {"create_date": self.now, "update_date": self.now, "run_date": self.job.run.data_time}
        stamps |= {name: self.audit.moment(time, name) for name, time in times.items() if name in self.audit}
        if new:
            stamps["delete_flag"] = "'N'"
        kept = {n: v for n, v in (stamps | others).items() if n in self.audit and (new or n not in _FIRST_WRITE_ONLY)}
        owner = self.job.owner.stamps(self.values) if new else {}
        named = {self.table.stamp_name(name): value for name, value in kept.items()}
        if origin and (starts := others.get("valid_from")) and self.table.get(audit.FIRST_SEEN):
            named[self.table.stamp_name("valid_from")] = (
                f"CASE WHEN {origin} < {starts} THEN {origin} ELSE {starts} END"
            )
            named[audit.FIRST_SEEN] = f"CASE WHEN {origin} < {starts} THEN {starts} END"
        return named | {self.table[name].name: value for name, value in owner.items()}

    def written_by_others(self, alias: str | None = None, *, clearing: bool = False) -> str | None:
        """Spell the condition for rows that `own` takes in, but which this writer may not change."""
        if "task_run_id" not in self.audit:
            return None
        columns = self.audit.of(alias) if alias else self.audit
        return self.job.owner.written_by_others(columns, self.job.run, clearing=clearing)

    def refuse_clearing_others(self) -> None:
        """Refuse to remove all of the writer's rows if someone else wrote some of them."""
        if others := self.written_by_others(clearing=True):
            rows = f"FROM {self.values.table(self.table.name)} WHERE {all_of(self.own, others)}"
            found = self.db.session.step(
                "Look for other writers' rows", f"SELECT {self.audit.pipeline_id} {rows} LIMIT 1"
            )
            for (dag_id,) in found.rows:
                writer = "another task of this DAG" if dag_id == self.job.run.dag_id else f"DAG {dag_id!r}"
                raise DefinitionError(f"this would remove rows that {writer} wrote. {self.job.owner.remedy}")

    def refuse_one_row_per_key(self, key: Sequence[Column]) -> None:
        """Refuse a unique constraint that a key's second version would break."""
        names = {column.name for column in key} | {self.job.owner.column or ""}
        for index in self.db.catalog.indexes(self.table.name) if self.table.constrained else ():
            if index.unique and set(index.columns) <= names:
                raise DefinitionError(
                    f"the unique constraint {index.name} allows one row for each key, but SCD2 keeps one for each "
                    "version. Drop it, or add valid_from to it, or load the table with SCD1."
                )

    @property
    def _time_column(self) -> str:
        return "update_date" if "update_date" in self.audit else "create_date"

    @property
    def tells_new_rows_by_time(self) -> bool:
        """Whether new rows may go in beside the ones they replace. A key would object, and a trigger could restamp."""
        exact_time = self.audit.column(self._time_column).type.sql == self.values.time_type
        return exact_time and not self.table.constrained

    @property
    def just_written(self) -> str:
        """Spell the condition for rows that this load wrote, on a table that `tells_new_rows_by_time`."""
        return f"{self.audit.spell(self._time_column)} = {self.audit.moment(self.now, self._time_column)}"

    def replacing(self, where: str, rows: Rows) -> ReplaceRows:
        """Describe putting `rows` in the place of the writer's rows that meet `where`."""
        # A writer whose where overlaps this one's may commit after its rows were looked for.
        others = self.written_by_others()
        scope = all_of(self.own, where, f"NOT COALESCE({others}, FALSE)" if others else EVERY_ROW)
        return ReplaceRows(self.table, scope, rows, older=f"NOT COALESCE({self.just_written}, FALSE)")
