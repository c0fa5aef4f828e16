"""Three real snapshots of 28,000 airports give the figures that comparing the files gives."""

import csv
import gzip
import os
from pathlib import Path

import pytest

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
