"""Three real snapshots of 28,000 airports give the figures that comparing the files gives."""

import csv
import gzip
import itertools
import os
import random
from collections import Counter
from pathlib import Path

import pendulum
import pytest

from airflow_etl_craft.testing import LocalRun
from tests.resilience.date_order import Task, in_date_order
from tests.support.servers import ROOT
from tests.support.tables import MERGES, Table, counts

SNAPSHOTS = Path(os.environ.get("ETL_CRAFT_AIRPORTS", ROOT.parent / "shared/data/airports"))
# snapshot: (new or returning, of which returning, changed, gone, SCD1 rows, SCD2 rows)
FIGURES = {
    "2024-04-15": (28_186, 0, 0, 0, 28_186, 28_186),
    "2024-10-01": (52, 0, 65, 6, 28_238, 28_303),
    "2025-05-23": (36, 3, 91, 45, 28_271, 28_430),
}

pytestmark = [
    pytest.mark.skipif(not SNAPSHOTS.is_dir(), reason="set ETL_CRAFT_AIRPORTS to the full snapshots' folder"),
    pytest.mark.sampled,
]


def import_snapshot(wh, name):
    with gzip.open(SNAPSHOTS / f"{name}.csv.gz", "rt", newline="") as file:
        header, *rows = csv.reader(file)
    table = Table(wh, "s" + name.replace("-", "")).name
    values = [f"({', '.join(map(wh.text, row))})" for row in rows]
    wh.sql(
        f"CREATE TABLE {table} ({', '.join(f'{column} varchar(200)' for column in header)})",
        *(f"INSERT INTO {table} VALUES {', '.join(values[at : at + 2000])}" for at in range(0, len(values), 2000)),
    )
    return table, ", ".join(header), sorted(map(tuple, rows))


@pytest.mark.parametrize("deleting", ["by a delete task", "by delete_missing"])
def test_the_snapshots_give_the_known_figures(wh, deleting):
    wh.create_schema()
    tables = {merge: Table(wh, merge) for merge in MERGES}
    for name, (new, returning, changed, gone, *totals) in FIGURES.items():
        source, columns, rows = import_snapshot(wh, name)
        for merge, total in zip(MERGES, totals, strict=True):
            t = tables[merge]
            result = t.start(merge, f"SELECT * FROM {source}", merge_key="icao", delete_missing="missing" in deleting)
            deleted = result["deleted_rows"]
            if "task" in deleting:
                vanished = f"SELECT icao FROM {t.name} EXCEPT SELECT icao FROM {source}"
                deleted = counts(t.load("delete", vanished, merge_key="icao")).get("deleted", 0)
            written = (new - returning, changed + returning) if merge == "scd1" else (new + changed, changed)
            assert (result["inserted_rows"], result["updated_rows"], deleted) == (*written, gone)
            assert (result["source_rows"], result["target_rows"]) == (len(rows), total)
            assert t.live(merge, columns) == rows


def rows_in_date_order(merge, snapshots, delete_missing):
    """Work out from the files what a table holds: each row's values, then its flag, and in SCD2 its interval."""
    tasks = [
        Task(pendulum.parse(name), "load", rows, delete_missing=delete_missing) for name, rows in snapshots.items()
    ]
    return Counter(
        (*row.value, "NY"[row.deleted], *((row.starts, row.ends, "NY"[row.ends is None]) if merge == "scd2" else ()))
        for rows in in_date_order(merge, tasks).values()
        for row in rows
    )


@pytest.mark.timeout(0)
def test_every_order_of_the_snapshots_gives_the_same_table(request, wh):
    wh.create_schema()
    selects, snapshots = {}, {}
    for name in FIGURES:
        source, columns, rows = import_snapshot(wh, name)
        key = columns.split(", ").index("icao")
        selects[name], snapshots[name] = f"SELECT * FROM {source}", {row[key]: row for row in rows}
    orders = list(itertools.permutations(FIGURES))
    if wh.name in ("trino", "mysql", "mariadb") and not request.config.getoption("thorough"):
        orders = [random.Random(request.config.getoption("sample_seed")).choice(orders[1:])]

    for merge, delete_missing in itertools.product(MERGES, (True, False)):
        expected = rows_in_date_order(merge, snapshots, delete_missing)
        audit = "delete_flag, valid_from, valid_to, active_flag" if merge == "scd2" else "delete_flag"
        for number, order in enumerate(orders):
            t = Table(wh, f"{merge}_{delete_missing:d}_{number}")
            t.set_up(merge, selects[order[0]], merge_key="icao")
            for name in order:
                dated = {"effective_at": name} if merge == "scd2" else {}
                run = LocalRun(name, pendulum.parse(name))
                t.load(merge, selects[name], run, merge_key="icao", delete_missing=delete_missing, **dated)
            found = Counter(wh.sql(f"SELECT {columns}, {audit} FROM {t.name}"))
            lacking, surplus = (list(rows)[:3] for rows in (expected - found, found - expected))
            assert (lacking, surplus) == ([], []), f"{merge} with {delete_missing=}, loaded as {order}"
