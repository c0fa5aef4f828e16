"""The DAG's other tasks that write the same table, as far as this run can tell."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from airflow.sdk import Context, XComArg

from airflow_etl_craft import airflow_compat
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.operators import arguments
from airflow_etl_craft.operators.mapping import Expansion, expansions
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.shared import SharedOptions
from airflow_etl_craft.sqltext import name_parts
from airflow_etl_craft.warehouses.base import Warehouse

UNKNOWN: Any = object()  # a value that only another task's run will settle


@dataclass(frozen=True)
class Peer:
    """One task, or one instance of a mapped task."""

    task_id: str
    map_index: int
    action: ActionName
    shared: SharedOptions | bool | None  # as `arguments.shared` gives it, or UNKNOWN
    shared_is_templated: bool = False
    merge_key: tuple[str, ...] = ()
    watermark: str | None = None

    @property
    def options(self) -> SharedOptions | None:
        return self.shared if isinstance(self.shared, SharedOptions) else None

    def __str__(self) -> str:
        return repr(self.task_id) + (f"[{self.map_index}]" if self.map_index >= 0 else "")


@dataclass(frozen=True)
class Peers:
    operator: Any  # the running one, which renders the others' arguments
    me: Peer
    context: Context
    db: Warehouse
    table: TableName

    @cached_property
    def writers(self) -> list[Peer]:
        """Every other task or instance that changes the table's rows."""
        return [
            instance.as_peer()
            for task in self.operator.dag.tasks
            if action_of(task) not in (None, ActionName.SETUP_TABLE, ActionName.DROP_TABLE)
            and self._may_write_here(task)
            for instance in self.instances(task)
            if (task.task_id, instance.map_index) != (self.me.task_id, self.me.map_index) and self._is_here(instance)
        ]

    def instances(self, task: Any, *, one_if_the_table_is_fixed: bool = False) -> Iterator[Instance]:
        given = _arguments_of(task)
        is_mapped = task.is_mapped or task.get_closest_mapped_task_group()
        if not is_mapped or (one_if_the_table_is_fixed and _fixed_table(task)):
            yield Instance(task, -1, given, {}, self)
            return
        for index, (literal, final) in enumerate(_mapped_arguments(task, given, self.context)):
            yield Instance(task, index, {**given, **literal}, final, self)

    def _may_write_here(self, task: Any) -> bool:
        # Listing a mapped task's instances costs requests, so skip one that plainly writes another table.
        table = _fixed_table(task)
        return table is None or self.is_named(table)

    def resolve(self, name: object) -> TableName | None:
        try:
            return self.db.catalog.resolve(name) if isinstance(name, str) else None
        except DefinitionError:
            return None  # that task's own run will say what is wrong with its name

    def is_named(self, name: object) -> bool:
        """Tell whether a name, as a task or a SELECT writes it, means this table."""
        with suppress(DefinitionError):
            may_be = isinstance(name, str) and name_parts(name)[-1][0].lower() == self.table.name.lower()
            return may_be and self.resolve(name) == self.table
        return False

    def shares_the_connection(self, instance: Instance) -> bool:
        return all(instance.get(field) == getattr(self.operator, field) for field in ("conn_id", "database"))

    def _is_here(self, instance: Instance) -> bool:
        return self.shares_the_connection(instance) and self.is_named(instance.get("table"))


@dataclass
class Instance:
    """Another task's arguments, rendered on demand as that task would render them."""

    task: Any
    map_index: int
    given: Mapping[str, Any]
    final: Mapping[str, Any]  # values that came out of an XCom, which are never templates
    peers: Peers

    def get(self, name: str) -> Any:
        value = self.final[name] if name in self.final else self.given.get(name)
        if name in self.final or value is UNKNOWN or arguments.is_settled(value):
            return value
        if self.task.get_closest_mapped_task_group() and any(XComArg.iter_xcom_references(value)):
            return UNKNOWN
        try:
            return self.peers.operator.render_template(value, self._own_context)
        except Exception:  # it needs something that this task cannot see yet
            return UNKNOWN

    def select(self) -> Any:
        sql = self.given.get("sql")
        if not arguments.is_sql_file(sql):
            return self.get("sql")
        try:
            return self.peers.operator.render_file(str(sql), self._own_context)
        except Exception:  # as in `get`
            return UNKNOWN

    @cached_property
    def _own_context(self) -> Any:
        context, own = self.peers.context, {**self.given, **self.final, "task_id": self.task.task_id}
        params = airflow_compat.params_of(self.task, context["dag_run"].conf, lenient=True)
        params.update(own.get("params", {}) if self.task.is_mapped else {})
        ti = _OtherTaskInstance(context["ti"], task_id=self.task.task_id, map_index=self.map_index)
        return {**context, "task": SimpleNamespace(**own), "ti": ti, "task_instance": ti, "params": params}

    def as_peer(self) -> Peer:
        shared, merge_key = self.get("shared"), self.get("merge_key")
        try:
            shared = shared if shared is UNKNOWN else arguments.shared(shared)
            merge_key = () if merge_key in (None, UNKNOWN) else tuple(arguments.columns(merge_key, "merge_key"))
        except DefinitionError as error:
            raise DefinitionError(f"in task {self.task.task_id!r}, which writes this table, {error}") from None
        templated = "shared" not in self.final and not arguments.is_settled(self.given.get("shared"))
        action, watermark = self.task.operator_class.action, self.get("watermark")
        watermark = watermark if isinstance(watermark, str) else None
        return Peer(self.task.task_id, self.map_index, action, shared, templated, merge_key, watermark)


class _OtherTaskInstance:
    def __init__(self, ti: Any, **identity: Any) -> None:
        vars(self).update(identity, _ti=ti)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ti, name)


def action_of(task: Any) -> ActionName | None:
    action = getattr(task.operator_class, "action", None)
    return action if isinstance(action, ActionName) else None


def _fixed_table(task: Any) -> str | None:
    table = _arguments_of(task).get("table")
    return table if isinstance(table, str) and arguments.is_settled(table) else None


def _arguments_of(task: Any) -> Mapping[str, Any]:
    if not task.is_mapped:
        return dict(vars(task))
    # Until it runs, a mapped task holds only the default_args that every operator takes.
    defaults = {**task.dag.default_args, **(task.task_group.default_args if task.task_group else {})}
    return {
        **{name: value for name, value in defaults.items() if name != "params"},
        **airflow_compat.fixed_arguments(task),
    }


def _mapped_arguments(task: Any, given: Mapping[str, Any], context: Context) -> Iterator[Expansion]:
    """Yield what each instance adds to a task's arguments. There is always one, if need be of unknowns."""
    spec = airflow_compat.expansion_of(task)
    expanded = []
    with suppress(Exception):  # the task that it expands over has not run yet
        expanded = expansions(spec, context)
    mapped = spec if isinstance(spec, Mapping) else {"shared"} - set(given)
    for literal, final in expanded or [({}, dict.fromkeys(mapped, UNKNOWN))]:
        if not task.is_mapped:
            # A mapped group's arguments reach its tasks by reference, and are not rendered.
            references = {name: key for name in given if (key := airflow_compat.group_argument_name(given[name]))}
            yield {}, {name: (literal | final).get(key, UNKNOWN) for name, key in references.items()}
        elif airflow_compat.expands_a_functions_arguments(task):
            yield {"op_kwargs": {**given["op_kwargs"], **literal, **final}}, {}
        else:
            yield literal, final
