"""The one join at the heart of a merge.

It gives every source row a verdict by comparing values, and hashes only the rows that will be written.
An unchanged row keeps little more than its key, which is enough to find repeats.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from airflow_etl_craft.actions.fit import Fit
from airflow_etl_craft.actions.keys import Key
from airflow_etl_craft.actions.verdicts import FLAG, HASH, VERDICT, Verdict, first_match
from airflow_etl_craft.dialects.hashing import row_hash
from airflow_etl_craft.dialects.writes import LOCATOR
from airflow_etl_craft.schema import Column


@dataclass(frozen=True, kw_only=True)
class Comparison:
    fit: Fit
    match_on: Key
    candidates: str  # the stored rows that a source row may match
    compared: Sequence[Column]
    hashed: Sequence[Column]
    preserve_target: bool
    has_deletes: bool  # whether source rows carry a FLAG
    off_limits: str | None
    stale: str | None
    extras: Mapping[str, str]  # more to keep for each written row

    def query(self, incoming: str) -> str:
        target = self.fit.target
        db, quote = target.db, target.values.quote
        extras = {**self.extras, **({FLAG: f"s.{FLAG}"} if self.has_deletes else {})}
        joined = [
            *(f"{self._value(column)} AS {quote(column.name)}" for column in self.fit.columns),
            *(f"{value} AS {name}" for name, value in extras.items()),
            f"t.{LOCATOR}",
            f"{self._verdict()} AS {VERDICT}",
        ]
        inner = db.fence(
            "SELECT\n  " + ",\n  ".join(joined) + f"\nFROM {incoming} AS s\n"
            f"LEFT JOIN {target.view(self.candidates)} AS t ON {self.match_on.match('t', 's')}"
        )
        droppable = {quote(c.name) for c in self.compared if c not in self.match_on.columns} | set(extras)
        kept = [
            f"CASE WHEN {VERDICT} > {Verdict.UNCHANGED} THEN {name} END AS {name}" if name in droppable else name
            for name in (*(quote(column.name) for column in self.fit.columns), *extras, LOCATOR, VERDICT)
        ]
        hashed = f"CASE WHEN {VERDICT} >= {Verdict.NEW} THEN {row_hash(target.values, self.hashed)} END AS {HASH}"
        return "SELECT\n  " + ",\n  ".join([*kept, hashed]) + f"\nFROM {inner} AS judged"

    def _stored(self, column: Column) -> str:
        values = self.fit.target.values
        return values.cast("NULL", column.type) if column in self.fit.added else f"t.{values.quote(column.name)}"

    def _value(self, column: Column) -> str:
        value = f"s.{self.fit.target.values.quote(column.name)}"
        if self.preserve_target and column not in self.match_on.columns:
            return f"COALESCE({value}, {self._stored(column)})"
        return value

    def _verdict(self) -> str:
        values = self.fit.target.values
        was_live = values.is_not("t.delete_flag", "'Y'")
        deletes = f"s.{FLAG} = 'Y'" if self.has_deletes else None
        same = [f"({was_live}) <> ({deletes})" if deletes else was_live]
        same += [f"NOT ({values.differs(self._value(c), self._stored(c), c.type)})" for c in self.compared]
        new = f"t.{LOCATOR} IS NULL"
        return first_match(
            [
                (deletes and f"{new} AND {deletes}", Verdict.NEW_BUT_DELETED),
                (new, Verdict.NEW),
                ("\n      AND ".join(same), Verdict.UNCHANGED),
                (self.off_limits, Verdict.OFF_LIMITS),
                (self.stale, Verdict.STALE),
                (deletes and f"{was_live} AND {deletes}", Verdict.DELETED),
            ],
            Verdict.CHANGED,
        )
