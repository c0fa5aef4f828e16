"""One attempt at a merge, once it is its turn to write."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from airflow_etl_craft.actions.judge import Judge
from airflow_etl_craft.actions.merge.source import MergeSource
from airflow_etl_craft.actions.order.dates import Dates
from airflow_etl_craft.actions.order.sightings import Sighting
from airflow_etl_craft.actions.order.stages import Inputs
from airflow_etl_craft.actions.verdicts import DELETE_FLAG, HASH
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.ledger.entry import Entry
from airflow_etl_craft.publishing.plan import ChangeRows, Record, Write
from airflow_etl_craft.schema import POINTS_IN_TIME
from airflow_etl_craft.tables.checks import RowChecks
from airflow_etl_craft.tables.keys import Key, Keyed
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, NO_ROW, Changes, all_of


@dataclass(frozen=True)
class MergeContext(MergeSource):
    checks: RowChecks
    judge: Judge
    inputs: Inputs
    action: ActionName

    @classmethod
    def of(cls, source: MergeSource, checks: RowChecks, past: Past, inputs: Inputs, action: ActionName) -> MergeContext:
        judge = Judge(
            past, source.fit.source.scratch, source.options.allow_stale, is_for_a_feed=source.feed is not None
        )
        return cls(
            **vars(replace(source, fit=source.fit.after(past))),
            checks=checks,
            judge=judge,
            inputs=inputs,
            action=action,
        )

    def staged(self) -> MergeContext:
        return replace(self, fit=self.fit.staged())

    @property
    def slot(self) -> Dates | None:
        """Where it falls in SCD2 history, unless it simply follows or replaces all that is there."""
        options, past = self.options, self.judge.past
        if not past.effective_at or (options.full_refresh and options.allow_stale):
            return None
        dates = Dates(past, past.effective_at)
        return dates if past.is_late or dates.rewrites(options.rewrite_history) else None

    @property
    def is_late(self) -> bool:
        return self.judge.is_late or self.slot is not None

    def counted(self, key: Key, relation: str, *, to_compare: bool) -> Keyed:
        """Count a relation's rows and keys, and refuse NULL keys."""
        db, is_one_column = self.target.db, len(key.columns) == 1 and key.columns[0] not in self.fit.added
        if to_compare and is_one_column and (bitmap := db.tuning.bitmap(relation, self.target.table, key.columns[0])):
            words = self.fit.source.scratch.keep("Check the keys", bitmap.query).name
            counts = f"SUM(_etl_rows), SUM({bitmap.count_bits}), COUNT(*) - COUNT(_etl_word)"
            [(rows, keys, nulls)] = db.session.ask(f"SELECT {counts} FROM {words}")
            if not nulls:
                return Keyed(relation, int(rows or 0), int(keys or 0), partial(bitmap.lacking, words))
        return Keyed(relation, *self.checks.count_keys(key, relation))

    def one_row_per_key(self, key: Key, relation: str, *, to_compare: bool = False) -> Keyed:
        found = self.counted(key, relation, to_compare=to_compare)
        return key.one_row_each(self.fit.source.scratch, found, self.fit.columns, self.order)

    def unless_refreshing(self, where: str) -> str:
        """Narrow a condition on stored rows to those that a full refresh leaves."""
        if not self.options.full_refresh:
            return where
        if not self.judge.is_late:
            return NO_ROW
        return all_of(where, self.judge.is_newer or NO_ROW) if self.feed else where

    def follows_deletion(self, time: str) -> str:
        """Spell the condition that a feed's row, ``s``, is later than a deletion by a run of the given time."""
        assert self.feed
        sequence, run_date = self.feed.sequence, self.target.audit.column("run_date")
        if sequence.type.kind not in POINTS_IN_TIME:
            return f"{self.target.audit.moment(self.target.job.run.data_time, 'run_date')} >= {time}"
        return f"{self.values.convert(self.values.column(sequence, 's'), sequence.type, run_date.type)} > {time}"

    def written_values(self, *, new: bool, **stamps: str) -> dict[str, str]:
        """Spell a judged row for the table."""
        columns = {
            column.name: self.values.column(column, "s") for column in (self.fit.columns if new else self.others)
        }
        judged = {"hash_key": f"s.{HASH}", "delete_flag": f"s.{DELETE_FLAG}" if self.delete_when else "'N'"}
        return self.fit.writable(columns) | self.target.stamps(new=new, **(judged | stamps))

    def writes(self, changes: Changes) -> list[Write]:
        target, refreshes = self.target, self.options.full_refresh
        if refreshes and not self.is_late:
            [inserts] = changes.inserts
            return [*self.fit.new_columns, target.replacing(EVERY_ROW, inserts)]
        return [*self.fit.new_columns, ChangeRows(target.table, target.own, changes, reloads=refreshes)]

    def record(self, sighting: Sighting, undoing: Sequence[Entry] = ()) -> Record:
        options, past = self.options, self.judge.past
        if options.full_refresh and options.allow_stale:
            undoing = past.later
        record = past.record(self.action, undoing=undoing).with_details(
            erases=options.full_refresh, deletes_missing=options.delete_missing, blank=self._blank_columns()
        )
        return self.inputs.noted_in(sighting.noted_in(record))

    def _blank_columns(self) -> list[str]:
        if not (self.options.preserve_target and self.others):
            return []
        nulls = ", ".join(f"COUNT(*) - COUNT({self.values.column(column, 's')})" for column in self.others)
        [counts] = self.target.db.session.ask(f"SELECT {nulls} FROM {self.fit.relation()} AS s", "Look for NULLs")
        return [column.name for column, count in zip(self.others, counts, strict=True) if count]
