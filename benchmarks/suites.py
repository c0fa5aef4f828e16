"""What is measured. Each suite yields (case, measure, contender, seconds), once for each repeat."""

import subprocess
import sys
import time
from dataclasses import replace

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_etl_craft.operators import Scd2MergeOperator
from benchmarks import by_hand
from benchmarks.cases import HEADLINE, ON_MYSQL, SHAPES
from benchmarks.contenders import CONTENDERS, HERE, SOURCE, TABLE, ByHand, Operators, run_operators

ACTIONS = {
    "create": "CreateTableOperator",
    "overwrite": "OverwriteTableOperator",
    "append": "AppendTableOperator",
    "scd1": "Scd1MergeOperator",
    "scd2": "Scd2MergeOperator",
    "delete": "DeleteRowsOperator",
}


def in_turn(contenders, repeat):
    """Let each go first sometimes."""
    shift = repeat % len(contenders)
    return [*contenders[shift:], *contenders[:shift]]


def merges(site, options, cases):
    for case in cases:
        days = {f"day{n}": day for n, day in enumerate(range(1 - case.earlier_versions, 3))}
        rows = case.rows(site.name, options.scale)
        sources = {name: case.day(site.name, rows, day) for name, day in days.items()}
        if case.leavers:
            sources["every_key"] = replace(case, leavers=False).day(site.name, rows, 2)
        site.fill(sources)
        expected = site.fingerprint(case.select(f"src.{[*sources][-1]}"), case.columns)
        for merge in options.merges:
            if (merge, "preserve_target" in case.arguments) == ("scd2", True) or (
                merge == "scd1" and case.earlier_versions
            ):
                continue
            contenders = [kind for kind in CONTENDERS[site.name] if kind.name in options.contenders]
            totals = set()
            for repeat in range(options.repeats):
                for kind in in_turn(contenders, repeat):
                    yield from _both_days(kind(site, case, merge), days, expected)
                    totals.add(site.sql(f"SELECT count(*) FROM {TABLE}")[0])
                if case is HEADLINE and site.name in ("postgres", "duckdb"):
                    yield f"{merge.upper()}, first load", "work", "floor", _first_load_floor(site, merge)
                if case is HEADLINE and site.name in ON_MYSQL and ByHand in contenders:
                    yield f"{merge.upper()}, first load", "work", "daily SQL", _first_load_by_daily_sql(site, merge)
            assert len(totals) == 1, f"The contenders keep different numbers of versions: {totals}"


def _both_days(contender, days, expected):
    site, case, label = contender.site, contender.case, contender.merge.upper()
    site.reset(older_format=contender.name == "SQLMesh")
    timings = []
    for number, source in enumerate(days):
        site.point_source_at(source)
        site.settle(*([contender.stored_table] if number else []))
        timings.append(contender.load(number, cold=case is HEADLINE and number > 0))
    assert site.fingerprint(contender.current_rows(), case.columns) == expected, f"{contender.name} has wrong rows"
    yield f"{label}, {case.name}", "work", contender.name, timings[-1].work
    if timings[-1].total:
        yield f"{label}, {case.name}", "with start-up", contender.name, timings[-1].total
    if case is HEADLINE:
        yield f"{label}, first load", "work", contender.name, timings[0].work


def _back_to_day_1(site):
    site.reset()
    site.point_source_at("day0")
    site.settle()


def _first_load_floor(site, merge):
    _back_to_day_1(site)
    return by_hand.timed(site, by_hand.bare_first_load(site.name, HEADLINE, merge))


def _first_load_by_daily_sql(site, merge):
    """A hand-written task sends the same UPDATE and INSERT on its first day as on any other."""
    _back_to_day_1(site)
    run_operators(site, ByHand(site, HEADLINE, merge).setup_task())
    return by_hand.timed(site, by_hand.merge(site.name, HEADLINE, merge, first=False))


def headline(site, options):
    yield from merges(site, options, [HEADLINE])


def shapes(site, options):
    chosen = [case for case in SHAPES if any(part in case.name for part in options.only)]
    # The expensive SELECT uses functions that MySQL spells otherwise.
    yield from merges(site, options, [case for case in chosen if not (case.expensive and site.name in ON_MYSQL)])


def routes(site, options):
    """The headline's two days as the operators route them, and again with a check that makes them stage."""
    rows = HEADLINE.rows(site.name, options.scale)
    site.fill({f"day{day}": HEADLINE.day(site.name, rows, day) for day in (1, 2)})
    ways = {Operators.name: {}, "staged": {"checks": {"anything": "1 = 1"}}}
    for merge in options.merges:
        for repeat in range(options.repeats):
            for name in in_turn([*ways], repeat):
                site.reset()
                site.point_source_at("day1")
                run_operators(site, Operators(site, HEADLINE, merge).setup_task())
                for day, case in ((1, "fill"), (2, "compare")):
                    site.settle(*[TABLE] * (day - 1))
                    yield (
                        f"{merge.upper()}, {case}",
                        "work",
                        name,
                        _time(site, merge, f"SELECT * FROM src.day{day}", **ways[name]),
                    )


def _start(site, action, select):
    """Make the table and load it once."""
    site.reset()
    writer = "scd1" if action == "delete" else action
    key = {"merge_key": "id"} if writer.startswith("scd") else {}
    setup = [("SetupTableOperator", {"sql": select, **key})] * (writer != "create")
    run_operators(site, *setup, (ACTIONS[writer], {"sql": select, **key}))
    site.settle(TABLE)


def _time(site, action, select, **arguments):
    key = {"merge_key": "id"} if action in ("scd1", "scd2", "delete") else {}
    return run_operators(site, (ACTIONS[action], {"sql": select, **key, **arguments})).work


def actions(site, options):
    rows = HEADLINE.rows(site.name, options.scale) // 2
    site.fill({"customer": HEADLINE.day(site.name, rows, 1)})
    everything = f"SELECT * FROM {SOURCE}"
    for action in ("create", "overwrite", "append", "delete"):
        select = f"SELECT id FROM {SOURCE} WHERE id % 10 = 0" if action == "delete" else everything
        live = f"SELECT * FROM {TABLE}" + (" WHERE delete_flag = 'N'" if action == "delete" else "")
        outcomes = set()
        for repeat in range(options.repeats):
            for name in in_turn([Operators.name, "by hand"], repeat):
                _start(site, action, everything)
                if name == Operators.name:
                    yield action, "work", name, _time(site, action, select)
                else:
                    yield action, "work", name, by_hand.timed(site, by_hand.simple(action, HEADLINE, select))
                outcomes.add(site.fingerprint(live, HEADLINE.columns))
        assert len(outcomes) == 1, f"{action} ends with different rows: {outcomes}"


def scaling(site, options):
    """Ten times the table under a small batch, ten times the rows, and a tiny load."""
    large = HEADLINE.rows(site.name, options.scale)
    sizes = {"ten times": large, "base": large // 10}
    days = {f"day{day}_{rows}": HEADLINE.day(site.name, rows, day) for rows in sizes.values() for day in (1, 2)}
    site.fill(days | {"batch": HEADLINE.day(site.name, 1000, 1), "tiny": HEADLINE.day(site.name, 100, 1)})
    columns = ", ".join(name for name in HEADLINE.columns if name not in ("id", "score"))
    for action in ("scd1", "scd2", "append", "delete"):
        for size, rows in sizes.items():
            _start(site, action, f"SELECT * FROM src.day1_{rows}")
            if action.startswith("scd"):
                yield (
                    f"{action}, ten times the rows",
                    "work",
                    size,
                    _time(site, action, f"SELECT * FROM src.day2_{rows}"),
                )
            for repeat in range(2 * options.repeats + 1):
                batch = f"SELECT id * 50 + {repeat} AS id, {columns}, -1 AS score FROM src.batch"
                yield (
                    f"{action}, 1,000 rows into a larger table",
                    "work",
                    size,
                    _time(site, action, batch, count_target=False),
                )
    for action in ACTIONS:
        _start(site, action, "SELECT * FROM src.tiny")
        for repeat in range(2 * options.repeats + 1):
            select = f"SELECT id, {columns}, {repeat} AS score FROM src.tiny"
            yield f"{action}, 100 rows", "work", Operators.name, _time(site, action, select)
    if site.name != "duckdb":
        for size, rows in sizes.items():
            _start(site, "scd2", f"SELECT * FROM src.day1_{rows}")
            yield (
                "scd2, ten times the rows",
                "worker's peak MB",
                size,
                _peak_megabytes(site, f"SELECT * FROM src.day2_{rows}"),
            )


def _peak_megabytes(site, select):
    task = ("Scd2MergeOperator", {"task_id": "merge", "table": TABLE, "sql": select, "merge_key": "id"})
    script = (
        "import os; os.environ['BENCH_CONN_TYPES'] = '[]'; "
        f"import with_operators as w; w.load({site.connection!r}, [{task!r}]); "
        "print(next(line for line in open('/proc/self/status') if line.startswith('VmHWM')).split()[1])"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=HERE / "workers", capture_output=True, check=True)
    return int(printed.stdout.split()[-1]) / 1024


def parsing(site, options):
    kinds = {
        Operators.name: lambda **common: Scd2MergeOperator(table=f"dw.{common['task_id']}", merge_key="id", **common),
        "SQLExecuteQueryOperator": SQLExecuteQueryOperator,
    }
    for repeat in range(5 * options.repeats):
        for name in in_turn([*kinds], repeat):
            started = time.perf_counter()
            with DAG("parsed", default_args={"conn_id": "warehouse"}):
                for number in range(500):
                    kinds[name](task_id=f"task_{number}", sql="SELECT * FROM source WHERE day = '{{ ds }}'")
            yield "building a DAG of 500 tasks", "work", name, time.perf_counter() - started


# name: (suite, the warehouses that it runs on)
SUITES = {
    "headline": (headline, ("postgres", "duckdb", *ON_MYSQL, "trino")),
    "shapes": (shapes, ("postgres", "duckdb", *ON_MYSQL)),
    "routes": (routes, ("postgres", "duckdb", *ON_MYSQL)),
    "actions": (actions, ("postgres", "duckdb")),
    "scaling": (scaling, ("postgres", "duckdb")),
    "parsing": (parsing, ("duckdb",)),
}
