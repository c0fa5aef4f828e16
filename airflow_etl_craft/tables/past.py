"""What the ledger says of the writer's earlier loads, as far as the table still bears it out."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.ledger.entry import Details, Entry, State, Witness
from airflow_etl_craft.ledger.witnesses import Witnesses
from airflow_etl_craft.publishing.plan import Record
from airflow_etl_craft.publishing.recorder import Recorder
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.tables.unrecorded import Unrecorded
from airflow_etl_craft.warehouses.base.names import digest
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, all_of


@dataclass(frozen=True)
class Past:
    target: Target  # whose time is later than that of any of these loads
    effective_at: datetime | None
    entries: Sequence[Entry]  # those that still stand and may matter to this load, in the order of loading
    lost: Sequence[int] = ()  # the ids of those that the table no longer shows
    found: Unrecorded = field(default_factory=Unrecorded)  # by this load

    @classmethod
    def read(
        cls, recorder: Recorder, target: Target, effective_at: datetime | None = None, *, exists: bool = True
    ) -> Past:
        """Call it once no other load of the same rows can land. It only glances at the table."""
        effective_at = effective_at if target.audit.has_history else None
        entries = recorder.read(*_recent(target, effective_at))
        # Workers' clocks may disagree, but the order of loads must show in their times.
        now = max([target.now, *(entry.loaded_at + timedelta(microseconds=1) for entry in entries)])
        past = cls(replace(target, now=now.astimezone(UTC)), effective_at, _standing(entries))
        if not exists:
            lost = _standing(recorder.read()) if past.entries else []
            return replace(past, entries=[], lost=[entry.load_id for entry in lost])
        if past.entries and not past._is_borne_out(past.entries[-1]):
            past = past._without_the_lost(_standing(recorder.read()))
        if not any(past.is_own(entry) and entry.dag_id == target.job.run.dag_id for entry in past.entries):
            past = replace(past, found=Unrecorded.find(past.target, past.lost, has_ledger=recorder.has_ledger))
        return past

    @property
    def writer(self) -> str:
        return _writer(self.target)

    def is_own(self, entry: Entry) -> bool:
        return entry.writer == _writer(self.target)

    @cached_property
    def rivals(self) -> list[Entry]:
        """The loads that may have written the same rows: this writer's, and those whose wheres may reach into it."""
        job = self.target.job

        def may_overlap(entry: Entry) -> bool:
            # The wheres of a DAG's load tasks are disjoint, but one task's may overlap itself from run to run.
            is_this_task = entry.task_id == job.run.task_id or not job.pipeline.has_task(entry.task_id)
            return entry.dag_id == job.run.dag_id and (is_this_task or entry.is_a_delete or job.owner.reaches_across)

        return [entry for entry in self.entries if self.is_own(entry) or may_overlap(entry)]

    @cached_property
    def later(self) -> list[Entry]:
        """The loads that belong after this one, in their order. Of two for one date, the later to run is later."""
        run, effective_at = self.target.job.run, self.effective_at

        def is_later(entry: Entry) -> bool:
            if effective_at and entry.effective_at:
                return entry.effective_at > effective_at
            return entry.dag_id == run.dag_id and entry.run_time > run.data_time

        later = filter(is_later, self.rivals)
        return sorted(later, key=lambda entry: entry.history_time if effective_at else entry.run_time)

    @property
    def unrecorded(self) -> Unrecorded:
        """The dates of the loads that the ledger lacks."""
        dag_id = self.target.job.run.dag_id
        return Unrecorded.latest_of([self.found, *(Unrecorded.found_by(entry, dag_id) for entry in self.rivals)])

    @property
    def precedes_unrecorded_loads(self) -> bool:
        if self.effective_at:
            return self.effective_at < (self.unrecorded.effective_at or self.effective_at)
        return self.target.job.run.data_time < (self.unrecorded.run_time or self.target.job.run.data_time)

    @property
    def is_late(self) -> bool:
        return bool(self.later) or self.precedes_unrecorded_loads

    def record(self, action: ActionName, *, undoing: Sequence[Entry] = ()) -> Record:
        """Describe this load for the ledger."""
        target, job, run = self.target, self.target.job, self.target.job.run
        entry = Entry(
            table_name=job.table.name,
            dag_id=run.dag_id,
            task_id=run.task_id,
            run_id=run.run_id,
            map_index=run.map_index,
            action=action,
            data_time=self.effective_at or run.data_time,
            loaded_at=target.now,
            load_id=1 + secrets.randbits(62),
            task_run_id=run.id,
            run_time=run.data_time,
            effective_at=self.effective_at,
            logical_date=run.logical_date,
            writer=_writer(target),
            lane=job.owner.claim.lane,
            owes_event=job.announces_changes,
            unrecorded_run_time=self.found.run_time,
            unrecorded_effective_at=self.found.effective_at,
            details=Details(scope=job.owner.scope, first_loaded=self._first_loaded, witness=self._last_witness),
        )
        undoes, others = [*self.lost, *(entry.load_id for entry in undoing)], target.written_by_others()
        witnesses = Witnesses(job.db, target.table, target.own)
        return Record(entry, witnesses, undoes=undoes, others_rows=others and all_of(target.own, others))

    @property
    def _first_loaded(self) -> str | None:
        of_this_date = (
            entry for entry in self.entries if self.effective_at and entry.effective_at == self.effective_at
        )
        before = (entry for entry in of_this_date if entry.is_of_the_task(self.target.job.run))
        return next((entry.first_loaded.isoformat() for entry in before), None)

    @property
    def _last_witness(self) -> Witness | None:
        """The one that stays if this load changes nothing."""
        return self.entries[-1].details.witness if self.entries and self.is_own(self.entries[-1]) else None

    @property
    def _sees_every_load(self) -> bool:
        """If not, a load that it does not see may have rewritten another writer's witness."""
        return not self.target.job.owner.claim.lane

    def _is_borne_out(self, entry: Entry) -> bool:
        target, witness, is_own = self.target, entry.details.witness, self.is_own(entry)
        if not (is_own or self._sees_every_load):
            return witness is None or target.db.catalog.any_row(target.table.name, EVERY_ROW)
        if not witness:
            return not (is_own and "task_run_id" in target.audit and target.has_rows())
        if not (target.job.count_target or self.later or "run_date" not in target.audit):
            return not is_own or target.has_rows()  # a merge's table has no index to find the stamps by
        return Witnesses(target.db, target.table, target.own if is_own else EVERY_ROW).include(witness)

    def _without_the_lost(self, entries: Sequence[Entry]) -> Past:
        """Go back to the last load whose rows the table still has."""
        present = Witnesses(self.target.db, self.target.table).all()
        judged = [entry for entry in entries if self._sees_every_load or self.is_own(entry) or not present]
        shown = (n + 1 for n, entry in enumerate(judged) if entry.changed_rows and entry.details.witness in present)
        kept = max(shown, default=0)
        lost = [entry.load_id for entry in judged[kept:]]
        self.target.db.session.log.info("The table no longer shows %d of its loads, so they are set aside", len(lost))
        return replace(self, entries=[entry for entry in entries if entry.load_id not in set(lost)], lost=lost)


def _writer(target: Target) -> str:
    return digest(target.job.owner.claim.writer)


def _standing(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.state == State.LANDED]


def _recent(target: Target, effective_at: datetime | None) -> tuple[str, str]:
    """Spell how `Ledger.read` picks the loads of this date and later, and the last one of each kind."""
    run, spell = target.job.run, target.job.ledger.spell
    kinds = f"state, action, writer = {spell(_writer(target))}, dag_id = {spell(run.dag_id)}, chain IS NULL"
    wanted = [
        f"dag_id = {spell(run.dag_id)} AND run_time >= {spell(run.data_time)}",
        "COALESCE(unrecorded_run_time, unrecorded_effective_at) IS NOT NULL",
        *([f"COALESCE(effective_at, loaded_at) >= {spell(effective_at)}"] if effective_at else []),
    ]
    return kinds, " OR ".join(wanted)
