"""What the merges have in common. Each kind says only how its rows are compared and its changes written."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.loading import Query, why_not_insert_directly
from airflow_etl_craft.actions.merge.compare import Comparison
from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.merge.landing import refuse_rows_that_did_not_land
from airflow_etl_craft.actions.merge.missing import judge_missing_keys
from airflow_etl_craft.actions.merge.route import Facts, Route, choose_route
from airflow_etl_craft.actions.options import MergeOptions
from airflow_etl_craft.actions.verdicts import DELETE_FLAG, Judged, Verdict, among
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import ConflictError
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import ChangeRows, Plan, Write, Written
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.checks import RowCheck, RowChecks, fit_checks, key_checks, owner_checks, user_checks
from airflow_etl_craft.tables.keys import Key, Keyed
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.hashing import row_hash
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, Changes, Rows


@dataclass(frozen=True)
class Merge(Action):
    query: Query
    options: MergeOptions

    @abstractmethod
    def comparison(self, merge: MergeContext) -> Comparison:
        """Say how source rows meet stored ones."""

    @abstractmethod
    def changes(self, merge: MergeContext, judged: Judged) -> tuple[Changes, Result]:
        """Turn verdicts into writes, and count the inserts, updates, deletes and stale rows."""

    def own_checks(self, merge: MergeContext) -> Iterable[RowCheck]:
        """List what else this kind of merge asks of the source rows."""
        return ()

    def opening_stamps(self, merge: MergeContext) -> dict[str, str]:
        """Spell what else a key's first row is stamped with."""
        return {}

    def plan(self, publisher: Publisher) -> Plan:
        target = Target.open(self.job, ActionName(self.name), self.options.merge_key)
        self.job.db.catalog.check_hashing()
        fit = self.query.fitted(publisher, target, evolve=self.options.schema_evolution, complete=True)
        merge = MergeContext.read(self.options, fit)
        return publisher.guarding(target.table, target.own, lambda: self._plan(publisher, merge))

    def _plan(self, publisher: Publisher, merge: MergeContext) -> Plan:
        if self.options.full_refresh:
            merge = replace(merge, fit=self.query.fit_for_a_refresh(merge.fit))
        merge.refuse_unsortable()
        checks = self._checks(merge)
        route = self._route(publisher, merge, checks)
        if route.stages:
            merge = merge.staged()
            selected_key = Key(self.job.db, [merge.fit.pairs[column] for column in merge.key.columns])
            checks.enforce(merge.fit.source, merge.fit, selected_key)
        publisher.wait_to_write()
        if self.options.full_refresh:
            merge.target.refuse_clearing_others()
        elif route.fills and self.claim.writer and publisher.holds_locks and merge.target.has_rows():
            raise ConflictError("a writer whose rows overlap has just filled the table.")
        if route is Route.FILL_DIRECTLY:
            return self._fill_directly(merge, checks)
        return self._fill(publisher, merge, checks) if route.fills else self._compare(publisher, merge, checks)

    def _checks(self, merge: MergeContext) -> RowChecks:
        db, key = self.job.db, merge.key.columns
        return RowChecks(
            db,
            [
                *user_checks(db, self.options.checks),
                *fit_checks(merge.fit, key),
                *self.own_checks(merge),
                *owner_checks(merge.fit),
                *key_checks(db, [*key, merge.feed.sequence] if merge.feed else key),
            ],
        )

    def _route(self, publisher: Publisher, merge: MergeContext, checks: RowChecks) -> Route:
        facts = Facts(
            nothing_to_compare=self.options.full_refresh or not merge.target.has_rows(),
            is_feed=merge.feed is not None,
            preserves_target=self.options.preserve_target,
            expects_repeats=bool(merge.dedupe_order.terms),
            is_staged=merge.fit.source.stage is not None,
            checks_need_a_stage=checks.need_a_stage,
            key_is_not_null=any(column.required for column in merge.key.columns),
            may_lose_a_race=not publisher.holds_locks,
            compares_quicker_from_a_stage=self.job.db.tuning.compares_from_a_stage,
            why_not_insert_directly=why_not_insert_directly(publisher, merge.fit),
        )
        route, reason = choose_route(facts)
        self.job.db.session.log.info("Route %s: %s, because %s", route.name, route.value, reason)
        return route

    def _first_rows(self, merge: MergeContext, relation: str, count: int | None) -> Rows:
        stamps = {"hash_key": row_hash(merge.values, merge.hashed, "s"), **self.opening_stamps(merge)}
        return Rows("Insert the rows", relation, count, values=merge.written_values(new=True, **stamps))

    def _fill_directly(self, merge: MergeContext, checks: RowChecks) -> Plan:
        """Bad keys are rare, so looking for them where the rows have landed saves a stage."""
        target = merge.target
        rows = replace(self._first_rows(merge, merge.fit.relation(), None), select=merge.fit.source.pending)

        def check_the_keys(written: Written) -> Result | Plan:
            found = _one_row_per_key(merge, checks, merge.key, target.view(target.just_written))
            result = _filled(found, written)
            if found.keys == found.rows:
                return result
            without_repeats = self._first_rows(merge, found.relation, found.keys)
            return Plan.reporting(result, target.replacing(target.just_written, without_repeats))

        return Plan(self._writes(merge, Changes(inserts=(rows,))), check_the_keys)

    def _fill(self, publisher: Publisher, merge: MergeContext, checks: RowChecks) -> Plan:
        found = _one_row_per_key(merge, checks, merge.key, merge.fit.relation())

        def conclude(written: Written) -> Result:
            if found.keys:
                refuse_rows_that_did_not_land(publisher, merge, found.relation, EVERY_ROW)
            return _filled(found, written)

        rows = self._first_rows(merge, found.relation, found.keys)
        return Plan(self._writes(merge, Changes(inserts=(rows,))), conclude)

    def _compare(self, publisher: Publisher, merge: MergeContext, checks: RowChecks) -> Plan:
        comparison = self.comparison(merge)
        if merge.fit.source.stage:
            flag = {DELETE_FLAG: f"CASE WHEN {merge.delete_when} THEN 'Y' ELSE 'N' END"} if merge.delete_when else {}
            outcome = comparison.of_stage(
                _one_row_per_key(merge, checks, comparison.match_on, merge.fit.relation(flag))
            )
        else:
            outcome = comparison.of_select(checks)
        found, judged = outcome.source, outcome.differences
        changes, result = self.changes(merge, judged)
        result = replace(
            result,
            source_rows=found.rows,
            duplicate_rows=found.rows - found.keys,
            unchanged_rows=found.keys - judged.counts.total(),
        )
        if self.options.delete_missing:
            missing = judge_missing_keys(merge, outcome.matched)
            changes = replace(changes, updates=(*changes.updates, merge.judge.flagging(missing)))
            stale = (result.stale_rows or 0) + missing.count(Verdict.STALE)
            result = replace(result, deleted_rows=missing.count(Verdict.DELETED), stale_rows=stale)
        if not merge.feed:
            merge.judge.warn_of_stale(result.stale_rows or 0)

        def conclude(written: Written) -> Result:
            if judged.count(Verdict.NEW, Verdict.CHANGED):
                refuse_rows_that_did_not_land(publisher, merge, judged.relation, among(Verdict.NEW, Verdict.CHANGED))
            return replace(result, deleted_rows=(result.deleted_rows or 0) + written.removed)

        return Plan(self._writes(merge, changes), conclude)

    def _writes(self, merge: MergeContext, changes: Changes) -> list[Write]:
        target = merge.target
        if self.options.full_refresh:
            [inserts] = changes.inserts
            return [*merge.fit.new_columns, target.replacing(EVERY_ROW, inserts)]
        return [*merge.fit.new_columns, ChangeRows(target.table, target.own, changes)]


def _one_row_per_key(merge: MergeContext, checks: RowChecks, key: Key, relation: str) -> Keyed:
    found = Keyed(relation, *checks.count_keys(key, relation))
    return key.one_row_each(merge.fit.source.scratch, found, merge.fit.columns, merge.order)


def _filled(found: Keyed, written: Written) -> Result:
    return Result(
        source_rows=found.rows,
        inserted_rows=found.keys,
        deleted_rows=written.removed,
        unchanged_rows=0,
        duplicate_rows=found.rows - found.keys,
        stale_rows=0,
    )
