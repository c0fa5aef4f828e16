"""What a merge or a delete decides about each row."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from airflow_etl_craft.warehouses.base.writes import Rows

# Columns of the scratch tables, beside the locator
VERDICT = "_etl_verdict"
HASH = "_etl_hash"
DELETE_FLAG = "_etl_delete_flag"  # the one to write
CHANGED_AT = "_etl_changed_at"  # when the old version ends and the new one starts


class Verdict(IntEnum):
    """Those from NEW on are written."""

    UNDECIDED = -1  # a later load may have mentioned the key
    UNCHANGED = 0
    STALE = 1
    ANOTHER_WRITERS = 2
    NEW = 3
    NEW_BUT_DELETED = 4
    CHANGED = 5
    DELETED = 6
    NEIGHBOUR = 7  # a stored version whose interval a late row moves
    REMAINDER = 8  # the part of a stored version that follows a late one
    REMOVED = 9

    @property
    def sql(self) -> str:
        return f"{self.value} /* {self.name.lower().replace('_', ' ')} */"


def among(*verdicts: Verdict) -> str:
    return f"s.{VERDICT} IN ({', '.join(verdict.sql for verdict in verdicts)})"


def first_match(cases: list[tuple[str | None, Verdict]], otherwise: Verdict | str) -> str:
    """Spell the verdict of the first condition that holds. A condition of None never does."""
    whens = "".join(f"\n    WHEN {condition} THEN {verdict.sql}" for condition, verdict in cases if condition)
    last = otherwise.sql if isinstance(otherwise, Verdict) else otherwise
    return f"CASE{whens}\n    ELSE {last} END" if whens else last


@dataclass(frozen=True)
class Judged:
    """A relation of rows with verdicts, and how many have each."""

    relation: str
    counts: Counter[int]

    def count(self, *verdicts: Verdict) -> int:
        return sum(self.counts[verdict] for verdict in verdicts)

    def rows(self, step: str, values: Mapping[str, str], *verdicts: Verdict) -> Rows:
        return Rows(step, self.relation, self.count(*verdicts), among(*verdicts), values)
