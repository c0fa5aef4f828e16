"""The user's SELECT. It runs once: straight into the statement that needs it, or into a stage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import cached_property

from airflow_etl_craft.actions.keys import Key
from airflow_etl_craft.dialects.base import Dialect
from airflow_etl_craft.dialects.writes import Rows
from airflow_etl_craft.errors import DataError, DefinitionError, listed, rows_of
from airflow_etl_craft.schema import Column, TableName
from airflow_etl_craft.session import USER_SELECT
from airflow_etl_craft.shared import DEFAULT_WRITER_COLUMN
from airflow_etl_craft.sqltext import Select

_AS_WRITTEN = f"(\n{USER_SELECT}\n)"  # the line break ends a closing comment


class Source:
    def __init__(self, db: Dialect, select: Select, built_from_target: Callable[[], list[TableName]] = list) -> None:
        self.db = db
        self.built_from_target = built_from_target
        self.select = db.session.select = select
        self.count: int | None = None  # known once it is staged
        self._stage: str | None = None

    @cached_property
    def _returned(self) -> list[Column]:
        columns = self.db.describe_select(_AS_WRITTEN)
        fold = str if self.db.column_names_have_case else str.lower
        names = Counter(fold(column.name) for column in columns)
        if repeated := [name for name, times in names.items() if times > 1]:
            raise DefinitionError(f"the SELECT returns {listed(repeated)} twice. Give each column its own name.")
        return columns

    @cached_property
    def columns(self) -> list[Column]:
        return [Column(column.name, self.db.values.storable(column.type)) for column in self._returned]

    @property
    def is_staged(self) -> bool:
        return self._stage is not None

    @property
    def relation(self) -> str:
        """The rows, for a FROM clause. Use it once, or stage first."""
        if self._stage:
            return self._stage
        if all(a.type == b.type for a, b in zip(self._returned, self.columns, strict=True)):
            return _AS_WRITTEN
        values = self.db.values
        stored = {
            column.name: values.convert(f"s.{values.quote(column.name)}", returned.type, column.type)
            for returned, column in zip(self._returned, self.columns, strict=True)
        }
        return f"({self.db.query(Rows('', _AS_WRITTEN, None), stored)})"

    def stage(self) -> int:
        """Run the SELECT into scratch, unless that is done, and return its row count."""
        if self._stage is None or self.count is None:
            self._stage, self.count = self.db.stage(self.relation, self.columns)
        return self.count

    def reads(self, table: TableName) -> bool:
        """Tell whether the SELECT depends on a table's rows, even through a view or a table that the DAG built."""
        self.stage()
        return any(self.db.reads(_AS_WRITTEN, read) for read in (table, *self.built_from_target()))

    def start_again(self, target: TableName) -> None:
        """Drop the stage if it was rolled back, or if it was read from a table that has since changed."""
        if self.db.has_transactions or (self._stage and self.db.reads(_AS_WRITTEN, target)):
            self._stage = self.count = None

    def rows(self, step: str, values: Mapping[str, str]) -> Rows:
        return Rows(step, self.relation, self.count, values=values)

    def refuse_audit_names(self, names: Collection[str]) -> None:
        reserved = {name.lower() for name in names}
        if clashes := [column.name for column in self.columns if column.name.lower() in reserved]:
            raise DefinitionError(
                f"the SELECT returns {listed(clashes)}, which the operator writes itself. The usual cause is "
                "SELECT * from a table that it manages: list the columns instead, or rename these."
            )
        ours = [c.name for c in self.columns if c.name.lower().startswith("_etl_") and c.name != DEFAULT_WRITER_COLUMN]
        if ours:
            raise DefinitionError(f"the SELECT returns {listed(ours)}, but loads use names like _etl_*. Rename that.")

    def check(self, checks: Mapping[str, str], key: Key | None = None) -> None:
        """Fail unless every row passes the user's checks."""
        if not checks:
            return
        self.stage()
        failed = count_failures(self.db, "Run the checks", self.relation, checks)
        findings = [
            f"{name!r} on {rows_of(count)}"
            + (f" (keys {key.sample(self.relation, f'NOT COALESCE({checks[name]}, FALSE)')})" if key else "")
            for name, count in failed.items()
        ]
        if findings:
            raise DataError(f"checks failed: {'; '.join(findings)}. Fix the source rows, or the check.")


def count_failures(db: Dialect, step: str, relation: str, conditions: Mapping[str, str]) -> dict[str, int]:
    """Count in one pass the rows for which each condition is false or NULL. Leave out the zeros."""
    counts = ",\n  ".join(f"COUNT(CASE WHEN {sql} THEN NULL ELSE 1 END)" for sql in conditions.values())
    [row] = db.session.step(step, f"SELECT\n  {counts}\nFROM {relation} AS s").rows
    return {name: count for name, count in zip(conditions, row, strict=True) if count}


def refuse_empty(count: int | None, allow_empty: bool) -> None:
    if count == 0 and not allow_empty:
        raise DataError("the SELECT returned no rows. Check the source, or pass allow_empty=True.")
