"""Where a load's effective_at falls among those of an SCD2 table's other loads."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from airflow_etl_craft.actions.order.mentions import Mentioned
from airflow_etl_craft.ledger.entry import Entry
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.warehouses.base.values import in_utc
from airflow_etl_craft.warehouses.base.writes import NO_ROW


@dataclass(frozen=True)
class Dates:
    past: Past
    at: datetime
    is_a_delete: bool = False

    @property
    def later(self) -> Sequence[Entry]:
        return sorted(self.past.later, key=lambda load: load.history_time)

    @cached_property
    def _of_this_date(self) -> list[Entry]:
        return [load for load in self.past.rivals if load.effective_at == self.at]

    @cached_property
    def earlier_loads(self) -> list[Entry]:
        """This task's other loads of the date, under any name that it has had."""
        job = self.past.target.job

        def is_this_task(load: Entry) -> bool:
            was_renamed = load.dag_id == job.run.dag_id and not job.pipeline.has_task(load.task_id)
            return load.is_of_the_task(job.run) or (was_renamed and load.is_a_delete == self.is_a_delete)

        return [load for load in self._of_this_date if is_this_task(load) and self.past.is_own(load)]

    @property
    def beside(self) -> list[Entry]:
        """Other tasks' loads of the date."""
        return [load for load in self._of_this_date if load not in self.earlier_loads]

    @property
    def was_loaded_before(self) -> bool:
        """Whether this task has loaded the date, and no task before it in the run has since loaded that again."""
        if not self.earlier_loads:
            unrecorded = self.past.unrecorded.effective_at
            return not self._of_this_date and bool(unrecorded and unrecorded >= self.at) and self._stamps[0]
        last = self.earlier_loads[-1]
        went_first = (load for load in self.beside if load.first_loaded < last.first_loaded)
        return not any(load.changed_rows and load.loaded_at > last.loaded_at for load in went_first)

    def is_a_rerun(self, rewrite_history: bool) -> bool:
        """Tell whether the date's history must stay as it is."""
        return not rewrite_history and self.was_loaded_before

    def rewrites(self, rewrite_history: bool) -> bool:
        return rewrite_history and bool(self.earlier_loads or self.was_loaded_before)

    # Conditions on stored versions

    @property
    def has_started(self) -> str:
        return f"{self.past.target.audit.valid_from} <= {self.spelled}"

    @property
    def holds(self) -> str:
        ends = self.past.target.audit.valid_to
        return f"{self.has_started} AND ({ends} IS NULL OR {ends} > {self.spelled})"

    @property
    def was_changed(self) -> str:
        return f"{self.spelled} IN ({self.past.target.audit.valid_from}, {self.past.target.audit.valid_to})"

    @property
    def was_deleted(self) -> str:
        return f"{self.past.target.audit.valid_to} = {self.spelled} AND {self.past.target.audit.delete_flag} = 'Y'"

    @property
    def spelled(self) -> str:
        return self.past.target.audit.moment(self.at, "valid_from")

    def next_change(self, starts: str, ends: str) -> str:
        """Spell when a version first starts or ends after the date."""
        return f"CASE WHEN {starts} > {self.spelled} THEN {starts} WHEN {ends} > {self.spelled} THEN {ends} END"

    def is_misplaced(self, time: str) -> str:
        """Spell the condition for a change that an earlier run, given no effective_at, dated after this one's."""
        undated = (load for load in self.past.rivals if not load.effective_at and load not in self.past.later)
        stamps = self.past.target.audit
        times = [
            stamps.moment(load.loaded_at, "valid_from")
            for load in undated
            if load.loaded_at > self.at and load.changed_rows
        ]
        return f"{time} IN ({', '.join(times)})" if times else NO_ROW

    def unknown_from(self, later: Mentioned) -> datetime | None:
        """Return the time of the first later load of which it is unknown what it mentioned."""
        times = [later.time_of(load) for load in later.unknown]
        if self.past.precedes_unrecorded_loads:
            times.append(self._stamps[1] or self.at)
        return min(times, default=None)

    @cached_property
    def _stamps(self) -> tuple[bool, datetime | None]:
        """Whether some version starts or ends at this date, and when one next does."""
        target, stamps = self.past.target, self.past.target.audit
        change = self.next_change(stamps.valid_from, stamps.valid_to)
        [(here, following)] = target.db.catalog.glance(
            f"SELECT COUNT(CASE WHEN {self.was_changed} THEN 1 END), "
            f"{target.values.in_utc(f'MIN({change})', stamps.column('valid_from').type)} "
            f"FROM {target.values.table(target.table.name)} WHERE {target.own}",
            "Look for the date in the table",
        )
        return here > 0, following and in_utc(following)
