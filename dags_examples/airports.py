"""Loads one snapshot of the airports table with all eight actions. `make demo` runs it on DuckDB.

Give each run its snapshot's date as the logical date, and the snapshots can be loaded in any order.
"""

from pathlib import Path

from airflow.sdk import DAG, Param

from airflow_etl_craft.operators import (
    AppendTableOperator,
    CreateTableOperator,
    DeleteRowsOperator,
    DropTableOperator,
    OverwriteTableOperator,
    Scd1MergeOperator,
    Scd2MergeOperator,
    SetupTableOperator,
)

FOLDER = Path(__file__).parent / "airports"
SNAPSHOTS = sorted(file.stem for file in FOLDER.glob("*.csv"))

STAGE = "staging.airport_{{ run_key }}"  # each run has its own, so runs may overlap
AIRPORTS = f"SELECT icao, iata, name, city, country, elevation, lat, lon, tz FROM {STAGE}"
PER_COUNTRY = f"SELECT country, count(*) AS airports FROM {STAGE} GROUP BY country"
SIZE = "SELECT DATE '{{ params.snapshot }}' AS snapshot, count(*) AS airports FROM " + STAGE
# It reads the files, because what dw.airport holds depends on which runs have landed so far.
ABSENT = f"SELECT icao FROM read_csv($files, all_varchar = true) EXCEPT SELECT icao FROM {STAGE}"

with DAG(
    "airports",
    doc_md=__doc__,
    default_args={"conn_id": "duckdb_file"},
    params={"snapshot": Param(SNAPSHOTS[0], enum=SNAPSHOTS)},
) as dag:
    stage = CreateTableOperator(
        task_id="stage",
        table=STAGE,
        sql="airports/snapshot.sql",
        parameters={"file": f"{FOLDER}/{{{{ params.snapshot }}}}.csv"},
        checks={"on the globe": "abs(lat) <= 90 AND abs(lon) <= 180"},
        allow_empty=False,
    )
    current = Scd1MergeOperator(task_id="current", table="dw.airport", sql=AIRPORTS, merge_key="icao")
    history = Scd2MergeOperator(
        task_id="history",
        table="dw.airport_history",
        sql=AIRPORTS,
        merge_key="icao",
        effective_at="{{ params.snapshot }}",
        delete_missing=True,
    )
    # The long way to say delete_missing=True.
    vanished = DeleteRowsOperator(
        task_id="vanished",
        table="dw.airport",
        sql=ABSENT,
        parameters={"files": f"{FOLDER}/*.csv"},
        merge_key="icao",
    )
    per_country = OverwriteTableOperator(task_id="per_country", table="dw.country", sql=PER_COUNTRY)
    size = AppendTableOperator(task_id="size", table="dw.snapshot_size", sql=SIZE)
    unstage = DropTableOperator(task_id="unstage", table=STAGE).as_teardown(setups=stage)

    for load in (current, history, per_country, size):
        setup = SetupTableOperator(task_id=f"setup_{load.task_id}", table=load.table, sql=load.sql)
        stage >> setup >> load >> unstage
    current >> vanished >> unstage
