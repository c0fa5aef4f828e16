"""The only file that uses Airflow's private names. An Airflow upgrade that moves one is mended here."""

import contextvars
import copy
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from airflow.sdk.definitions._internal.expandinput import MappedArgument
from airflow.sdk.definitions.param import process_params


def with_own_params(holder: Any) -> Any:
    """Copy a DAG or a task for Airflow to work out a run's params, since it writes them into what it is given."""
    copied = copy.copy(holder)
    object.__setattr__(copied, "params", copy.deepcopy(holder.params))
    return copied


def params_of(task: Any, conf: Mapping[str, Any] | None, *, lenient: bool) -> dict[str, Any]:
    """Return a task's params in a run."""
    return process_params(
        with_own_params(task.dag), with_own_params(task), dict(conf or {}), suppress_exception=lenient
    )


def render(operator: Any, template: Any, context: Any) -> Any:
    """Render a Jinja template as the operator's DAG does, to text or to a native value."""
    return operator._render(template, context)


def expansion_of(task: Any) -> Any:
    """Return what a mapped task, or the mapped group around a task, expands over."""
    if task.is_mapped:
        return getattr(task, "op_kwargs_expand_input", task.expand_input).value
    return task.get_closest_mapped_task_group()._expand_input.value


def expands_a_functions_arguments(task: Any) -> bool:
    return hasattr(task, "op_kwargs_expand_input")


def fixed_arguments(mapped_task: Any) -> Mapping[str, Any]:
    """Return the arguments that all instances of a mapped task have in common."""
    return dict(mapped_task.partial_kwargs)


def group_argument_name(value: Any) -> str | None:
    """Return the name of the mapped group's argument that a value stands for, if it does."""
    return value._key if isinstance(value, MappedArgument) else None


def openlineage_is_on() -> bool:
    """The provider's listener is loaded only where OpenLineage is switched on."""
    return "airflow.providers.openlineage.plugins.listener" in sys.modules


def let_hooks_read_airflows_database() -> None:
    """For a command, as `airflow connections test` does."""
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"


def without_logs(command: Callable[[Namespace], None]) -> Callable[[Namespace], None]:
    """Airflow logs to standard output, where a hook's line would spoil what a command prints."""
    from airflow.utils.cli import suppress_logs_and_warning

    return suppress_logs_and_warning(command)


def template_helpers() -> dict[str, Any]:
    """Return the parts of a task's context that do not depend on the run."""
    from airflow.sdk.execution_time import context

    return {
        "macros": context.MacrosAccessor(),
        "var": {kind: context.VariableAccessor(deserialize_json=kind == "json") for kind in ("json", "value")},
        "conn": context.ConnectionAccessor(),
        "outlet_events": context.OutletEventAccessors(),
    }


def execute_as_a_worker(task: Any, context: Any) -> Any:
    """Run a task under its execution_timeout, and without the warning for a call from outside a worker."""
    from airflow.sdk.bases.operator import ExecutorSafeguard
    from airflow.sdk.execution_time.timeout import timeout

    sandbox = contextvars.copy_context()
    sandbox.run(ExecutorSafeguard.tracker.set, task)
    limit = task.execution_timeout
    with timeout(limit.total_seconds()) if limit else nullcontext():
        return sandbox.run(task.execute, context=context)
