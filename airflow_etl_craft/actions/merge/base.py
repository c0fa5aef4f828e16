"""What the merges have in common. Each kind says only how its rows are compared and its changes written."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from airflow_etl_craft.actions.load import Load
from airflow_etl_craft.actions.loading import why_not_insert_directly
from airflow_etl_craft.actions.merge.compare import Comparison, Outcome
from airflow_etl_craft.actions.merge.context import MergeContext
from airflow_etl_craft.actions.merge.filling import fill, fill_directly
from airflow_etl_craft.actions.merge.landing import refuse_rows_that_did_not_land
from airflow_etl_craft.actions.merge.late import for_a_late_load, judge_again
from airflow_etl_craft.actions.merge.missing import with_missing_keys
from airflow_etl_craft.actions.merge.route import Facts, Route, choose_route
from airflow_etl_craft.actions.merge.source import MergeSource
from airflow_etl_craft.actions.options import MergeOptions
from airflow_etl_craft.actions.order.sightings import Sighting, sight
from airflow_etl_craft.actions.query import Query
from airflow_etl_craft.actions.verdicts import Judged, Verdict, among
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Plan, Written
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.checks import RowCheck, RowChecks, fit_checks, key_checks, owner_checks
from airflow_etl_craft.warehouses.base.writes import Changes, Rows


@dataclass(frozen=True)
class Merge(Load):
    options: MergeOptions

    @abstractmethod
    def comparison(self, merge: MergeContext) -> Comparison:
        """Say how source rows meet stored ones."""

    @abstractmethod
    def changes(self, merge: MergeContext, judged: Judged) -> tuple[Changes, Result]:
        """Turn verdicts into writes, and count the inserts, updates, deletes and stale rows."""

    def own_checks(self, source: MergeSource) -> Iterable[RowCheck]:
        """List what else this kind of merge asks of the source rows."""
        return ()

    def opening_stamps(self, merge: MergeContext) -> dict[str, str]:
        """Spell what else a key's first row is stamped with."""
        return {}

    @property
    def merge_key(self) -> Sequence[str]:
        return self.options.merge_key

    @property
    def effective_at(self) -> datetime | None:
        return self.options.effective_at

    @property
    def texts(self) -> Sequence[str]:
        return [*super().texts, *(self.options.dedupe_order or ())]

    def plan_rows(self, publisher: Publisher, query: Query) -> Plan:
        self.job.db.catalog.check_hashing()
        source = MergeSource.read(self.options, query.fit)
        source.refuse_unsortable()
        query = self.admit(publisher, query, source.selected_key)
        source = MergeSource.read(self.options, query.fit)
        checks, was_staged = self._checks(source), source.fit.source.stage is not None
        if checks.need_a_stage:
            query = query.staged()
            checks.enforce(query.fit.source, query.fit, source.selected_key)
        query, past = self.in_turn(publisher, query)
        merge = MergeContext.of(publisher, self.options, query, checks, past, ActionName(self.name))
        is_restaged = merge.fit.source.stage != query.fit.source.stage
        route = self._route(publisher, merge, was_staged=was_staged or is_restaged)
        return query.completing(self._follow(publisher, route, merge.staged() if route.stages else merge))

    def _follow(self, publisher: Publisher, route: Route, merge: MergeContext) -> Plan:
        if self.options.full_refresh:
            merge.target.refuse_clearing_others()
        if route is Route.FILL_DIRECTLY:
            return fill_directly(merge, self.opening_stamps(merge))
        return fill(publisher, merge, self.opening_stamps(merge)) if route.fills else self.compare(publisher, merge)

    def _checks(self, source: MergeSource) -> RowChecks:
        db, key = self.job.db, source.key.columns
        return RowChecks(
            db,
            [
                *fit_checks(source.fit, key),
                *self.own_checks(source),
                *owner_checks(source.fit),
                *key_checks(db, [*key, *source.feed.sequences] if source.feed else key),
            ],
        )

    def _route(self, publisher: Publisher, merge: MergeContext, *, was_staged: bool) -> Route:
        facts = Facts(
            nothing_to_compare=not merge.is_late and (self.options.full_refresh or not merge.target.has_rows()),
            is_feed=merge.feed is not None,
            preserves_target=self.options.preserve_target,
            expects_repeats=bool(merge.dedupe_order.terms),
            is_staged=was_staged,
            checks_need_a_stage=merge.checks.need_a_stage,
            key_is_not_null=any(column.required for column in merge.key.columns),
            may_lose_a_race=not publisher.holds_locks,
            compares_quicker_from_a_stage=self.job.db.tuning.compares_from_a_stage,
            why_not_insert_directly=why_not_insert_directly(publisher, merge.fit),
        )
        route, reason = choose_route(facts)
        self.job.db.session.log.info("Route %s: %s, because %s", route.name, route.value, reason)
        return route

    def compare(self, publisher: Publisher, merge: MergeContext) -> Plan:
        """Plan to write what differs from the table."""
        judge, comparison = merge.judge, self.comparison(merge)
        comparison = for_a_late_load(comparison) if judge.is_late else comparison
        outcome = comparison.run()
        judged = judge_again(comparison, outcome.differences) if judge.is_late else outcome.differences
        changes, result = self.changes(merge, judged)
        if self.options.full_refresh and judge.is_late:
            changes = replace(changes, deletes=(_refreshed(merge),))
        sighting = _sighting(merge, outcome)
        if self.options.delete_missing and not self.options.full_refresh:
            changes, result = with_missing_keys(merge, sighting.unmet, changes, result)
        if not merge.feed:
            judge.warn_of_stale(result.stale_rows or 0)

        def conclude(written: Written) -> Result:
            return outcome.counted(result).plus(deleted_rows=written.removed)

        plan = Plan(merge.writes(changes), conclude, merge.record(sighting))
        if not judged.count(Verdict.NEW, Verdict.CHANGED):
            return plan
        written = among(Verdict.NEW, Verdict.CHANGED)
        return replace(plan, verify=partial(refuse_rows_that_did_not_land, publisher, merge, judged.relation, written))


def _sighting(merge: MergeContext, outcome: Outcome) -> Sighting:
    if merge.feed:
        return Sighting.of_a_feed(merge.key)
    past, scratch = merge.judge.past, merge.judge.scratch
    return sight(past, scratch, merge.key, outcome.source, outcome.met, finds_unmet=merge.options.delete_missing)


def _refreshed(merge: MergeContext) -> Rows:
    """Describe the rows that a late full refresh removes: all that later runs have no claim to."""
    judged = merge.judge.removable(
        "Find the rows to refresh", f"{merge.target.view()} AS t", None if merge.feed else merge.key
    )
    return judged.rows("Remove the earlier rows", {}, Verdict.DELETED)
