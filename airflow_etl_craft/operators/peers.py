"""The DAG's other tasks that write the same table, as far as this run can tell."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from airflow.sdk import XComArg
from airflow.sdk.definitions._internal.expandinput import MappedArgument
from airflow.sdk.definitions.param import process_params

from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.base import Dialect
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.operators import arguments
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.shared import SharedOptions
from airflow_etl_craft.sqltext import name_parts

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_etl_craft.operators.base import SqlActionOperator

UNKNOWN: Any = object()  # a value that only another task's run will settle


@dataclass(frozen=True)
class Peer:
    """One task, or one instance of a mapped task."""

    task_id: str
    map_index: int
    action: ActionName
    shared: SharedOptions | bool | None  # as `arguments.shared` gives it, or UNKNOWN
    shared_is_templated: bool
    merge_key: tuple[str, ...]

    @property
    def options(self) -> SharedOptions | None:
        return self.shared if isinstance(self.shared, SharedOptions) else None

    def __str__(self) -> str:
        return repr(self.task_id) + (f"[{self.map_index}]" if self.map_index >= 0 else "")


class Peers:
    def __init__(self, operator: SqlActionOperator, context: Context, db: Dialect, table: TableName) -> None:
        self.operator = operator
        self.context = context
        self.db = db
        self.table = table
        map_index = context["ti"].map_index
        self.me = Peer(
            task_id=operator.task_id,
            map_index=-1 if map_index is None else map_index,
            action=operator.action,
            shared=operator.read("shared"),
            shared_is_templated=False,
            merge_key=(),
        )

    @cached_property
    def writers(self) -> list[Peer]:
        """Every other task or instance that changes the table's rows."""
        found = []
        for task in self.operator.dag.tasks:
            action = getattr(task.operator_class, "action", None)
            if isinstance(action, ActionName) and action not in (
                ActionName.SETUP_TABLE,
                ActionName.DROP_TABLE,
            ):
                found += [
                    instance.as_peer(action)
                    for instance in _instances(task, self.operator, self.context)
                    if (task.task_id, instance.map_index) != (self.me.task_id, self.me.map_index)
                    and not (task.task_id == self.me.task_id and instance.map_index < 0)
                    and self._is_here(instance)
                ]
        return found

    def _is_here(self, instance: _Instance) -> bool:
        table = instance.get("table")
        try:
            if not isinstance(table, str) or name_parts(table)[-1][0].lower() != self.table.name.lower():
                return False
            same_connection = all(instance.get(f) == getattr(self.operator, f) for f in ("conn_id", "database"))
            return same_connection and self.db.resolve(table) == self.table
        except DefinitionError:
            return False  # that task's own run will say what is wrong with its name


@dataclass
class _Instance:
    """Another task's arguments, rendered on demand as that task would render them."""

    task: Any
    map_index: int
    given: Mapping[str, Any]
    final: Mapping[str, Any]  # values that came out of an XCom, which are never templates
    renderer: SqlActionOperator
    context: Context

    def get(self, name: str) -> Any:
        value = self.final[name] if name in self.final else self.given.get(name)
        if name in self.final or value is UNKNOWN or arguments.is_settled(value):
            return value
        if self.task.get_closest_mapped_task_group() and any(XComArg.iter_xcom_references(value)):
            return UNKNOWN
        try:
            return self.renderer.render_template(value, self._own_context)
        except Exception:  # it needs something that this task cannot see yet
            return UNKNOWN

    @cached_property
    def _own_context(self) -> Any:
        params = process_params(self.task.dag, self.task, self.context["dag_run"].conf, suppress_exception=True)
        expanded = {**self.given, **self.final}.get("params") if self.task.is_mapped else None
        ti = _OtherTaskInstance(self.context["ti"], task_id=self.task.task_id, map_index=self.map_index)
        task = SimpleNamespace(**{**self.given, **self.final, "task_id": self.task.task_id})
        return {
            **self.context,
            "task": task,
            "ti": ti,
            "task_instance": ti,
            "params": {**params, **(expanded or {})},
        }

    def as_peer(self, action: ActionName) -> Peer:
        shared, merge_key = self.get("shared"), self.get("merge_key")
        try:
            shared = shared if shared is UNKNOWN else arguments.shared(shared)
            merge_key = () if merge_key in (None, UNKNOWN) else tuple(arguments.columns(merge_key, "merge_key"))
        except DefinitionError as error:
            raise DefinitionError(f"in task {self.task.task_id!r}, which writes this table, {error}") from None
        templated = "shared" not in self.final and not arguments.is_settled(self.given.get("shared"))
        return Peer(self.task.task_id, self.map_index, action, shared, templated, merge_key)


class _OtherTaskInstance:
    def __init__(self, ti: Any, **identity: Any) -> None:
        vars(self).update(identity, _ti=ti)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ti, name)


def _instances(task: Any, renderer: SqlActionOperator, context: Context) -> Iterator[_Instance]:
    group = task.get_closest_mapped_task_group()
    if not (task.is_mapped or group):
        yield _Instance(task, -1, vars(task), {}, renderer, context)
        return
    given = {**task.dag.default_args, **_group_defaults(task), **task.partial_kwargs} if task.is_mapped else vars(task)
    spec = expansion_of(task)
    try:
        expanded = expansions(spec, context)
    except Exception:  # the task that it expands over has not run yet
        unknown = dict.fromkeys(spec if isinstance(spec, Mapping) else ("shared",), UNKNOWN)
        expanded = [({}, {name: UNKNOWN for name in unknown if name not in given or not task.is_mapped})]
    for index, (literal, final) in enumerate(expanded):
        if not task.is_mapped:
            # A mapped group's arguments reach its tasks by reference, and are not rendered.
            values = {**literal, **final}
            references = {name: value for name, value in given.items() if isinstance(value, MappedArgument)}
            literal, final = {}, {name: values.get(value._key, UNKNOWN) for name, value in references.items()}
        elif hasattr(task, "op_kwargs_expand_input"):
            literal, final = {"op_kwargs": {**given["op_kwargs"], **literal, **final}}, {}
        yield _Instance(task, index, {**given, **literal}, final, renderer, context)


def _group_defaults(task: Any) -> Mapping[str, Any]:
    return task.task_group.default_args if task.task_group else {}


def expansion_of(task: Any) -> Any:
    """Return what a mapped task, or the mapped group around a task, expands over."""
    if task.is_mapped:
        return getattr(task, "op_kwargs_expand_input", task.expand_input).value
    return task.get_closest_mapped_task_group()._expand_input.value


def expansions(spec: Any, context: Any) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """List each instance's arguments in map order: those written in the DAG, and those from XComs."""
    if isinstance(spec, XComArg):
        return [({}, dict(kwargs)) for kwargs in spec.resolve(context)]
    if not isinstance(spec, Mapping):
        return [({}, dict(k.resolve(context))) if isinstance(k, XComArg) else (dict(k), {}) for k in spec]
    choices = [value.resolve(context) if isinstance(value, XComArg) else value for value in spec.values()]
    instances = []
    for chosen in itertools.product(*(c.items() if isinstance(c, Mapping) else c for c in choices)):
        named = dict(zip(spec, chosen, strict=True))
        final = {name: named.pop(name) for name in spec if isinstance(spec[name], XComArg)}
        instances.append((named, final))
    return instances
