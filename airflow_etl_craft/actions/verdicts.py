"""What a merge or a delete decides about each row, and the rules that they share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum

from airflow_etl_craft.errors import DefinitionError, rows_of
from airflow_etl_craft.publishing.scratch import Scratch
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.writes import LOCATOR, Rows

# Columns of the scratch tables, beside the locator
VERDICT = "_etl_verdict"
HASH = "_etl_hash"
DELETE_FLAG = "_etl_delete_flag"  # the one to write
CHANGED_AT = "_etl_changed_at"  # when the old version ends and the new one starts


class Verdict(IntEnum):
    """Those from NEW on are written."""

    UNCHANGED = 0
    STALE = 1
    ANOTHER_WRITERS = 2
    NEW = 3
    NEW_BUT_DELETED = 4
    CHANGED = 5
    DELETED = 6
    NEIGHBOUR = 7  # a stored version whose interval a late row moves

    @property
    def sql(self) -> str:
        return f"{self.value} /* {self.name.lower().replace('_', ' ')} */"


def among(*verdicts: Verdict) -> str:
    return f"s.{VERDICT} IN ({', '.join(verdict.sql for verdict in verdicts)})"


def first_match(cases: list[tuple[str | None, Verdict]], otherwise: Verdict) -> str:
    """Spell the verdict of the first condition that holds. A condition of None never does."""
    whens = "".join(f"\n    WHEN {condition} THEN {verdict.sql}" for condition, verdict in cases if condition)
    return f"CASE{whens}\n    ELSE {otherwise.sql} END" if whens else otherwise.sql


@dataclass(frozen=True)
class Judged:
    """A relation of rows with verdicts, and how many have each."""

    relation: str
    counts: Counter[int]

    def count(self, *verdicts: Verdict) -> int:
        return sum(self.counts[verdict] for verdict in verdicts)

    def rows(self, step: str, values: Mapping[str, str], *verdicts: Verdict) -> Rows:
        return Rows(step, self.relation, self.count(*verdicts), among(*verdicts), values)


@dataclass(frozen=True)
class Judge:
    """Knows when a stored row, ``t`` in its conditions, must be left alone, and when its version ends if not."""

    target: Target
    scratch: Scratch
    allow_stale: bool
    effective_at: datetime | None

    @property
    def is_another_writers(self) -> str | None:
        return self.target.written_by_others("t")

    @property
    def is_newer(self) -> str | None:
        """Spell the condition that a later run of this DAG wrote the row, or that it starts after this load's time."""
        stored, run, reasons = self.target.audit.of("t"), self.target.job.run, []
        if not self.allow_stale and "run_date" in stored:
            this_dag = f"{stored.pipeline_id} = {self.target.values.literal(run.dag_id)}"
            reasons.append(f"{stored.run_date} > {stored.moment(run.run_after, 'run_date')} AND {this_dag}")
        if self.effective_at and stored.has_history:
            reasons.append(f"{stored.valid_from} > {self.time}")
        return f"({' OR '.join(reasons)})" if reasons else None

    @property
    def time(self) -> str:
        """Spell when this load's versions start."""
        return self.target.audit.moment(self.effective_at or self.target.now, "valid_from")

    @property
    def changed_at(self) -> str:
        """Spell when the stored version ends: never before it started, whatever the clocks say."""
        return self.target.values.later(self.time, self.target.audit.of("t").valid_from)

    def closing(self, **others: str) -> dict[str, str]:
        """Spell the stamps that end a version."""
        return self.target.stamps(new=False, active_flag="'N'", valid_to=f"s.{CHANGED_AT}", **others)

    def keep(self, step: str, query: str) -> Judged:
        """Keep a query's rows and count their verdicts. Refuse them all if one is another writer's."""
        db = self.target.db
        relation = self.scratch.keep(step, query + db.tuning.order_of_writes).name
        counts = db.session.ask(f"SELECT {VERDICT}, COUNT(*) FROM {relation} GROUP BY {VERDICT}", "Count the verdicts")
        judged = Judged(relation, Counter({row[0]: row[1] for row in counts}))
        if count := judged.count(Verdict.ANOTHER_WRITERS):
            remedy = self.target.job.owner.remedy
            raise DefinitionError(f"this would change {rows_of(count)} that another writer wrote. {remedy}")
        return judged

    def deletable(self, step: str, found: str) -> Judged:
        """Decide which of the stored rows in a FROM clause may be deleted."""
        cases = [(self.is_another_writers, Verdict.ANOTHER_WRITERS), (self.is_newer, Verdict.STALE)]
        ends = f", {self.changed_at} AS {CHANGED_AT}" if self.target.audit.has_history else ""
        return self.keep(
            step, f"SELECT t.{LOCATOR}, {first_match(cases, Verdict.DELETED)} AS {VERDICT}{ends}\nFROM {found}"
        )

    def flagging(self, deletable: Judged) -> Rows:
        """Describe a soft delete. On a table with history it also ends the versions."""
        return deletable.rows("Flag the deleted rows", self.closing(delete_flag="'Y'"), Verdict.DELETED)

    def warn_of_stale(self, count: int) -> None:
        if count:
            self.target.db.session.log.warning(
                "Left %s alone because the table holds something newer. "
                "To overrule a later run, pass allow_stale=True.",
                rows_of(count),
            )
