"""The ledger's entries that bear on a watermark."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.ledger.entry import Entry, State
from airflow_etl_craft.publishing.recorder import Recorder
from airflow_etl_craft.tables.past import Past

_FIRST_PAGE = 32


@dataclass(frozen=True)
class History:
    """A watermark belongs to one task and writer. It reads back only as far as it is asked to."""

    past: Past
    recorder: Recorder
    watermark: str
    _pages: dict[int, list[Entry]] = field(default_factory=dict)

    def is_a_mark(self, load: Entry) -> bool:
        run = self.past.target.job.run
        is_this_tasks = (load.dag_id, load.task_id) == (run.dag_id, run.task_id) and self.past.is_own(load)
        return is_this_tasks and load.details.watermark == self.watermark

    def is_a_repeat(self, load: Entry) -> bool:
        run = self.past.target.job.run
        is_this_date = load.run_id == run.run_id or (run.logical_date and load.logical_date == run.logical_date)
        return self.is_a_mark(load) and bool(is_this_date)

    @property
    def repeats(self) -> list[Entry]:
        """This run's earlier tries, the last one first."""
        return [load for load in self._back_to_a_mark() if self.is_a_repeat(load)]

    @property
    def following(self) -> Entry | None:
        """The load of the next run that has one."""
        later = [load for load in self._back_to_a_mark() if self._is_later(load) and self.is_a_mark(load)]
        return next((load for load in later if load.run_time == later[-1].run_time), None)

    @property
    def other_runs(self) -> str:
        """Spell a query for the task_run_id of this task and writer's loads in other runs."""
        job, spell = self.past.target.job, self.past.target.job.ledger.spell
        repeats = ", ".join(map(spell, {job.run.id, *(load.task_run_id for load in self.repeats)}))
        same = {"dag_id": job.run.dag_id, "task_id": job.run.task_id, "writer": self.past.writer, "state": State.LANDED}
        where = " AND ".join(f"{name} = {spell(value)}" for name, value in same.items())
        return job.ledger.task_runs(f"{where} AND task_run_id NOT IN ({repeats})")

    def earlier(self) -> Iterator[Entry]:
        """Yield the marks of earlier runs, and the deletes among them, back to where the rows were last replaced."""
        for load in self._all():
            if not (self._is_later(load) or self.is_a_repeat(load)):
                if self.is_a_mark(load) or load.is_a_delete:
                    yield load
                if self.past.is_own(load) and (load.is_a_refresh or load.is_a_build):
                    return

    def _is_later(self, load: Entry) -> bool:
        run = self.past.target.job.run
        return load.dag_id == run.dag_id and load.run_time > run.data_time and not self.is_a_repeat(load)

    def _back_to_a_mark(self) -> Iterator[Entry]:
        for load in self._all():
            yield load
            if (
                self.is_a_mark(load)
                and load.run_time < self.past.target.job.run.data_time
                and not self.is_a_repeat(load)
            ):
                return

    def _all(self) -> Iterator[Entry]:
        job, size, seen = self.past.target.job, _FIRST_PAGE, 0
        wanted = f"(writer = {job.ledger.spell(self.past.writer)} OR action = '{ActionName.DELETE_ROWS}')"
        where = f"{self.recorder.lanes} AND state = '{State.LANDED}' AND {wanted}"
        while self.recorder.has_ledger:
            if size not in self._pages:
                self._pages[size] = job.ledger.latest(where, size)
            yield from (load for load in self._pages[size][seen:] if load.load_id not in self.past.lost)
            if len(self._pages[size]) < size:
                return
            seen, size = size, 4 * size
