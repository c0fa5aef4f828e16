"""Delete: flag the live row of each key that the SELECT returns, or remove all its versions."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.options import DeleteOptions
from airflow_etl_craft.actions.verdicts import VERDICT, Judge, Judged, Verdict, first_match
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import ChangeRows, Plan
from airflow_etl_craft.result import Result
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.tables.checks import RowChecks, fit_checks, key_checks
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.writes import LOCATOR, Changes


@dataclass(frozen=True)
class Delete(Action):
    name = ActionName.DELETE_ROWS
    select: Select
    options: DeleteOptions

    def plan(self, publisher: Publisher) -> Plan:
        target = Target.open(self.job, self.name)
        if not self.options.hard_delete and "delete_flag" not in target.audit:
            raise DefinitionError("the table has no delete_flag to set. Pass hard_delete=True to remove the rows.")
        fit = Fit.of_key(
            Source.describe(publisher.scratch, self.select, self.job.table), target, self.options.merge_key
        )
        return publisher.guarding(target.table, target.own, lambda: self._plan(publisher, fit.staged()))

    def _plan(self, publisher: Publisher, fit: Fit) -> Plan:
        options, target, key = self.options, fit.target, Key(self.job.db, fit.columns)
        keys = _checked_keys(fit, key)
        publisher.wait_to_write()
        judge = Judge(target, publisher.scratch, options.allow_stale, options.effective_at)
        stored = target.view() if options.hard_delete else target.view(target.audit.is_live)
        found = f"{stored} AS t\nJOIN {keys} AS s ON {key.match('t', 's')}"
        if options.hard_delete:
            judged = _judge_whole_keys(judge, key, found)
            changes = Changes(deletes=(judged.rows("Remove the rows", {}, Verdict.DELETED),))
        else:
            judged = judge.deletable("Find the rows", found)
            changes = Changes(updates=(judge.flagging(judged),))
        stale = judged.count(Verdict.STALE)
        judge.warn_of_stale(stale)
        result = Result(source_rows=fit.source.count, deleted_rows=judged.count(Verdict.DELETED), stale_rows=stale)
        return Plan.reporting(result, ChangeRows(target.table, target.own, changes))


def _checked_keys(fit: Fit, key: Key) -> str:
    """Spell the SELECT's keys, each once."""
    checks = RowChecks(key.db, [*fit_checks(fit, key.columns), *key_checks(key.db, key.columns)])
    checks.enforce(fit.source, fit)
    rows, keys = checks.count_keys(key, fit.relation())
    return f"({key.grouped(fit.relation())})" if keys < rows else fit.relation()


def _judge_whole_keys(judge: Judge, key: Key, found: str) -> Judged:
    """Keep or remove a key's versions together. A kept key counts once."""
    stored = judge.target.audit.of("t")
    if not (stored.has_history and judge.is_newer):
        return judge.deletable("Find the rows", found)
    versions = f"OVER (PARTITION BY {', '.join(key.groups('t'))})"
    kept = f"MAX(CASE WHEN {judge.is_newer} THEN 1 ELSE 0 END) {versions} = 1"
    cases = [
        (judge.is_another_writers, Verdict.ANOTHER_WRITERS),
        (f"{kept} AND {stored.row_id} = MIN({stored.row_id}) {versions}", Verdict.STALE),
        (kept, Verdict.UNCHANGED),
    ]
    return judge.keep(
        "Find the rows", f"SELECT t.{LOCATOR}, {first_match(cases, Verdict.DELETED)} AS {VERDICT}\nFROM {found}"
    )
