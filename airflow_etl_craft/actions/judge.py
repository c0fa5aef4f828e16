"""The rules by which merges and deletes leave a stored row alone."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from airflow_etl_craft.actions.order import mentions
from airflow_etl_craft.actions.order.mentions import BORN, Mentioned
from airflow_etl_craft.actions.order.rebuilding import reloaders_of_later_rows
from airflow_etl_craft.actions.verdicts import CHANGED_AT, VERDICT, Judged, Verdict, first_match
from airflow_etl_craft.errors import DefinitionError, rows_of
from airflow_etl_craft.publishing.scratch import Scratch
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.tables.unrecorded import cannot_tell
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, NO_ROW, Rows, one_if


@dataclass(frozen=True)
class Judge:
    """Knows when a stored row, ``t`` in its conditions, must be left alone, and when its version ends if not."""

    past: Past
    scratch: Scratch
    allow_stale: bool
    is_for_a_feed: bool = False

    @property
    def target(self) -> Target:
        return self.past.target

    @property
    def is_late(self) -> bool:
        return self.past.is_late and not self.allow_stale

    @cached_property
    def later(self) -> Mentioned:
        loads = self.past.later if self.is_late else ()
        if "run_date" not in self.target.audit:  # there the stamps show what later builds wrote
            loads = [load for load in loads if not load.is_a_build]
        if self.is_for_a_feed:  # whose own order decides among its rows
            loads = [load for load in loads if load.is_a_delete or load.is_a_refresh]
        return Mentioned(self.past, self.scratch, loads)

    @property
    def is_another_writers(self) -> str | None:
        return self.target.written_by_others("t")

    @property
    def is_newer(self) -> str | None:
        """Spell the condition that a later run of this DAG wrote the row, or that it starts after this load's time."""
        target, stored, run = self.target, self.target.audit.of("t"), self.target.job.run
        if self.past.effective_at:
            undated = {load.task_run_id for load in self.past.later if not (load.effective_at or self.allow_stale)}
            return f"({stored.valid_from} > {self.time} OR {target.written_by(undated, 't')})"
        if self.allow_stale or "task_run_id" not in stored:
            return None
        if "run_date" in stored:
            this_dag = f"{stored.pipeline_id} = {target.values.literal(run.dag_id)}"
            return f"({stored.run_date} > {stored.moment(run.data_time, 'run_date')} AND {this_dag})"
        later = {load.task_run_id for load in (*self.past.later, *reloaders_of_later_rows(self.past))}
        return target.written_by(later, "t") if later else None

    @property
    def is_undecided(self) -> str | None:
        """Spell the condition that a key of which no later mention is known may have one all the same."""
        return EVERY_ROW if self.is_late and (self.later.unknown or self.past.precedes_unrecorded_loads) else None

    def is_settled(self, is_newer: str, is_live: str) -> str:
        """Spell the condition, on the ledger's answer, that later runs gave a key its values or erased it.

        A later run's stamp on a flagged row may be that of a delete, which says nothing of the values.
        """
        is_a_feeds = self.is_for_a_feed or any(load.is_a_feed for load in self.past.later)
        stamps_decide = is_a_feeds or self.is_undecided or self.target.audit.has_history
        by_its_stamp = is_newer if stamps_decide else f"{is_newer} AND {is_live}"
        return f"({mentions.WAS_RETURNED} OR {mentions.WAS_ERASED} OR {by_its_stamp})"

    @property
    def time(self) -> str:
        """Spell when this load's versions start."""
        return self.target.audit.moment(self.past.effective_at or self.target.now, "valid_from")

    @property
    def changed_at(self) -> str:
        """Spell when the stored version ends: never before it started, whatever the clocks say."""
        return self.target.values.later(self.time, self.target.audit.of("t").valid_from)

    def closing(self, **others: str) -> dict[str, str]:
        """Spell the stamps that end a version."""
        return self.target.stamps(new=False, active_flag="'N'", valid_to=f"s.{CHANGED_AT}", **others)

    def keep(self, step: str, query: str, *, locates: bool = True) -> Judged:
        """Keep a query's rows and count their verdicts. Refuse them all if one is another writer's, or undecided."""
        db = self.target.db
        relation = self.scratch.keep(step, query + db.tuning.order_of_writes * locates).name
        counts = db.session.ask(f"SELECT {VERDICT}, COUNT(*) FROM {relation} GROUP BY {VERDICT}", "Count the verdicts")
        judged = Judged(relation, Counter({row[0]: row[1] for row in counts}))
        if count := judged.count(Verdict.ANOTHER_WRITERS):
            remedy = self.target.job.owner.remedy
            raise DefinitionError(f"this would change {rows_of(count)} that another writer wrote. {remedy}")
        if count := judged.count(Verdict.UNDECIDED):
            raise cannot_tell(f"whether they saw {rows_of(count)} that this one would change")
        return judged

    def deletable(self, step: str, found: str, is_a_later_runs: str | None = None) -> Judged:
        """Decide which of the live rows in a FROM clause may be flagged. A condition may stand in for `is_newer`."""
        is_newer = f"_etl_is_newer = 1 OR {mentions.IS_MENTIONED}" if self.is_late else "_etl_is_newer = 1"
        return self._judge(step, self._facts(found, is_a_later_runs), [(is_newer, Verdict.STALE)])

    def removable(self, step: str, found: str, key: Key | None) -> Judged:
        """Decide which of the stored rows in a FROM clause may be removed. The versions of a `key` stay together."""
        is_newer = "_etl_is_newer = 1"
        if self.is_late:
            is_newer = self.is_settled(is_newer, "_etl_was_live = 1")
        if not (key and self.target.audit.has_history):
            return self._judge(step, self._facts(found), [(is_newer, Verdict.STALE)])
        versions, row_id = f"OVER (PARTITION BY {', '.join(key.groups('s'))})", self.target.audit.of("s").row_id
        kept = f"MAX({one_if(is_newer)}) {versions} = 1"
        counts_once = (f"{kept} AND {row_id} = MIN({row_id}) {versions}", Verdict.STALE)
        return self._judge(step, self._facts(found), [counts_once, (kept, Verdict.UNCHANGED)])

    def _facts(self, found: str, is_newer: str | None = None) -> str:
        target, stored = self.target, self.target.audit.of("t")
        conditions = {
            "_etl_is_foreign": self.is_another_writers or NO_ROW,
            "_etl_is_newer": is_newer or self.is_newer or NO_ROW,
            "_etl_was_live": stored.is_not_deleted if "delete_flag" in stored else EVERY_ROW,
        }
        facts = {name: one_if(condition) for name, condition in conditions.items()}
        facts |= {CHANGED_AT: self.changed_at} if stored.has_history else {}
        no_time = target.values.cast("NULL", target.values.type(target.values.time_type))
        facts[BORN] = stored.create_date if "create_date" in stored else no_time
        listing = "".join(f",\n  {value} AS {name}" for name, value in facts.items())
        rows = f"(SELECT {target.values.columns(target.table.columns, 't')}, t.{LOCATOR}{listing}\nFROM {found})"
        return self.later.look_up(rows, target.table.columns) if self.is_late else rows

    def _judge(self, step: str, facts: str, cases: list[tuple[str | None, Verdict]]) -> Judged:
        cases = [("_etl_is_foreign = 1", Verdict.ANOTHER_WRITERS), *cases, (self.is_undecided, Verdict.UNDECIDED)]
        ends = f", {CHANGED_AT}" if self.target.audit.has_history else ""
        verdict = first_match(cases, Verdict.DELETED)
        return self.keep(step, f"SELECT {LOCATOR}, {verdict} AS {VERDICT}{ends}\nFROM {facts} AS s")

    def flagging(self, deletable: Judged) -> Rows:
        """Describe a soft delete. On a table with history it also ends the versions."""
        return deletable.rows("Flag the deleted rows", self.closing(delete_flag="'Y'"), Verdict.DELETED)

    def warn_of_stale(self, count: int) -> None:
        if count:
            remedy = "To replace what this date said, pass rewrite_history=True."
            self.target.db.session.log.warning(
                "Left %s alone because the table holds something newer. %s",
                rows_of(count),
                remedy if self.past.effective_at else "To overrule a later run, pass allow_stale=True.",
            )
