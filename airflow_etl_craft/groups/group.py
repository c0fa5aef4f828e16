"""LoadGroup."""

import difflib
import inspect
import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from airflow.sdk import TaskGroup

from airflow_etl_craft import operators
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.groups.files import SqlFile, naming_the_file, read_folder
from airflow_etl_craft.groups.refs import Referent, Refs
from airflow_etl_craft.operators import SqlActionOperator, arguments

_OPERATORS: Mapping[str, type[SqlActionOperator]] = {
    operator.action: operator
    for operator in map(vars(operators).__getitem__, operators.__all__)
    if getattr(operator, "action", ActionName.DROP_TABLE) is not ActionName.DROP_TABLE
}
_FROM_THE_FILE = {"self", "kwargs", "sql", "task_id", "dag", "task_group", "default_args"}
_OF_THE_GROUP = ("dag", "parent_group", "default_args", "prefix_group_id", "tooltip", "group_display_name")


class LoadGroup(TaskGroup):
    """One operator for each ``<schema>/<table>.sql`` of a folder, in the order that their ``ref`` calls give.

    :param folder: its path, from the DAG's file unless it is absolute.
    :param schema_prefix: goes before each schema's name, as in ``"dev_"``. Templated.
    :param defaults: arguments for the operators that take them, unless a file gives its own. Those of `TaskGroup`,
        such as ``dag`` and ``tooltip``, go to the group.
    """

    def __init__(
        self, group_id: str, folder: str | os.PathLike[str], *, schema_prefix: str = "", **defaults: Any
    ) -> None:
        super().__init__(group_id=group_id, **{name: defaults.pop(name) for name in _OF_THE_GROUP if name in defaults})
        _check(schema_prefix, defaults)
        files = read_folder(Path(self.dag.fileloc).parent / folder)
        given = {file.path: _arguments(file, schema_prefix, defaults) for file in files}
        known, environment = _referents(files, given), self.dag.get_template_env()
        tasks, needs = {}, {}
        for file in files:
            refs = Refs(environment, known)
            with naming_the_file(file.path):
                operator, own = given[file.path]
                tasks[file.path] = operator(task_id=file.name, dag=self.dag, task_group=self, **refs.resolve(own))
            needs[file.path] = refs.files
        _refuse_cycles(needs)
        for path, upstream in needs.items():
            tasks[path].set_upstream([tasks[other] for other in sorted(upstream)])
        self.loads: Mapping[str, SqlActionOperator] = {file.name: tasks[file.path] for file in files}


def _check(schema_prefix: Any, defaults: Collection[str]) -> None:
    if not isinstance(schema_prefix, str) or (
        arguments.is_settled(schema_prefix) and not re.fullmatch(r"(\w+\.)?\w*", schema_prefix)
    ):
        raise DefinitionError(
            f"schema_prefix is {schema_prefix!r}. Give it letters, digits and underscores, as in 'dev_'."
        )
    _refuse_unknown(
        defaults, {"action", *(name for one in _OPERATORS.values() for name in _taken_by(one))} - {"table"}, "LoadGroup"
    )


def _arguments(
    file: SqlFile, prefix: str, defaults: Mapping[str, Any]
) -> tuple[type[SqlActionOperator], dict[str, Any]]:
    """Return a file's operator, and its arguments."""
    own = dict(file.arguments)
    action = own.pop("action", defaults.get("action"))
    with naming_the_file(file.path):
        if not (operator := _OPERATORS.get(str(action or ActionName.CREATE_TABLE).upper())):
            raise DefinitionError(f"action is {action!r}. Choose from {', '.join(_OPERATORS)}.")
        _refuse_unknown(
            own, {"action", *_taken_by(operator)}, f"{operator.action}{'' if action else ', the default action,'}"
        )
    implied = {"table": file.name, "create_if_missing": True, "keep_loaded": not action}
    chosen = {name: value for name, value in {**implied, **defaults, **own}.items() if name in _taken_by(operator)}
    for name in ("table", "reject_table"):
        if isinstance(table := chosen.get(name), str):
            schema = "" if "." in table.partition("{")[0] else f"{file.name.partition('.')[0]}."
            chosen[name] = prefix + schema + table
    return operator, chosen | {"sql": file.sql}


def _referents(files: Sequence[SqlFile], given: Mapping[Path, tuple[object, Mapping[str, Any]]]) -> dict[str, Referent]:
    """List what a ref may name: each file's table, and the table of its rejected rows."""
    known = {}
    for file in files:
        own = given[file.path][1]
        with naming_the_file(file.path):
            checks = arguments.checks(own.get("checks"), "checks")
        if any(check.on_fail == "reject" for check in checks.values()):
            known[f"{file.name.lower()}_rejected"] = Referent(
                own.get("reject_table") or f"{own['table']}_rejected", file.path
            )
    return known | {file.name.lower(): Referent(given[file.path][1]["table"], file.path) for file in files}


@cache
def _taken_by(operator: type) -> frozenset[str]:
    constructors = (vars(base)["__init__"] for base in operator.__mro__[:-1] if "__init__" in vars(base))
    return frozenset(name for one in constructors for name in inspect.signature(one).parameters) - _FROM_THE_FILE


def _refuse_unknown(given: Collection[str], known: Collection[str], taker: str) -> None:
    for name in given:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
            raise DefinitionError(
                f"{taker} takes no {name!r}. {f'Did you mean {nearest[0]!r}?' if nearest else 'Remove it.'}"
            )


def _refuse_cycles(needs: Mapping[Path, Collection[Path]]) -> None:
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = " -> ".join(map(str, reversed(error.args[1])))
        raise DefinitionError(
            f"these files refer to each other in a circle: {cycle}. Remove one ref; a file's own table is "
            "{{ task.table }}."
        ) from None
