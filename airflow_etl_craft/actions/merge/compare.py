"""The one join at the heart of a merge.

It gives every source row, ``s``, a verdict by comparing its values with those of the stored row, ``t``. Only the rows
that differ are kept and hashed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.verdicts import DELETE_FLAG, HASH, VERDICT, Judged, Verdict, first_match
from airflow_etl_craft.errors import DataError
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Column
from airflow_etl_craft.tables.keys import Key, Keyed
from airflow_etl_craft.warehouses.base.hashing import row_hash
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, with_columns

_DIFFERS = f"{VERDICT} > {Verdict.UNCHANGED.sql}"
_STEP = "Compare with the table"


@dataclass(frozen=True)
class Outcome:
    source: Keyed
    differences: Judged

    @property
    def met(self) -> int:
        """How many source keys met a stored row."""
        return self.source.keys - self.differences.count(Verdict.NEW, Verdict.NEW_BUT_DELETED)

    def counted(self, result: Result) -> Result:
        """Add the source's counts to a result."""
        rows, keys = self.source.rows, self.source.keys
        unchanged = keys - self.differences.counts.total()
        return replace(result, source_rows=rows, duplicate_rows=rows - keys, unchanged_rows=unchanged)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    merge: MergeContext
    match_on: Key
    candidates: str  # the condition for stored rows that a source row may match
    was_live: str  # the condition that the stored row counts as not deleted
    stale: str | None  # the condition that the stored row wins
    carried: Mapping[str, str] = field(default_factory=dict)  # more to keep for each row that differs
    # More columns for those conditions to use, each worked out from the row that it is added to
    source_columns: Mapping[str, str] = field(default_factory=dict)
    stored_columns: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def by_key(cls, merge: MergeContext) -> Comparison:
        """Compare each source row with the one stored row of its key, which wins if a later run wrote it."""
        return cls(
            merge=merge,
            match_on=merge.key,
            candidates=merge.unless_refreshing(EVERY_ROW),
            was_live=merge.target.audit.of("t").is_not_deleted,
            stale=merge.judge.is_newer,
        )

    def run(self) -> Outcome:
        return self._of_stage() if self.merge.fit.source.stage else self._of_select()

    def _of_stage(self) -> Outcome:
        """Check the rows' keys, and then compare them."""
        merge = self.merge
        flag = {DELETE_FLAG: f"CASE WHEN {merge.delete_when} THEN 'Y' ELSE 'N' END"} if merge.delete_when else {}
        incoming = merge.one_row_per_key(self.match_on, merge.fit.relation(flag), to_compare=not merge.feed)
        joined = self._joined(incoming.relation, incoming.keys)
        query = f"SELECT s.*,\n  {self._hash} AS {HASH}\nFROM ({joined}) AS s\nWHERE {_DIFFERS}"
        differences = self.merge.judge.keep(_STEP, query)
        if differences.counts.total() > differences.count(Verdict.NEW, Verdict.NEW_BUT_DELETED):
            matches = self._matches(differences.relation)
            # A key that matches some other row than before may have two. Or another session has replaced its one
            # row since the comparison, which the slower query that follows can tell apart.
            if self.match_on.sample(f"({matches}\nWHERE t.{LOCATOR} <> s.{LOCATOR})"):
                self._refuse_several_stored_rows(f"({matches})")
        return Outcome(incoming, differences)

    def _of_select(self) -> Outcome:
        """Compare rows as the SELECT returns them, and check their keys afterwards."""
        merge, every_row = self.merge, self._every_row_thinned()
        found = merge.counted(self.match_on, every_row, to_compare=True)
        if found.may_repeat:
            self._refuse_several_stored_rows(every_row)
            identity = [*merge.fit.columns, Column(VERDICT, merge.values.type("integer"))]
            found = self.match_on.one_row_each(merge.fit.source.scratch, found, identity, merge.order)
        differences = merge.judge.keep("Keep what differs", f"SELECT * FROM {found.relation} AS s WHERE {_DIFFERS}")
        return Outcome(found, differences)

    def _every_row_thinned(self) -> str:
        """Keep the whole join, but of an unchanged row only what it takes to choose among a key's rows."""
        merge, tuning = self.merge, self.merge.target.db.tuning
        # In an unchanged row, these hold just what the table does.
        implied = [c for c in self._compared if c not in self.match_on.columns and not merge.order.mentions(c.name)]
        always = ", ".join([*(merge.values.column(c) for c in merge.fit.columns if c not in implied), LOCATOR, VERDICT])
        rarely = {name: name for name in (*map(merge.values.column, implied), *self.carried)} | {HASH: self._hash}
        packed, unpacked = tuning.pack(rarely)
        thinned = "".join(f",\n  CASE WHEN {_DIFFERS} THEN {value} END AS {name}" for name, value in packed.items())
        query = f"SELECT {always}{thinned}\nFROM {tuning.computed_once(self._joined(merge.fit.relation()))} AS s"
        kept = merge.fit.source.scratch.keep(_STEP, query, merge.fit.source.pending)
        return f"(SELECT {always}, {unpacked} FROM {kept.name})"

    @property
    def _compared(self) -> Sequence[Column]:
        # In a feed, ignoring a column would make the outcome depend on the order of arrival.
        return self.merge.others if self.merge.feed else self.merge.hashed

    @property
    def same_values(self) -> list[str]:
        """Spell the condition, for each compared column, that the stored row has the source's value."""
        values = self.merge.values
        return [f"NOT ({values.differs(self._new_value(c), values.column(c, 't'), c.type)})" for c in self._compared]

    @property
    def _hash(self) -> str:
        return row_hash(self.merge.values, self.merge.hashed)

    def _joined(self, incoming: str, count: int | None = None) -> str:
        merge = self.merge
        selected = [
            *(f"{self._new_value(column)} AS {merge.values.column(column)}" for column in merge.fit.columns),
            *(f"{value} AS {name}" for name, value in self.carried.items()),
            *([f"s.{DELETE_FLAG}"] if merge.delete_when else []),
            f"t.{LOCATOR}",
            f"{self._verdict()} AS {VERDICT}",
        ]
        stored = with_columns(merge.fit.stored_rows(self.candidates, count), self.stored_columns)
        return (
            "SELECT\n  " + ",\n  ".join(selected) + f"\nFROM {with_columns(incoming, self.source_columns)} AS s\n"
            f"LEFT JOIN {stored} AS t ON {self.match_on.match('t', 's')}"
        )

    def _matches(self, relation: str) -> str:
        return (
            f"SELECT {', '.join(self.match_on.names('s'))}, t.{LOCATOR}\nFROM {relation} AS s\n"
            f"JOIN {self.merge.fit.stored_rows(self.candidates)} AS t ON {self.match_on.match('t', 's')}"
        )

    def _refuse_several_stored_rows(self, matches: str) -> None:
        if keys := self.match_on.sample(matches, having=f"MIN(s.{LOCATOR}) <> MAX(s.{LOCATOR})"):
            raise DataError(
                f"the table holds several current rows for one key ({keys}). "
                "Check that merge_key is complete, or remove the extra rows."
            )

    def _new_value(self, column: Column) -> str:
        selected, stored = (self.merge.values.column(column, alias) for alias in "st")
        # A feed's rows have been folded already.
        preserved = self.merge.options.preserve_target and not self.merge.feed and column not in self.match_on.columns
        return f"COALESCE({selected}, {stored})" if preserved else selected

    def _verdict(self) -> str:
        new = f"t.{LOCATOR} IS NULL"
        deletes = f"s.{DELETE_FLAG} = 'Y'" if self.merge.delete_when else None
        same = [f"({self.was_live}) <> ({deletes})" if deletes else self.was_live]
        same += self.same_values
        return first_match(
            [
                (deletes and f"{new} AND {deletes}", Verdict.NEW_BUT_DELETED),
                (new, Verdict.NEW),
                ("\n      AND ".join(same), Verdict.UNCHANGED),
                (self.merge.judge.is_another_writers, Verdict.ANOTHER_WRITERS),
                (self.stale, Verdict.STALE),
                (deletes and f"{self.was_live} AND {deletes}", Verdict.DELETED),
            ],
            Verdict.CHANGED,
        )
