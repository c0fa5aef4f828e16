"""Four ways to do the same merge: our operators, dbt, SQLMesh, and SQL written by hand."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from benchmarks import by_hand

HERE = Path(__file__).parent
OUTPUT = HERE.parent / ".bench"
TABLE, SOURCE = "dw.customer", "src.customer"


@dataclass(frozen=True)
class Timing:
    work: float
    total: float | None = None  # with the start-up of a new process


class Worker:
    """A process with a contender already imported."""

    def __init__(self, name, conn_type):
        python = sys.executable if name == "operators" else OUTPUT / name / "bin/python"
        with (OUTPUT / f"{name}.log").open("a") as log:
            self.process = subprocess.Popen(
                [python, HERE / "workers/serve.py", name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env={**os.environ, "BENCH_CONN_TYPES": json.dumps([conn_type])},
            )

    def ask(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["seconds"]


WORKERS = {}


def ask(name, site, request, *, cold=False):
    started = time.perf_counter()
    which = (name, site.connection["conn_type"])
    if cold:
        worker = Worker(*which)
        timing = Timing(worker.ask(request), time.perf_counter() - started)
        worker.process.communicate()
        return timing
    if which not in WORKERS:
        WORKERS[which] = Worker(*which)
    return Timing(WORKERS[which].ask(request))


def run_operators(site, *tasks, cold=False):
    tasks = [(name, {"task_id": name, "table": TABLE, **arguments}) for name, arguments in tasks]
    return ask("operators", site, {"connection": site.connection, "tasks": tasks}, cold=cold)


@dataclass
class Contender:
    site: object
    case: object
    merge: str  # "scd1" or "scd2"

    def setup_task(self):
        arguments = {"sql": self.case.select(SOURCE), "merge_key": self.case.key, "setup_for": f"{self.merge}_merge"}
        return "SetupTableOperator", arguments

    @property
    def stored_table(self):
        return TABLE

    def current_rows(self):
        return f"SELECT * FROM {TABLE}" + (f" WHERE {self.is_current}" if self.merge == "scd2" else "")


class Operators(Contender):
    name = "etl-craft"
    is_current = "active_flag = 'Y'"

    def load(self, number, cold):
        select = self.case.select(SOURCE, deduplicated=False)
        operator = f"{self.merge.capitalize()}MergeOperator"
        tasks = [(operator, {"sql": select, "merge_key": self.case.key, **self.case.arguments})]
        if number == 0:
            name, arguments = self.setup_task()
            tasks.insert(0, (name, {**arguments, "shared": self.case.arguments.get("shared")}))
        return run_operators(self.site, *tasks, cold=cold)


class ByHand(Contender):
    """The same table and index as the operators, but no checks, counts or locks."""

    name = "by hand"
    is_current = "active_flag = 'Y'"

    def load(self, number, cold):
        if number == 0:
            run_operators(self.site, self.setup_task())
        return Timing(by_hand.timed(self.site, by_hand.merge(self.site.name, self.case, self.merge, first=number == 0)))


class Peer(Contender):
    def write_project(self, files):
        self.project = OUTPUT / f"{self.name.lower()}_project"
        shutil.rmtree(self.project, ignore_errors=True)
        for name, content in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(content if isinstance(content, str) else yaml.safe_dump(content))


class Dbt(Peer):
    name = "dbt"
    is_current = "dbt_valid_to IS NULL"

    def load(self, number, cold):
        if number == 0:
            self.write_project(self.files())
        command = "snapshot" if self.merge == "scd2" else "run"
        return ask("dbt", self.site, {"project": str(self.project), "command": command}, cold=cold)

    def files(self):
        given, key = self.site.connection, list(self.case.key)
        server = {"host": given["host"], "port": given.get("port"), "user": "etl"}
        target = {
            "duckdb": {"path": given["host"]},
            "postgres": {**server, "password": "", "dbname": "postgres"},
            "trino": {**server, "method": "none", "database": "lake"},
        }[self.site.name]
        config = {"unique_key": key if len(key) > 1 else key[0]}
        config |= {"indexes": [{"columns": key}]} if self.site.name == "postgres" else {}
        if self.merge == "scd2":
            config |= {"strategy": "check", "check_cols": [name for name in self.case.columns if name not in key]}
        else:
            config |= {"materialized": "incremental", "incremental_strategy": "merge"}
        settings = ", ".join(f"{name}={value!r}" for name, value in config.items())
        node = f"{{{{ config({settings}) }}}}\n{self.case.select(SOURCE)}"
        snapshot = f"{{% snapshot customer %}}\n{node}\n{{% endsnapshot %}}"
        files = {"snapshots/customer.sql": snapshot} if self.merge == "scd2" else {"models/customer.sql": node}
        if self.site.name == "trino":  # as dbt-trino's docs advise for Iceberg
            files["macros/now.sql"] = "{% macro trino__current_timestamp() %}current_timestamp(6){% endmacro %}"
        outputs = {"bench": {"type": self.site.name, "schema": "dw", **target}}
        return files | {
            "dbt_project.yml": {"name": "bench", "profile": "bench"},
            "profiles.yml": {"bench": {"target": "bench", "outputs": outputs}},
        }


class SqlMesh(Peer):
    name = "SQLMesh"
    is_current = "valid_to IS NULL"

    def load(self, number, cold):
        if number == 0:
            self.write_project(self.files())
        when = f"2025-01-{number + 2:02} 01:00:00"
        request = {"project": str(self.project), "first": number == 0, "execution_time": when}
        timing = ask("sqlmesh", self.site, request, cold=cold)
        if number == 0 and self.site.name == "postgres":
            self.site.sql(f"CREATE INDEX ON {self.stored_table} ({', '.join(self.case.key)})")
        return timing

    @property
    def stored_table(self):
        found = self.site.sql("SELECT table_name FROM information_schema.tables WHERE table_schema = 'sqlmesh__dw'")
        return f"sqlmesh__dw.{found[0][0]}"

    def files(self):
        given, key = self.site.connection, ", ".join(self.case.key)
        connection = {
            "duckdb": {"database": given["host"]},
            "postgres": {
                "host": given["host"],
                "port": given.get("port"),
                "user": "etl",
                "password": "",
                "database": "postgres",
            },
        }[self.site.name]
        compared = ", ".join(name for name in self.case.columns if name not in self.case.key)
        kind = {
            "scd1": f"INCREMENTAL_BY_UNIQUE_KEY (unique_key ({key}))",
            "scd2": f"SCD_TYPE_2_BY_COLUMN (unique_key ({key}), columns [{compared}])",
        }[self.merge]
        described = "SELECT column_name, data_type FROM information_schema.columns WHERE table_schema = 'src'"
        types = dict(self.site.sql(f"{described} AND table_name = 'customer'")) | {"balance": "decimal(12, 2)"}
        columns = ", ".join(f"{name} {types[name]}" for name in self.case.columns)
        model = f"MODEL (name {TABLE}, kind {kind}, start '2025-01-01', cron '@daily', columns ({columns}));"
        return {
            "models/customer.sql": f"{model}\n{self.case.select(SOURCE)}",
            "config.yaml": {
                "gateways": {"bench": {"connection": {"type": self.site.name, **connection}}},
                "model_defaults": {"dialect": self.site.name},
                "disable_anonymized_analytics": True,
            },
        }


CONTENDERS = {
    "postgres": (Operators, Dbt, SqlMesh, ByHand),
    "duckdb": (Operators, Dbt, SqlMesh, ByHand),
    "mysql": (Operators, ByHand),
    "mariadb": (Operators, ByHand),
    "trino": (Operators, Dbt),
}
