"""Which rows of a table are a task's own. Actions use an `Ownership` without knowing its kind."""

import zlib
from collections.abc import Set
from dataclasses import dataclass

from airflow_etl_craft.audit import ADOPTED, TaskRun, writer_column
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.publishing.plan import Claim
from airflow_etl_craft.schema import Column, Table, find_column
from airflow_etl_craft.sqltext import Condition
from airflow_etl_craft.tables.audit_columns import AuditColumns
from airflow_etl_craft.warehouses.base.values import Values
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW


class Ownership:
    """The whole table, as with ``shared=False``. The other kinds narrow it."""

    column: str | None = None  # the writer column that the table needs
    remedy = ""  # what to say when a load would change rows that someone else wrote
    default_id: str | None = None  # the writer's id, if that comes from the task's name
    reaches_across = False  # whether it may take in rows of the DAG's other writers, as a delete's where may

    @property
    def scope(self) -> str | None:
        """The where that the ledger keeps for the load."""
        return None

    def scope_of(self, recorded: str | None, table: Table) -> str | None:
        """Spell the rows that another load of this DAG took in, or None if its where is not known to be the DAG's."""
        return EVERY_ROW

    @property
    def mark(self) -> str:
        """What ends the task_run_id of every row written."""
        return ""

    @property
    def claim(self) -> Claim:
        """What to lock."""
        return Claim()

    def rows(self, values: Values, table: Table) -> str:
        """Spell the condition that the writer's rows meet."""
        return EVERY_ROW

    def stamps(self, values: Values) -> dict[str, str]:
        """Spell the columns that make a new row the writer's."""
        return {}

    def source_rules(self) -> dict[str, str]:
        """Spell conditions that every source row must meet, each under the words for breaking it."""
        return {}

    def written_by_others(self, audit: AuditColumns, run: TaskRun, *, clearing: bool) -> str | None:
        """Spell a condition for rows that `rows` takes in, but which someone else has written."""
        return None

    def lookup_columns(self, columns: list[Column]) -> list[Column]:
        """Choose the columns whose index finds the writer's rows."""
        return []

    def check_table(self, table: Table) -> None:
        """Refuse a table that is shared in another way."""
        found = writer_column(table)
        if found and found.lower() != (self.column or "").lower():
            raise DefinitionError(
                f"the table is shared through its writer column {found!r}, and this task does not use that "
                f"column, so it could erase other writers' rows. Load it with shared={{'column': {found!r}}}."
            )


class Undeclared(Ownership):
    """The whole table, by default: it may not clear away what others have written."""

    remedy = "Declare shared= on every writer of the table, or pass shared=False if this task owns all of it."

    def written_by_others(self, audit: AuditColumns, run: TaskRun, *, clearing: bool) -> str | None:
        if not clearing:
            return None
        if run.map_index < 0:
            return _other_dag(audit, run)
        # Instances whose table comes from another task can only be told apart by their rows.
        this_run, this_task = audit.values.literal(run.run_id), audit.values.literal(run.id)
        another_instance = f"{audit.pipeline_run_id} = {this_run} AND {audit.task_run_id} <> {this_task}"
        return f"({_other_dag(audit, run)} OR {another_instance})"


class ByColumn(Ownership):
    """The rows whose writer column holds the writer's id."""

    def __init__(self, column: str, writer_id: str, *, by_default: bool = False) -> None:
        self.column: str = column
        self.writer_id = writer_id
        self.default_id = writer_id if by_default else None

    @property
    def claim(self) -> Claim:
        return Claim(writer=f"id {self.writer_id}")

    def rows(self, values: Values, table: Table) -> str:
        column = table[self.column]
        return values.same_key(values.column(column), values.literal(self.writer_id), column.type)

    def stamps(self, values: Values) -> dict[str, str]:
        return {self.column: values.literal(self.writer_id)}

    def lookup_columns(self, columns: list[Column]) -> list[Column]:
        return [column for column in columns if column.name.lower() == self.column.lower()]


@dataclass(frozen=True)
class ByCondition(Ownership):
    """The rows that match a condition.

    Another DAG's condition is out of sight, and so is what a template gave in another run. So each row
    carries a mark of the condition and the task that wrote it, which shows when conditions overlap.
    """

    where: Condition
    task_id: str
    rivals: dict[str, Condition]  # the untemplated conditions of the DAG's other writers, by task
    other_tasks: set[str]  # that load the table in this DAG
    words: Set[str] = frozenset()  # of all the DAG's wheres for the table
    reaches_across: bool = False

    remedy = (
        "They were written under a different where, which overlaps this one. "
        "Make the two conditions disjoint, or identical if they are one writer."
    )

    @property
    def mark(self) -> str:
        return _digits(self.where.text) + _digits(self.task_id)

    @property
    def claim(self) -> Claim:
        may_overlap = self.reaches_across or not self.where.only_equalities
        return Claim(writer=f"where {self.where.text}", by_condition=True, may_overlap=may_overlap)

    @property
    def scope(self) -> str | None:
        return self.where.uncommented

    def scope_of(self, recorded: str | None, table: Table) -> str | None:
        """Whoever can write to the ledger must not get to run SQL as this user, so only the literals may be new."""
        if recorded is None or recorded == self.scope:
            return EVERY_ROW
        known = {*self.words, *self.where.words, *(column.name for column in table.columns)}
        other = Condition.read(recorded, self.where.dialect, "a where in the ledger")
        return f"({other.uncommented})" if other.is_made_of(known) else None

    def rows(self, values: Values, table: Table) -> str:
        return self.where.sql

    def source_rules(self) -> dict[str, str]:
        rules = {f"outside this writer's where ({self.where.text})": self.where.sql}
        for task, rival in self.rivals.items():
            rules[f"inside the where of task {task} ({rival.text})"] = f"NOT COALESCE({rival.sql}, FALSE)"
        return rules

    def written_by_others(self, audit: AuditColumns, run: TaskRun, *, clearing: bool) -> str | None:
        where, task = (f"SUBSTR({audit.task_run_id}, {len(run.id) + start}, 6)" for start in (1, 7))
        others = [_other_dag(audit, run), *(f"{task} = '{_digits(name)}'" for name in sorted(self.other_tasks))]
        return f"({where} NOT IN ('', '{_digits(self.where.text)}') AND ({' OR '.join(others)}))"

    def lookup_columns(self, columns: list[Column]) -> list[Column]:
        named = (find_column(columns, word) for word in self.where.words)
        return list(dict.fromkeys(column for column in named if column))


def _other_dag(audit: AuditColumns, run: TaskRun) -> str:
    return f"{audit.pipeline_id} NOT IN ({audit.values.literal(run.dag_id)}, {audit.values.literal(ADOPTED)})"


def _digits(text: str) -> str:
    return f"{zlib.crc32(text.encode()) % 1_000_000:06}"
