"""Delete: flag the live row of each key that the SELECT returns, or remove all its versions."""

from dataclasses import dataclass, replace
from datetime import timedelta

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.judge import Judge
from airflow_etl_craft.actions.loading import take_turn
from airflow_etl_craft.actions.options import DeleteOptions
from airflow_etl_craft.actions.order import mentions
from airflow_etl_craft.actions.order.dates import Dates
from airflow_etl_craft.actions.order.pieces import Mode, Says
from airflow_etl_craft.actions.order.sightings import Sighting
from airflow_etl_craft.actions.order.slotting import Slot
from airflow_etl_craft.actions.order.stages import Inputs
from airflow_etl_craft.actions.verdicts import Judged, Verdict
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import ChangeRows, Plan
from airflow_etl_craft.result import Result
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.checks import RowChecks, fit_checks, key_checks
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.keys import Key, Keyed
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.writes import Changes, one_if


@dataclass(frozen=True)
class Delete(Action):
    name = ActionName.DELETE_ROWS
    select: Select
    options: DeleteOptions

    def plan(self, publisher: Publisher) -> Plan:
        target = Target.open(self.job, self.name)
        if not self.options.hard_delete and "delete_flag" not in target.audit:
            raise DefinitionError("the table has no delete_flag to set. Pass hard_delete=True to remove the rows.")
        source = Source.describe(publisher.scratch, self.select, self.job.table)
        fit, inputs = Fit.of_key(source, target, self.options.merge_key), Inputs.of(self.job, self.select)
        return publisher.guarding(target.table, target.own, lambda: self._plan(publisher, fit.staged(), inputs))

    def _plan(self, publisher: Publisher, fit: Fit, inputs: Inputs) -> Plan:
        options, key = self.options, Key(self.job.db, fit.columns)
        keys = _checked_keys(fit, key)
        past = take_turn(publisher, fit.target, options.effective_at)
        judge, target = Judge(past, publisher.scratch, options.allow_stale), past.target
        slot = self._slot(judge, key)
        rewritten = slot.dates.earlier_loads if slot and slot.dates.rewrites(options.rewrite_history) else ()
        record = past.record(self.name, undoing=rewritten).with_details(erases=options.hard_delete)
        record = inputs.noted_in(Sighting.listing(key, keys).noted_in(record))
        if slot is None:
            changes, result = self._delete(judge, key, keys)
        elif slot.dates.is_a_rerun(options.rewrite_history):
            changes, record = Changes(), record.idle()
            result = Result(stale_rows=slot.count(self._said(slot, key, keys)))
        else:
            changes, result = slot.changes(self._said(slot, key, keys))
        judge.warn_of_stale(result.stale_rows or 0)
        write = ChangeRows(target.table, target.own, changes)
        return Plan.reporting(replace(result, source_rows=fit.source.count), write, record=record)

    def _delete(self, judge: Judge, key: Key, keys: Keyed) -> tuple[Changes, Result]:
        target, hard = judge.target, self.options.hard_delete
        stored = target.view() if hard else target.view(target.audit.is_live)
        found = f"{stored} AS t\nJOIN {keys.relation} AS s ON {key.match('t', 's')}"
        if hard:
            judged = judge.removable("Find the rows", found, key)
            changes = Changes(deletes=(judged.rows("Remove the rows", {}, Verdict.DELETED),))
        else:
            judged = self._deletable(judge, found, key, keys)
            changes = Changes(updates=(judge.flagging(judged),))
        return changes, Result(deleted_rows=judged.count(Verdict.DELETED), stale_rows=judged.count(Verdict.STALE))

    def _deletable(self, judge: Judge, found: str, key: Key, keys: Keyed) -> Judged:
        """In a feed's history, a deletion also covers the older versions that later runs brought for a live key."""
        target, feeds = judge.target, [load for load in judge.past.later if load.is_a_feed]
        if not (feeds and judge.is_late and judge.past.effective_at):
            return judge.deletable("Find the rows", found)
        t, times = target.audit.of("t"), ", ".join(target.audit.moment(load.loaded_at, "create_date") for load in feeds)
        place = f"ROW_NUMBER() OVER (PARTITION BY {', '.join(key.groups('t'))} ORDER BY {t.valid_from} DESC)"
        earlier = (
            f"(SELECT {', '.join(key.names('t'))}, {place} AS _etl_place, {one_if(t.is_not_deleted)} AS _etl_was_live\n"
            f"FROM {target.view(f'{target.audit.create_date} NOT IN ({times})')} AS t\n"
            f"JOIN {keys.relation} AS s ON {key.match('t', 's')})"
        )
        live = judge.scratch.keep("Find the keys that were live", f"SELECT * FROM {earlier} AS s WHERE _etl_place = 1")
        found += f"\nLEFT JOIN {live.name} AS h ON {key.match('h', 's')} AND h._etl_was_live = 1"
        return judge.deletable("Find the rows", found, f"({t.valid_from} > {judge.time} OR h._etl_place IS NULL)")

    def _slot(self, judge: Judge, key: Key) -> Slot | None:
        """Say how the delete falls into SCD2 history, unless it simply follows all that is there."""
        options, past, target = self.options, judge.past, judge.target
        merge = next((load for load in reversed(past.rivals) if load.action == ActionName.SCD2_MERGE), None)
        if not target.audit.has_history or (merge and merge.is_a_feed):  # a feed keeps its own order
            return None
        whole_key = Key(key.db, [target.table[name] for name in merge.details.key]) if merge else key
        dates = _dates(past, hard=options.hard_delete and not options.allow_stale)
        if not (dates and (past.is_late or dates.rewrites(options.rewrite_history))):
            return None
        if options.hard_delete and not set(key.columns) <= set(whole_key.columns):
            return None  # it removes single versions, not keys
        mode = Mode.ERASE if options.hard_delete else Mode.KEEP
        columns = list(dict.fromkeys([*target.business_columns, *whole_key.columns]))
        return Slot(judge=judge, dates=dates, mode=mode, key=whole_key, columns=columns)

    def _said(self, slot: Slot, key: Key, keys: Keyed) -> list[str]:
        dates, match = slot.dates, key.match("t", "s")
        versions = dates.has_started if self.options.hard_delete else dates.holds
        said = [slot.saying(Says.GONE, f"{slot.stored(versions)} AS t\nJOIN {keys.relation} AS s ON {match}")]
        if dates.rewrites(self.options.rewrite_history) and not self.options.hard_delete:
            # A copy, since some warehouses cannot name a temporary table twice in one query
            listed = slot.judge.scratch.keep("List the keys", f"SELECT * FROM {keys.relation} AS s").name
            spared = f"{slot.stored(dates.was_deleted)} AS t\n{key.lacking_in(replace(keys, relation=listed))}"
            said.append(
                slot.withdrawing(spared, unless=f"{mentions.IS_MENTIONED} AND NOT ({mentions.WAS_RETURNED_FIRST})")
            )
        return said


def _dates(past: Past, *, hard: bool) -> Dates | None:
    if past.effective_at:
        return Dates(past, past.effective_at, is_a_delete=True)
    # A hard delete leaves no version to end, so it needs no date of its own: it comes just before the next load.
    times = [load.effective_at for load in past.later if not load.details.erases or load.effective_at]
    if hard and times and all(times) and not past.precedes_unrecorded_loads:
        return Dates(past, min(filter(None, times)) - timedelta(microseconds=1), is_a_delete=True)
    return None


def _checked_keys(fit: Fit, key: Key) -> Keyed:
    """Return the SELECT's keys, each once."""
    checks = RowChecks(key.db, [*fit_checks(fit, key.columns), *key_checks(key.db, key.columns)])
    checks.enforce(fit.source, fit)
    found = Keyed(fit.relation(), *checks.count_keys(key, fit.relation()))
    return replace(found, relation=f"({key.grouped(fit.relation())})") if found.may_repeat else found
