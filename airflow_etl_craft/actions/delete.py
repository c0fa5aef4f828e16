"""Delete: flag or remove the rows whose key the SELECT returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from airflow_etl_craft.actions.fit import Fit
from airflow_etl_craft.actions.keys import Key
from airflow_etl_craft.actions.load import SelectAction
from airflow_etl_craft.actions.target import Target
from airflow_etl_craft.actions.verdicts import TURN, VERDICT, Judged, Rules, Verdict, first_match
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.writes import LOCATOR, Changes, Rows
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.result import Result


@dataclass(kw_only=True)
class Delete(SelectAction):
    name = ActionName.DELETE_ROWS
    merge_key: Sequence[str]
    hard_delete: bool = False
    allow_stale: bool = False
    effective_at: datetime | None = None

    def apply(self) -> Result:
        target = Target.open(self.job, self.name)
        if not self.hard_delete and "delete_flag" not in target.audit:
            raise DefinitionError("the table has no delete_flag to set. Pass hard_delete=True to remove the rows.")
        fit = Fit.of_key(self.source, target, self.merge_key)
        key = Key(self.db, fit.columns)
        self.db.watch(target.table, target.own)
        source_rows = self.source.stage()
        fit.refuse_loss(key.columns)
        found = key.check(fit.relation())
        self.db.source_is_read(self.job.table, self.claim)

        rules = Rules(target, self.allow_stale, self.effective_at)
        stored = target.view() if self.hard_delete else target.view(target.live)
        keys = f"({key.grouped(found.relation)})" if found.may_repeat else found.relation
        # A subquery, so that a key such as pipeline_id is not there twice.
        matched = f"(SELECT t.* FROM {stored} AS t\nJOIN {keys} AS s ON {key.match('t', 's')}) AS t"
        if self.hard_delete:
            judged = _judge_every_version(rules, key, matched)
            changes = Changes(deletes=(judged.rows("Remove the rows", {}, Verdict.DELETED),))
        else:
            judged = judge_live_rows(rules, "Find the rows", matched)
            changes = Changes(updates=(flagging(rules, judged),))
        size, self.growth = target.apply(changes), changes.growth
        stale = judged.count(Verdict.STALE)
        rules.warn_of_stale(stale)
        return Result(
            source_rows=source_rows, target_rows=size, deleted_rows=judged.count(Verdict.DELETED), stale_rows=stale
        )


def judge_live_rows(rules: Rules, step: str, found: str) -> Judged:
    """Decide which of the stored rows `t` in a FROM clause may be deleted."""
    verdict = first_match([(rules.off_limits, Verdict.OFF_LIMITS), (rules.stale, Verdict.STALE)], Verdict.DELETED)
    turn = f", {rules.turn} AS {TURN}" if rules.target.has_history else ""
    return rules.judge(step, f"SELECT t.{LOCATOR}, {verdict} AS {VERDICT}{turn}\nFROM {found}")


def flagging(rules: Rules, judged: Judged) -> Rows:
    """Describe the soft delete of judged rows. On a table with history it also closes them."""
    return judged.rows("Flag the deleted rows", rules.closing(delete_flag="'Y'"), Verdict.DELETED)


def _judge_every_version(rules: Rules, key: Key, found: str) -> Judged:
    """Keep or remove a key's versions together. A kept key counts once."""
    if not (rules.target.has_history and rules.stale):
        return judge_live_rows(rules, "Find the rows", found)
    versions = f"OVER (PARTITION BY {', '.join(key.groups('t'))})"
    stale = f"MAX(CASE WHEN {rules.stale} THEN 1 ELSE 0 END) {versions} = 1"
    first = f"t.row_id = MIN(t.row_id) {versions}"
    verdict = first_match(
        [(rules.off_limits, Verdict.OFF_LIMITS), (f"{stale} AND {first}", Verdict.STALE), (stale, Verdict.UNCHANGED)],
        Verdict.DELETED,
    )
    return rules.judge("Find the rows", f"SELECT t.{LOCATOR}, {verdict} AS {VERDICT}\nFROM {found}")
