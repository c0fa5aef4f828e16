"""Overwrite and append, and what they share with the merges."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.fit import Fit
from airflow_etl_craft.actions.keys import Key
from airflow_etl_craft.actions.source import Source, refuse_empty
from airflow_etl_craft.actions.target import Target
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.writes import EVERY_ROW
from airflow_etl_craft.errors import DefinitionError, rows_of
from airflow_etl_craft.result import Result


@dataclass(kw_only=True)
class SelectAction(Action):
    """An action that runs the user's SELECT."""

    name: ClassVar[ActionName]
    source: Source

    def start_again(self) -> None:
        self.source.start_again(self.job.table)


@dataclass(kw_only=True)
class Load(SelectAction):
    """An action that writes the SELECT's rows to an existing table."""

    checks: Mapping[str, str] = field(default_factory=dict)
    schema_evolution: bool = False

    def admit(self, fit: Fit, *, clearing: bool, key: Key | None = None) -> None:
        """Make every check that comes before comparing or writing."""
        self.source.check(self.checks, key and Key(self.db, [fit.pairs[column] for column in key.columns]))
        fit.refuse_loss(key.columns if key else ())
        fit.refuse_others_rows()
        self.db.source_is_read(self.job.table, self.claim)
        if clearing:
            fit.target.refuse_clearing_others()

    def goes_straight_in(self, fit: Fit) -> bool:
        """Rows need no stage, unless there will be no write to count, or one that cannot be taken back."""
        possible = self.db.has_transactions and fit.target.takes_rows_directly and not (self.dry_run or fit.added)
        return possible and not self.db.inserts_from_a_stage

    def reads_own_rows(self, target: Target, where: str = EVERY_ROW) -> bool:
        """Tell whether the writer has rows that meet `where`, while the SELECT reads the table that holds them."""
        has_rows = self.db.any_row(target.table.name, f"{target.own} AND {where}")
        return has_rows and self.source.reads(target.table.name)

    def refuse_refreshing_from_itself(self, target: Target) -> None:
        sole_table = self.source.select.sole_table()
        picks_rows_to_keep = sole_table and self.db.resolve(sole_table) == target.table.name
        if not picks_rows_to_keep and self.reads_own_rows(target):
            raise DefinitionError(
                "the SELECT reads the rows that full_refresh would remove, so whatever it skips as loaded would be "
                "lost. Leave that filter out when refreshing, as with {% if not params.full_refresh %}."
            )

    def fit_to(self, target: Target, *, complete: bool) -> Fit:
        return Fit.of_rows(self.source, target, evolve=self.schema_evolution, complete=complete)

    def replace(self, fit: Fit, where: str, *, allow_empty: bool = True) -> Result:
        """Put the SELECT's rows in the place of the writer's rows that meet `where`."""
        target = fit.target
        if not self.goes_straight_in(fit):
            self.source.stage()
        self.admit(fit, clearing=where == EVERY_ROW)
        refuse_empty(self.source.count, allow_empty)
        fit.add_columns()
        rows = self.source.rows("Insert the rows", fit.writable(fit.values) | target.stamps(new=True))
        removed, inserted = target.replace(where, rows)
        selected = inserted if rows.count is None else rows.count
        refuse_empty(selected, allow_empty)
        self.growth = inserted - removed
        size = target.size_once_replaced(inserted) if where == EVERY_ROW else None
        return Result(source_rows=selected, target_rows=size, inserted_rows=inserted, deleted_rows=removed)


@dataclass(kw_only=True)
class Overwrite(Load):
    """Replace the writer's rows."""

    name = ActionName.OVERWRITE_TABLE
    allow_empty: bool = True

    def apply(self) -> Result:
        target = Target.open(self.job, self.name)
        fit = self.fit_to(target, complete=True)
        self.db.watch(target.table, target.own)
        return self.replace(fit, EVERY_ROW, allow_empty=self.allow_empty)


@dataclass(kw_only=True)
class Append(Load):
    """Replace this task run's own earlier batch, and keep every other load's rows."""

    name = ActionName.APPEND_TABLE
    full_refresh: bool = False

    def apply(self) -> Result:
        # Twelve digits of an ownership mark may follow the id.
        batch = f"task_run_id BETWEEN '{self.job.run.id}' AND '{self.job.run.id}999999999999'"
        where = EVERY_ROW if self.full_refresh else batch
        target = Target.open(self.job, self.name)
        fit = self.fit_to(target, complete=False)
        self.db.watch(target.table, f"{target.own} AND {where}")
        if self.full_refresh:
            self.refuse_refreshing_from_itself(target)
        elif self.reads_own_rows(target, batch):
            return self._keep(target, batch)
        return self.replace(fit, where)

    def _keep(self, target: Target, batch: str) -> Result:
        """A SELECT that skips what the table holds would skip this batch, so its rows cannot replace it."""
        kept = self.db.count("Count the earlier batch", target.table.name, f"{target.own} AND {batch}")
        self.log.warning(
            "This task run has already added %s, and its SELECT reads the table. They stay, and nothing is added. "
            "To load them again, first delete the rows WHERE %s",
            rows_of(kept),
            batch,
        )
        return Result(source_rows=self.source.count, unchanged_rows=kept)
