"""Run a DAG's load tasks in a test, with no scheduler and no Airflow database."""

import copy
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from types import SimpleNamespace
from typing import Any

import pendulum

from airflow_etl_craft import airflow_compat
from airflow_etl_craft.operators.mapping import expansions

_RETURN_VALUE = "return_value"
_SAME_AS_RUN_AFTER: Any = object()


class LocalRun:
    """One DAG run. It remembers its tasks' states and results, so drop's gate works.

    Connections come from ``AIRFLOW_CONN_*`` environment variables.

    :param run_id: by default a new one.
    :param run_after: by default now. It also gives the logical date, ``ds`` and the data interval.
    :param params: values as from the trigger form.
    :param logical_date: another logical date, or None for a run that has none.
    """

    def __init__(
        self,
        run_id: str | None = None,
        run_after: datetime | None = None,
        params: Mapping[str, Any] | None = None,
        *,
        logical_date: datetime | None = _SAME_AS_RUN_AFTER,
        data_interval: tuple[datetime, datetime] | None = None,
    ) -> None:
        self.run_id = run_id or f"local__{uuid.uuid4().hex}"
        self.run_after = pendulum.instance(run_after) if run_after else pendulum.now("UTC")
        self.params = dict(params or {})
        self.logical_date = self.run_after if logical_date is _SAME_AS_RUN_AFTER else logical_date
        self.data_interval = data_interval
        self._instances: dict[tuple[str, str, int], _TaskInstance] = {}

    def execute(self, task: Any, map_index: int | None = None) -> Any:
        """Render a copy of a task, run it, and return its result. Running it again is a retry.

        A mapped task runs the instance at `map_index`, or else all of them, returning a list.
        """
        task = getattr(task, "operator", task)  # a TaskFlow call gives its output
        if not task.get_dag():
            raise ValueError(f"Task {task.task_id!r} is in no DAG. Create it inside `with DAG(...)`.")
        if map_index is None and (task.is_mapped or task.get_closest_mapped_task_group()):
            instances = expansions(airflow_compat.expansion_of(task), self._context(_TaskInstance(self, task, 0)))
            return [self.execute(task, index) for index in range(len(instances))]
        ti = _TaskInstance(self, task.prepare_for_execution(), -1 if map_index is None else map_index)
        self._instances[ti.dag_id, ti.task_id, ti.map_index] = ti
        try:
            context = self._context(ti)
            result = self._run(ti, context)
        except BaseException:
            ti.state = "failed"
            raise
        ti.xcoms |= {**(result if ti.task.multiple_outputs else {}), _RETURN_VALUE: result}
        ti.state = "success"
        for callback in ti.task.on_success_callback[len(ti.callbacks) :]:  # only those that the load has added
            callback(context)
        return result

    def _run(self, ti: _TaskInstance, context: Any) -> Any:
        ti.task.render_template_fields(context)  # this also puts a mapped task's instance in ti.task
        ti.task.outlets, ti.callbacks = list(ti.task.outlets), list(ti.task.on_success_callback)
        return airflow_compat.execute_as_a_worker(ti.task, context)

    def _context(self, ti: _TaskInstance) -> Any:
        start, end = self.data_interval or (self.logical_date, self.logical_date)
        dates = {"logical_date": self.logical_date, "data_interval_start": start, "data_interval_end": end}
        dag_run = SimpleNamespace(
            dag_id=ti.dag_id, run_id=self.run_id, run_after=self.run_after, conf=copy.deepcopy(self.params), **dates
        )
        context = {
            "dag": airflow_compat.with_own_params(ti.task.dag),
            "dag_run": dag_run,
            "run_id": self.run_id,
            "task": ti.task,
            "ti": ti,
            "task_instance": ti,
            "params": airflow_compat.params_of(ti.task, dag_run.conf, lenient=False),
            **airflow_compat.template_helpers(),
        }
        if (date := self.logical_date) is None:
            return context
        formats = {"ds": "%Y-%m-%d", "ds_nodash": "%Y%m%d", "ts_nodash": "%Y%m%dT%H%M%S"}
        return context | dates | {name: date.strftime(f) for name, f in formats.items()} | {"ts": date.isoformat()}


@dataclass
class _TaskInstance:
    """The part of Airflow's task instance that operators and templates use."""

    run: LocalRun
    task: Any
    map_index: int

    def __post_init__(self) -> None:
        self.task = airflow_compat.with_own_params(self.task)
        self.dag_id, self.task_id, self.run_id = self.task.dag_id, self.task.task_id, self.run.run_id
        earlier = self.run._instances.get((self.dag_id, self.task_id, self.map_index))
        self.try_number: int = earlier.try_number + 1 if earlier else 1
        self.state = "running"
        self.callbacks: list[Any] = []
        self.xcoms: dict[str, Any] = {}

    def xcom_push(self, key: str, value: Any) -> None:
        self.xcoms[key] = value

    def xcom_pull(
        self, task_ids: str | None = None, key: str = _RETURN_VALUE, map_indexes: int | None = None, default: Any = None
    ) -> Any:
        other = self.run._instances.get(
            (self.dag_id, task_ids or self.task_id, -1 if map_indexes is None else map_indexes)
        )
        return other.xcoms.get(key, default) if other else default

    def get_relevant_upstream_map_indexes(self, **_: Any) -> int:
        return self.map_index

    def get_task_states(self, *_: Any, **__: Any) -> dict[str, dict[str, str]]:
        return {self.run_id: {self.task_id: self.state}}

    def get_task_breadcrumbs(self, dag_id: str, run_id: str) -> Iterator[dict[str, Any]]:
        for ti in list(self.run._instances.values()):
            if ti.dag_id == dag_id and ti.state != "running":
                yield {"task_id": ti.task_id, "map_index": ti.map_index, "state": ti.state}
