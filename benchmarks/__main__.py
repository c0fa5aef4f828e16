"""Times the operators beside dbt, SQLMesh and hand-written SQL. docs/performance.md gives the method."""

import argparse
import json
import os
import tempfile
from pathlib import Path


def options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suites", nargs="+", default=["headline", "shapes", "actions", "scaling", "parsing"])
    parser.add_argument("--warehouses", nargs="+", default=["postgres", "duckdb"], help="also mysql, mariadb, trino")
    parser.add_argument("--contenders", nargs="+", default=["etl-craft", "dbt", "SQLMesh", "by hand"])
    parser.add_argument("--merges", nargs="+", default=["scd2", "scd1"])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of shapes' names")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every row count")
    return parser.parse_args()


def main(chosen, folder):
    os.environ["AIRFLOW_HOME"] = f"{folder}/airflow"  # before Airflow is imported
    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "WARNING"
    from benchmarks import report
    from benchmarks.contenders import OUTPUT
    from benchmarks.suites import SUITES
    from benchmarks.warehouse import Site
    from tests.support.servers import stop_all

    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "INFO"  # the workers log as tasks do
    samples = {name: [] for name in chosen.suites}
    for warehouse in chosen.warehouses:
        try:
            site = Site(warehouse, folder)
            for name in chosen.suites:
                suite, runs_on = SUITES[name]
                if warehouse in runs_on:
                    earlier = len(samples[name])
                    for sample in suite(site, chosen):  # one by one, so that an interrupted run keeps them
                        samples[name].append((warehouse, *sample))
                    print(f"\n{name}, median seconds\n\n{report.table(samples[name][earlier:])}", flush=True)
        finally:
            stop_all(folder)
            (OUTPUT / "samples.json").write_text(json.dumps(samples))
    (OUTPUT / "performance.svg").write_text(report.chart(samples.get("headline", [])))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="etl-craft-bench-") as scratch:
        Path(scratch).chmod(0o755)
        main(options(), scratch)
