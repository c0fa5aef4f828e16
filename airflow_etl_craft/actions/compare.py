"""The one join at the heart of a merge.

It gives every source row a verdict by comparing values, and keeps and hashes only the rows that differ.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from airflow_etl_craft.actions.fit import Fit
from airflow_etl_craft.actions.keys import Key, Keyed
from airflow_etl_craft.actions.verdicts import FLAG, HASH, VERDICT, Judged, Rules, Verdict, first_match
from airflow_etl_craft.dialects.hashing import row_hash
from airflow_etl_craft.dialects.writes import LOCATOR, with_columns
from airflow_etl_craft.errors import DataError
from airflow_etl_craft.schema import Column
from airflow_etl_craft.sqltext import Order

_DIFFERS = f"{VERDICT} > {Verdict.UNCHANGED.sql}"


@dataclass(frozen=True)
class Outcome:
    source: Keyed
    differences: Judged
    matched: str  # a query for the locator of every stored row that a source row met


@dataclass(frozen=True, kw_only=True)
class Comparison:
    fit: Fit
    rules: Rules
    match_on: Key
    candidates: str  # the stored rows that a source row may match
    compared: Sequence[Column]
    hashed: Sequence[Column]
    preserve_target: bool
    has_deletes: bool  # whether source rows carry a FLAG
    stale: str | None
    extras: Mapping[str, str]  # more to keep for each row that differs
    was_live: str  # the condition that a stored row is not deleted
    # More columns for those conditions to use, each worked out from the row that it is added to
    source_columns: Mapping[str, str] = field(default_factory=dict)
    stored_columns: Mapping[str, str] = field(default_factory=dict)

    def of_stage(self, incoming: Keyed) -> Outcome:
        """Compare rows whose keys have been checked already."""
        joined = self._joined(incoming.relation, incoming.keys)
        differences = self.rules.judge(
            "Compare with the table", f"SELECT s.*,\n  {self._hash} AS {HASH}\nFROM ({joined}) AS s\nWHERE {_DIFFERS}"
        )
        if differences.counts.total() > differences.count(Verdict.NEW, Verdict.NEW_BUT_DELETED):
            matches = self._matches(differences.relation)
            # Quicker than grouping, but no proof: another session may have replaced the row since.
            if self.match_on.sample(f"({matches}\nWHERE t.{LOCATOR} <> s.{LOCATOR})"):
                self._refuse_ambiguous(f"({matches})")
        return Outcome(incoming, differences, self._matches(incoming.relation))

    def of_select(self, incoming: str, order: Order) -> Outcome:
        """Compare rows as the SELECT returns them. An unchanged row keeps only what settles a repeated key."""
        db = self.fit.target.db
        names = {column: db.values.quote(column.name) for column in self.fit.columns}
        known = [names[c] for c in self.compared if c not in self.match_on.columns and not order.mentions(c.name)]
        every_row = db.sparse_scratch(
            "Compare with the table",
            db.fence(self._joined(incoming)),
            always=[name for name in (*names.values(), LOCATOR, VERDICT) if name not in known],
            sometimes={name: name for name in (*known, *self.extras)} | {HASH: self._hash},
            when=_DIFFERS,
        )
        found = self.match_on.check(every_row)
        if found.may_repeat:
            self._refuse_ambiguous(every_row)
            found = self.match_on.settle(found, [*self.fit.columns, Column(VERDICT, db.values.type("integer"))], order)
        differences = self.rules.judge("Keep what differs", f"SELECT * FROM {found.relation} AS s WHERE {_DIFFERS}")
        return Outcome(found, differences, f"SELECT {LOCATOR} FROM {every_row} AS s")

    @property
    def _hash(self) -> str:
        return row_hash(self.fit.target.values, self.hashed)

    def _joined(self, incoming: str, count: int | None = None) -> str:
        target = self.fit.target
        extras = {**self.extras, **({FLAG: f"s.{FLAG}"} if self.has_deletes else {})}
        selected = [
            *(f"{self._value(column)} AS {target.values.quote(column.name)}" for column in self.fit.columns),
            *(f"{value} AS {name}" for name, value in extras.items()),
            f"t.{LOCATOR}",
            f"{self._verdict()} AS {VERDICT}",
        ]
        stored = with_columns(self.fit.stored_rows(self.candidates, count), self.stored_columns)
        return (
            "SELECT\n  " + ",\n  ".join(selected) + f"\nFROM {with_columns(incoming, self.source_columns)} AS s\n"
            f"LEFT JOIN {stored} AS t ON {self.match_on.match('t', 's')}"
        )

    def _matches(self, relation: str) -> str:
        return (
            f"SELECT {', '.join(self.match_on.names('s'))}, t.{LOCATOR}\nFROM {relation} AS s\n"
            f"JOIN {self.fit.stored_rows(self.candidates)} AS t ON {self.match_on.match('t', 's')}"
        )

    def _refuse_ambiguous(self, matches: str) -> None:
        if keys := self.match_on.sample(matches, having=f"MIN(s.{LOCATOR}) <> MAX(s.{LOCATOR})"):
            raise DataError(
                f"the table holds several current rows for one key ({keys}). "
                "Check that merge_key is complete, or remove the extra rows."
            )

    def _stored(self, column: Column) -> str:
        return f"t.{self.fit.target.values.quote(column.name)}"

    def _value(self, column: Column) -> str:
        value = f"s.{self.fit.target.values.quote(column.name)}"
        if self.preserve_target and column not in self.match_on.columns:
            return f"COALESCE({value}, {self._stored(column)})"
        return value

    def _verdict(self) -> str:
        values = self.fit.target.values
        was_live = self.was_live
        deletes = f"s.{FLAG} = 'Y'" if self.has_deletes else None
        same = [f"({was_live}) <> ({deletes})" if deletes else was_live]
        same += [f"NOT ({values.differs(self._value(c), self._stored(c), c.type)})" for c in self.compared]
        new = f"t.{LOCATOR} IS NULL"
        return first_match(
            [
                (deletes and f"{new} AND {deletes}", Verdict.NEW_BUT_DELETED),
                (new, Verdict.NEW),
                ("\n      AND ".join(same), Verdict.UNCHANGED),
                (self.rules.off_limits, Verdict.OFF_LIMITS),
                (self.stale, Verdict.STALE),
                (deletes and f"{was_live} AND {deletes}", Verdict.DELETED),
            ],
            Verdict.CHANGED,
        )
