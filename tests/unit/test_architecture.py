"""The rules that docs/contributing.md gives for the code's shape."""

import ast
import dataclasses
import inspect
import itertools
from graphlib import TopologicalSorter

import pytest

from airflow_etl_craft.actions.merge.route import Facts, Route, choose_route
from airflow_etl_craft.warehouses import base
from tests.support.servers import ROOT

PACKAGE = "airflow_etl_craft"
# From the top down. A module may import from its own layer, and from those below.
LAYERS = [
    ["provider", "cli", "commands", "decorators", "groups", "testing", "ui"],
    ["operators"],
    ["assets", "lineage", "airflow_compat"],
    ["actions"],
    ["tables"],
    ["publishing"],
    ["ledger"],
    ["warehouses"],
    ["", "audit", "checks", "errors", "result", "schema", "shared", "sqltext"],
]
LAYER_OF = {name: depth for depth, names in enumerate(LAYERS) for name in names}
PUBLIC_AIRFLOW = {
    *("airflow.sdk", "airflow.sdk.exceptions", "airflow.sdk.bases.decorator"),
    *("airflow.cli.cli_config", "airflow.configuration", "airflow.plugins_manager"),
    *("airflow.providers.common.sql.operators.sql", "airflow.providers.openlineage.extractors"),
}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in (ROOT / PACKAGE).rglob("*.py")
}


def imports_of(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                name if (name := f"{node.module}.{alias.name}") in TREES else node.module for alias in node.names
            )


def part(module, depth=1):
    return "".join(module.split(".")[depth : depth + 1])


IMPORTS = [(module, imported) for module in TREES for imported in imports_of(module)]
OWN_IMPORTS = [(module, imported) for module, imported in IMPORTS if imported in TREES]
AIRFLOW_IMPORTS = [(module, imported) for module, imported in IMPORTS if imported.split(".")[0] == "airflow"]


def test_imports_run_downwards():
    assert [pair for pair in OWN_IMPORTS if LAYER_OF[part(pair[1])] < LAYER_OF[part(pair[0])]] == []


def test_no_imports_run_in_a_circle():
    graph = {module: {imported for importer, imported in OWN_IMPORTS if importer == module} for module in TREES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


def test_only_its_own_folder_knows_a_warehouse():
    of_one = [pair for pair in OWN_IMPORTS if part(pair[1]) == "warehouses" and part(pair[1], 2) not in ("", "base")]
    assert of_one
    assert [(module, imported) for module, imported in of_one if module.split(".")[:3] != imported.split(".")[:3]] == []


def test_from_the_actions_down_only_the_errors_know_airflow():
    below = {module for module, _ in AIRFLOW_IMPORTS if LAYER_OF[part(module)] >= LAYER_OF["actions"]}
    assert below == {f"{PACKAGE}.errors"}  # which Airflow must recognise, to know whether to retry


def test_airflows_private_names_are_in_one_file():
    private = {module for module, imported in AIRFLOW_IMPORTS if imported not in PUBLIC_AIRFLOW}
    for module, tree in TREES.items():
        names = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        if names & {"_render", "_key", "_expand_input", "expand_input", "partial_kwargs"}:
            private.add(module)
    assert private == {f"{PACKAGE}.airflow_compat"}


@pytest.mark.parametrize("name", [name for name in base.__all__ if name not in ("Control", "Reply", "Session")])
def test_the_contract_is_documented(name):
    methods = inspect.getmembers(getattr(base, name), inspect.isroutine)
    assert [name for name, method in methods if not (name.startswith("_") or method.__doc__)] == []


def test_a_warehouse_must_say_how_it_is_protected():
    [protection] = [field for field in dataclasses.fields(base.Warehouse) if field.name == "protection"]
    assert protection.default is protection.default_factory is dataclasses.MISSING
    assert {"begin", "lock"} <= base.Transactions.__abstractmethods__


@pytest.mark.parametrize(
    ("facts", "route", "reason"),
    [
        ({}, Route.COMPARE_DIRECTLY, "nothing needs a stage"),
        ({"expects_repeats": True, "why_not_insert_directly": "it has keys"}, Route.COMPARE_DIRECTLY, "nothing needs"),
        ({"preserves_target": True}, Route.COMPARE_FROM_A_STAGE, "preserve_target"),
        ({"compares_quicker_from_a_stage": True}, Route.COMPARE_FROM_A_STAGE, "quicker"),
        ({"nothing_to_compare": True, "is_feed": True}, Route.COMPARE_FROM_A_STAGE, "a feed"),
        ({"nothing_to_compare": True, "preserves_target": True}, Route.FILL_FROM_A_STAGE, "preserve_target"),
        ({"nothing_to_compare": True, "key_is_not_null": True}, Route.FILL_FROM_A_STAGE, "NULL key"),
        (
            {"nothing_to_compare": True, "why_not_insert_directly": "it has keys"},
            Route.FILL_FROM_A_STAGE,
            "it has keys",
        ),
    ],
)
def test_a_route_is_chosen_with_its_reason(facts, route, reason):
    chosen, why = choose_route(Facts(**facts))
    assert chosen is route
    assert reason in why


def test_no_route_runs_the_select_twice_or_skips_stored_rows():
    flags = [field.name for field in dataclasses.fields(Facts) if field.type is bool]
    for values in itertools.product((False, True), repeat=len(flags)):
        facts = Facts(**dict(zip(flags, values, strict=True)))
        route, _ = choose_route(facts)
        assert route.stages or not (facts.is_staged or facts.checks_need_a_stage or facts.may_lose_a_race)
        assert route.fills == (facts.nothing_to_compare and not facts.is_feed)
