"""What both merges do: check, compare, write, count. Each says only how its changes are written."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from airflow_etl_craft.actions.compare import Comparison
from airflow_etl_craft.actions.delete import flagging, judge_live_rows
from airflow_etl_craft.actions.fit import Fit
from airflow_etl_craft.actions.keys import Key
from airflow_etl_craft.actions.load import Load
from airflow_etl_craft.actions.target import Target
from airflow_etl_craft.actions.verdicts import FLAG, HASH, VERDICT, Judged, Rules, Verdict, among
from airflow_etl_craft.dialects.writes import EVERY_ROW, LOCATOR, NO_ROW, Changes
from airflow_etl_craft.errors import DataError, LoadError
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Column


@dataclass(kw_only=True)
class Merge(Load):
    merge_key: Sequence[str]
    merge_compare_columns: Sequence[str] | None = None
    dedupe_order: Sequence[str] = ()  # ORDER BY terms
    preserve_target: bool = False
    allow_stale: bool = False
    full_refresh: bool = False
    effective_at: datetime | None = None
    sequence_column: str | None = None
    delete_when: str | None = None
    delete_missing: bool = False
    max_missing: float = 0.5

    @abstractmethod
    def comparison(self) -> Comparison:
        """Say how source rows meet stored ones, starting from `plain_comparison`."""

    @abstractmethod
    def changes(self, judged: Judged) -> tuple[Changes, Result]:
        """Turn verdicts into writes, and count the inserts, updates, deletes and stale rows."""

    def apply(self) -> Result:
        self.target = Target.open(self.job, self.name, self.merge_key)
        self.db.check_hashing()
        self.fit = Fit.of_rows(self.source, self.target, evolve=self.schema_evolution, complete=True)
        self.key = Key(self.db, self.fit.pick(self.merge_key, "merge_key"))
        self.sequence = self.fit.pick([self.sequence_column] if self.sequence_column else [], "sequence_column")
        self.rules = Rules(self.target, self.allow_stale, self.effective_at)
        self.db.watch(self.target.table, self.target.own)
        self.admit(self.fit, clearing=self.full_refresh, key=self.key)

        judged, source_rows = self._compare()
        changes, result = self.changes(judged)
        result.source_rows = source_rows
        result.unchanged_rows = judged.count(Verdict.UNCHANGED)
        result.duplicate_rows = source_rows - judged.counts.total()
        if self.delete_missing and not self.full_refresh:
            changes = self._with_missing_keys_flagged(judged, changes, result)
        self._write(changes, result)
        if not (self.db.has_transactions or self.dry_run) and result.changed_rows:
            self._verify(judged)
        if not self.sequence:
            self.rules.warn_of_stale(result.stale_rows or 0)
        return result

    def stored(self, where: str) -> str:
        """Narrow a condition on stored rows to none, if a full refresh is about to remove them."""
        return NO_ROW if self.full_refresh else where

    def plain_comparison(self) -> Comparison:
        others = [column for column in self.fit.columns if column not in self.key.columns]
        named = self.merge_compare_columns
        hashed = others if named is None else self.fit.pick(named, "merge_compare_columns")
        return Comparison(
            fit=self.fit,
            match_on=self.key,
            candidates=self.stored(EVERY_ROW),
            # In a feed, ignoring a column would make the outcome depend on the order of arrival.
            compared=others if self.sequence else hashed,
            hashed=hashed,
            preserve_target=self.preserve_target,
            has_deletes=self.delete_when is not None,
            off_limits=self.rules.off_limits,
            stale=self.rules.stale,
            extras={},
        )

    def written_values(self, *, new: bool, **others: str) -> dict[str, str]:
        """Spell a judged row for the table."""
        columns = [column for column in self.fit.columns if new or column not in self.key.columns]
        flag = f"s.{FLAG}" if self.delete_when else "'N'"
        stamps = self.target.stamps(new=new, **{"hash_key": f"s.{HASH}", "delete_flag": flag, **others})
        return {column.name: f"s.{self.values.quote(column.name)}" for column in columns} | stamps

    def _compare(self) -> tuple[Judged, int]:
        """Give each key one verdict. Return them, and the number of source rows."""
        picks_rows = bool(self.dedupe_order or self.sequence or self.preserve_target)
        # Where a lost race is routine, keep the SELECT's rows for the next attempt.
        if picks_rows or not self.db.has_transactions:
            self.source.stage()
        comparison = self.comparison()
        key = comparison.match_on
        flag = {FLAG: f"CASE WHEN {self.delete_when} THEN 'Y' ELSE 'N' END"} if self.delete_when else {}
        incoming = self.fit.relation(flag)
        keys = None
        if picks_rows:
            # These need a repeated key's values whole, so settle repeats before comparing drops any.
            incoming, keys = self._settle_repeats(incoming, key)

        relation, count = self.db.scratch("Compare with the table", comparison.query(incoming))
        counts = key.tally(relation, by=VERDICT, where=f"{VERDICT} > {Verdict.UNCHANGED.sql}")
        counts[Verdict.UNCHANGED] = count - counts.total()
        if count > (keys or key.count(relation)):
            self._refuse_ambiguous_match(relation, key)
            verdict = Column(VERDICT, self.values.type("integer"))
            relation = key.one_row_each(relation, [*self.fit.columns, verdict])
            counts = key.tally(relation, by=VERDICT)
        return self.rules.admit(Judged(relation, counts)), self.source.count or count

    def _settle_repeats(self, incoming: str, key: Key) -> tuple[str, int]:
        count = Key(self.db, [*self.key.columns, *self.sequence]).tally(incoming).total()
        if (keys := key.count(incoming)) < count:
            latest = [f"{value} DESC" for value in Key(self.db, self.sequence).exact("s")]
            incoming = key.one_row_each(incoming, self.fit.columns, [*latest, *self.dedupe_order])
        return incoming, keys

    def _refuse_ambiguous_match(self, relation: str, key: Key) -> None:
        if keys := key.sample(relation, having=f"MIN(s.{LOCATOR}) <> MAX(s.{LOCATOR})"):
            raise DataError(
                f"the table holds several current rows for one key ({keys}). "
                "Check that merge_key is complete, or remove the extra rows."
            )

    def _with_missing_keys_flagged(self, judged: Judged, changes: Changes, result: Result) -> Changes:
        seen = self.db.fence(f"SELECT {LOCATOR} FROM {judged.relation} AS s")
        unseen = (
            f"{self.target.view(self.target.live)} AS t\n"
            f"LEFT JOIN {seen} AS s ON s.{LOCATOR} = t.{LOCATOR}\nWHERE s.{LOCATOR} IS NULL"
        )
        missing = judge_live_rows(self.rules, "Find the missing keys", unseen)
        if gone := missing.count(Verdict.DELETED):
            live = self.db.count("Count the live rows", self.job.table, f"{self.target.own} AND {self.target.live}")
            if gone / live > self.max_missing:
                raise DataError(
                    f"the SELECT lacks {gone:,} of {live:,} live keys ({gone / live:.0%}), more than "
                    f"max_missing={self.max_missing:g} allows. Check the source, or raise max_missing."
                )
        result.deleted_rows = gone
        result.stale_rows = (result.stale_rows or 0) + missing.count(Verdict.STALE)
        return replace(changes, updates=(*changes.updates, flagging(self.rules, missing)))

    def _write(self, changes: Changes, result: Result) -> None:
        self.fit.add_columns()
        [inserts] = changes.inserts
        removed = 0
        if self.full_refresh:
            removed, _ = self.target.replace(EVERY_ROW, inserts)
            result.deleted_rows = (result.deleted_rows or 0) + removed
        else:
            self.db.apply(self.target.table, self.target.own, changes.without_empty())
        self.growth = (inserts.count or 0) - removed

    def _verify(self, judged: Judged) -> None:
        """Without locks, only the server's conflict detection keeps racing merges apart. Check that it did."""
        written = self.key.grouped(judged.relation, among(Verdict.NEW, Verdict.CHANGED))
        stored = (
            f"(SELECT s.*, t.{LOCATOR}, {self.target.live} AS _etl_live\nFROM ({written}) AS s\n"
            f"LEFT JOIN {self.target.view()} AS t ON {self.key.match('t', 's')})"
        )
        wrong = f"COUNT({LOCATOR}) = 0 OR COUNT(CASE WHEN _etl_live THEN 1 END) > 1"
        if keys := self.key.sample(stored, having=wrong):
            raise LoadError(
                f"the merge committed, but these keys do not have one live row each: {keys}. The server let "
                "two writers race. Hard-delete those keys and load them again."
            )
