"""What both merges do: check, compare, write, count. Each says only how its changes are written."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from airflow_etl_craft.actions.compare import Comparison, Outcome
from airflow_etl_craft.actions.delete import flagging, judge_live_rows
from airflow_etl_craft.actions.feed import Feed
from airflow_etl_craft.actions.keys import Key, Keyed
from airflow_etl_craft.actions.load import Load
from airflow_etl_craft.actions.target import Target
from airflow_etl_craft.actions.verdicts import FLAG, HASH, Judged, Rules, Verdict, among
from airflow_etl_craft.dialects.hashing import row_hash
from airflow_etl_craft.dialects.writes import EVERY_ROW, LOCATOR, NO_ROW, Changes, Rows
from airflow_etl_craft.errors import DataError, LoadError, intercepted
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Column, find_column
from airflow_etl_craft.sqltext import Order, SortTerm


@dataclass(kw_only=True)
class Merge(Load):
    merge_key: Sequence[str]
    merge_compare_columns: Sequence[str] | None = None
    dedupe_order: Order = field(default_factory=Order)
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
        self.fit = self.fit_to(self.target, complete=True)
        self.key = Key(self.db, self.fit.pick(self.merge_key, "merge_key"))
        self.feed = self._feed()
        self.rules = Rules(self.target, self.allow_stale, self.effective_at)
        self.db.watch(self.target.table, self.target.own)
        if self.full_refresh:
            self.refuse_refreshing_from_itself(self.target)
        self._refuse_unsortable()
        self.admit(self.fit, clearing=self.full_refresh, key=self.key)

        # A feed's rows may be deletes or later versions, so they are judged even against nothing.
        afresh = not self.feed and (self.full_refresh or self.target.is_empty)
        found, result = self._fill() if afresh else self._merge()
        return replace(result, source_rows=found.rows, duplicate_rows=found.rows - found.keys)

    def _feed(self) -> Feed | None:
        if not self.sequence_column:
            return None
        [sequence] = self.fit.pick([self.sequence_column], "sequence_column")
        return Feed(self.values, sequence, self._typed_dedupe_order, self.delete_when)

    @property
    def _typed_dedupe_order(self) -> Order:
        """Where a term is just a column, sort it as the table's column sorts."""

        def typed(term: SortTerm) -> SortTerm:
            column = find_column(self.fit.columns, term.sql.strip("`"))
            return replace(term, sql=self.values.sort_keys(term.sql, column.type)[0]) if column else term

        return Order(tuple(map(typed, self.dedupe_order.terms)))

    @property
    def _order(self) -> Order:
        return self.feed.order if self.feed else self._typed_dedupe_order

    def _refuse_unsortable(self) -> None:
        """Try the order on no rows, or a mistake in it would stay hidden until a key repeats."""
        if self._order.terms:
            no_rows = f"(SELECT {self.db.names(self.fit.columns)} FROM {self.fit.stored_rows(NO_ROW)} AS t)"
            ranked = f"SELECT RANK() OVER (ORDER BY {self._order.spelled}) FROM {no_rows} AS s"
            self.db.session.quiet(ranked, "Try sequence_column and dedupe_order" if self.feed else "Try dedupe_order")

    def opening_stamps(self) -> dict[str, str]:
        """Spell what else a key's first row is stamped with."""
        return {}

    @property
    def others(self) -> list[Column]:
        return [column for column in self.fit.columns if column not in self.key.columns]

    @property
    def hashed(self) -> list[Column]:
        named = self.merge_compare_columns
        return self.others if named is None else self.fit.pick(named, "merge_compare_columns")

    def stored(self, where: str) -> str:
        """Narrow a condition on stored rows to none, if a full refresh is about to remove them."""
        return NO_ROW if self.full_refresh else where

    def plain_comparison(self) -> Comparison:
        return Comparison(
            fit=self.fit,
            rules=self.rules,
            match_on=self.key,
            candidates=self.stored(EVERY_ROW),
            # In a feed, ignoring a column would make the outcome depend on the order of arrival.
            compared=self.others if self.feed else self.hashed,
            hashed=self.hashed,
            preserve_target=self.preserve_target,
            has_deletes=self.delete_when is not None,
            stale=self.rules.stale,
            extras={},
            was_live=self.values.is_not("t.delete_flag", "'Y'"),
        )

    def written_values(self, *, new: bool, **others: str) -> dict[str, str]:
        """Spell a judged row for the table."""
        columns = self.fit.columns if new else self.others
        flag = f"s.{FLAG}" if self.delete_when else "'N'"
        stamps = self.target.stamps(new=new, **{"hash_key": f"s.{HASH}", "delete_flag": flag, **others})
        return self.fit.writable({column.name: f"s.{self.values.quote(column.name)}" for column in columns}) | stamps

    def _fill(self) -> tuple[Keyed, Result]:
        """With no stored rows to compare, insert the SELECT's rows and nothing else."""
        hashed = row_hash(self.values, self.hashed, "s.")
        values = self.written_values(new=True, hash_key=hashed, **self.opening_stamps())
        rows = partial(Rows, "Insert the rows", values=values)
        result = Result(unchanged_rows=0, stale_rows=0)
        if self._checks_keys_afterwards:
            self._write(Changes(inserts=(rows(self.fit.relation(), None),)), result)
            found = self.key.check(self.target.view(self.target.just_written))
            if found.may_repeat:
                found = self.key.settle(found, self.fit.columns, self.dedupe_order)
                self.target.replace(self.target.just_written, rows(found.relation, found.keys))
        else:
            found = self._staged(self.key)
            self._write(Changes(inserts=(rows(found.relation, found.keys),)), result)
            self._verify(found.relation, EVERY_ROW, found.keys)
        return found, replace(result, inserted_rows=found.keys, target_rows=self.target.size_once_replaced(found.keys))

    @property
    def _checks_keys_afterwards(self) -> bool:
        """Bad keys are rare, so looking for them where the rows have landed saves a stage."""
        table_would_object = any(column.required for column in self.key.columns)
        expects_repeats = bool(self.dedupe_order.terms)
        return self.goes_straight_in(self.fit) and not (self.source.is_staged or table_would_object or expects_repeats)

    def _merge(self) -> tuple[Keyed, Result]:
        outcome = self._compare()
        judged = outcome.differences
        changes, result = self.changes(judged)
        result.unchanged_rows = outcome.source.keys - judged.counts.total()
        if self.delete_missing:
            changes = self._with_missing_keys_flagged(outcome, changes, result)
        self._write(changes, result)
        live = (Verdict.NEW, Verdict.CHANGED)
        self._verify(judged.relation, among(*live), judged.count(*live))
        if not self.feed:
            self.rules.warn_of_stale(result.stale_rows or 0)
        return outcome.source, result

    def _compare(self) -> Outcome:
        comparison = self.comparison()
        # These need a repeated key's values whole, and a comparison of the bare SELECT drops some.
        needs_whole_rows = self.feed or self.preserve_target
        if needs_whole_rows or self.db.compares_from_a_stage or self.source.is_staged:
            return comparison.of_stage(self._staged(comparison.match_on))
        return comparison.of_select(self.fit.relation(), self.dedupe_order)

    def _staged(self, key: Key) -> Keyed:
        """Stage the SELECT, and leave one row for each key."""
        self.source.stage()
        flag = {FLAG: f"CASE WHEN {self.delete_when} THEN 'Y' ELSE 'N' END"} if self.delete_when else {}
        sequence = [self.feed.sequence] if self.feed and self.feed.sequence not in key.columns else []
        found = key.check(self.fit.relation(flag), also=sequence)
        return key.settle(found, self.fit.columns, self._order)

    def _with_missing_keys_flagged(self, outcome: Outcome, changes: Changes, result: Result) -> Changes:
        seen = self.db.fence(outcome.matched)
        unseen = (
            f"{self.target.view(self.target.live)} AS t\n"
            f"LEFT JOIN {seen} AS s ON s.{LOCATOR} = t.{LOCATOR}\nWHERE s.{LOCATOR} IS NULL"
        )
        missing = judge_live_rows(self.rules, "Find the missing keys", unseen)
        if gone := missing.count(Verdict.DELETED):
            live = self.db.count("Count the live rows", self.job.table, f"{self.target.own} AND {self.target.live}")
            live = max(live, gone)  # another session may have removed rows since they were found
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
            result.target_rows = self.target.apply(changes)
        self.growth = changes.growth - removed

    def _verify(self, relation: str, where: str, count: int) -> None:
        """Check that the keys landed, where a trigger may have interfered or no lock has kept merges apart."""
        if (self.db.has_transactions and not self.target.table.intercepted) or self.dry_run or not count:
            return
        written = self.key.grouped(relation, where)
        stored = (
            f"(SELECT s.*, {self.key.names('t')[0]} AS _etl_stored, {self.target.live} AS _etl_live\n"
            f"FROM ({written}) AS s\nLEFT JOIN {self.target.view()} AS t ON {self.key.match('t', 's')})"
        )
        wrong = "COUNT(_etl_stored) = 0 OR COUNT(CASE WHEN _etl_live THEN 1 END) > 1"
        if keys := self.key.sample(stored, having=wrong):
            if self.db.has_transactions:
                raise intercepted(f"hid or changed keys that the next load would then add again ({keys})")
            raise LoadError(
                f"the merge committed, but these keys do not have one live row each: {keys}. The server let "
                "two writers race. Hard-delete those keys and load them again."
            )
