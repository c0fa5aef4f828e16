"""What a merge or a delete decides about each row, and the rules that they share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum

from airflow_etl_craft.actions.target import Target
from airflow_etl_craft.dialects.writes import Rows
from airflow_etl_craft.errors import DefinitionError, rows_of

# Columns of the scratch tables, beside the locator
VERDICT = "_etl_verdict"
HASH = "_etl_hash"
FLAG = "_etl_flag"  # the delete_flag to write
TURN = "_etl_turn"  # when the old version ends and the new one starts


class Verdict(IntEnum):
    """Those from NEW on are written."""

    UNCHANGED = 0
    STALE = 1
    OFF_LIMITS = 2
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
class Rules:
    """When a stored row must be left alone, and when its version ends if not."""

    target: Target
    allow_stale: bool
    effective_at: datetime | None

    @property
    def off_limits(self) -> str | None:
        if "task_run_id" not in self.target.audit:
            return None
        job = self.target.job
        return job.owner.off_limits(self.target.values, job.run, clearing=False)

    @property
    def stale(self) -> str | None:
        """Spell the condition for a stored row that is newer than this load."""
        reasons = []
        if not self.allow_stale and "run_date" in self.target.audit:
            reasons.append(self.target.written_later())
        if self.effective_at and self.target.has_history:
            reasons.append(f"valid_from > {self.time}")
        return f"({' OR '.join(reasons)})" if reasons else None

    @property
    def time(self) -> str:
        return self.target.moment(self.effective_at or self.target.now, "valid_from")

    @property
    def turn(self) -> str:
        """Spell when a stored version ends: never before it started, whatever the clocks say."""
        return self.target.values.later(self.time, "valid_from")

    def closing(self, **others: str) -> dict[str, str]:
        return self.target.stamps(new=False, active_flag="'N'", valid_to=f"s.{TURN}", **others)

    def judge(self, step: str, query: str) -> Judged:
        """Keep a query's rows and count their verdicts. Refuse them all if one is off limits."""
        db = self.target.db
        relation, _ = db.scratch(step, query + db.order_of_writes)
        counts = db.session.quiet(f"SELECT {VERDICT}, COUNT(*) FROM {relation} GROUP BY {VERDICT}").rows
        judged = Judged(relation, Counter({row[0]: row[1] for row in counts}))
        if count := judged.count(Verdict.OFF_LIMITS):
            trespass = self.target.job.owner.trespass
            raise DefinitionError(f"this would change {rows_of(count)} that another writer wrote. {trespass}")
        return judged

    def warn_of_stale(self, count: int) -> None:
        if count:
            self.target.db.session.log.warning(
                "Left %s alone because the table holds something newer. "
                "To overrule a later run, pass allow_stale=True.",
                rows_of(count),
            )
