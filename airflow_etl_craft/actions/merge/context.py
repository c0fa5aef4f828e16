"""One attempt at a merge, once it is its turn to write."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from airflow_etl_craft.actions.judge import Judge
from airflow_etl_craft.actions.merge.backdating import backdated
from airflow_etl_craft.actions.merge.folding import Folding
from airflow_etl_craft.actions.merge.inheriting import absent_columns, with_inherited_values
from airflow_etl_craft.actions.merge.source import MergeSource
from airflow_etl_craft.actions.options import MergeOptions
from airflow_etl_craft.actions.order.dates import Dates
from airflow_etl_craft.actions.order.sightings import Sighting, sparing
from airflow_etl_craft.actions.order.stages import Inputs
from airflow_etl_craft.actions.query import Query
from airflow_etl_craft.actions.verdicts import DELETE_FLAG, HASH
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.ledger.entry import Entry
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import ChangeRows, Record, Write
from airflow_etl_craft.publishing.scratch import Kept
from airflow_etl_craft.schema import POINTS_IN_TIME, Column
from airflow_etl_craft.tables.checks import RowChecks
from airflow_etl_craft.tables.fit import Drift, Fit
from airflow_etl_craft.tables.keys import Key, Keyed
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, NO_ROW, Changes, all_of


@dataclass(frozen=True)
class MergeContext(MergeSource):
    checks: RowChecks
    judge: Judge
    inputs: Inputs
    action: ActionName
    spared: Kept | None  # the digests of rejected keys, which are not missing
    absent: Sequence[Column]  # the columns that keep_missing lets the SELECT lack

    @classmethod
    def of(
        cls,
        publisher: Publisher,
        options: MergeOptions,
        query: Query,
        checks: RowChecks,
        past: Past,
        action: ActionName,
    ) -> MergeContext:
        fit, source = query.fit, MergeSource.read(options, query.fit)
        if options.first_valid_from:
            past, fit = backdated(publisher, past, fit, source.key, options.first_valid_from)
        absent = absent_columns(fit) if Drift.KEEP_MISSING in options.schema_evolution else []
        fit = _with_kept_values(MergeSource.read(options, fit), past, absent)
        spares = options.delete_missing and not options.full_refresh  # which removes even a rejected key's rows
        return cls(
            **vars(MergeSource.read(options, fit)),
            checks=checks,
            judge=Judge(past, fit.source.scratch, options.allow_stale, is_for_a_feed=source.feed is not None),
            inputs=query.inputs,
            action=action,
            spared=query.rejects.keys(source.key) if query.rejects and spares else None,
            absent=absent,
        )

    @property
    def origin(self) -> str | None:
        """Spell first_valid_from."""
        time = self.options.first_valid_from
        return self.target.audit.moment(time, "valid_from") if time else None

    def is_not_spared(self, digest: str) -> str:
        return f"{digest} NOT IN (SELECT _etl_digest FROM {self.spared.name})" if self.spared else EVERY_ROW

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

    def written_values(self, *, new: bool, origin: str | None = None, **stamps: str) -> dict[str, str]:
        """Spell a judged row for the table."""
        columns = {
            column.name: self.values.column(column, "s") for column in (self.fit.columns if new else self.others)
        }
        judged = {"hash_key": f"s.{HASH}", "delete_flag": f"s.{DELETE_FLAG}" if self.delete_when else "'N'"}
        return self.fit.writable(columns) | self.target.stamps(new=new, origin=origin, **(judged | stamps))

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
            erases=options.full_refresh,
            deletes_missing=options.delete_missing,
            blank=[*self._blank_columns(), *(column.name for column in self.absent)],
            first_valid_from=options.first_valid_from and options.first_valid_from.isoformat(),
        )
        return self.inputs.noted_in(sparing(sighting.noted_in(record), self.spared))

    def _blank_columns(self) -> list[str]:
        if not (self.options.preserve_target and self.others) or self.feed:
            return []
        nulls = ", ".join(f"COUNT(*) - COUNT({self.values.column(column, 's')})" for column in self.others)
        [counts] = self.target.db.session.ask(f"SELECT {nulls} FROM {self.fit.relation()} AS s", "Look for NULLs")
        return [column.name for column, count in zip(self.others, counts, strict=True) if count]


def _with_kept_values(source: MergeSource, past: Past, absent: Sequence[Column]) -> Fit:
    inherited = absent if source.target.audit.has_history else []  # an SCD1 row keeps whatever is not written
    if source.feed:
        return Folding(source, source.feed, inherited).fit()
    return (
        with_inherited_values(source, past, inherited) if inherited and not source.options.full_refresh else source.fit
    )
