"""A real Airflow on loopback, started with the commands and settings of docker-compose.yaml."""

import json
import os
import subprocess
import sys
import uuid
from datetime import datetime
from urllib.parse import quote

import psycopg
import requests
import yaml

from tests.support import servers
from tests.support.servers import ROOT, wait_until

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yaml").read_text())
PASSWORD = "admin"


class Cluster:
    def __init__(self, folder, postgres):
        self.home = servers.Home(folder)
        self.url = f"http://127.0.0.1:{servers.free_port()}"
        self.postgres_port = postgres["port"]
        self.databases = {name: f"{name}_{uuid.uuid4().hex[:8]}" for name in ("airflow", "warehouse")}
        self.lineage_file = self.home.path / "lineage.jsonl"
        self.env = {**os.environ, **self._settings()}
        self.http = requests.Session()

    def _settings(self):
        native = {
            "metadata:5432/airflow": f"127.0.0.1:{self.postgres_port}/{self.databases['airflow']}",
            "warehouse:5432/warehouse": f"127.0.0.1:{self.postgres_port}/{self.databases['warehouse']}",
            "http://127.0.0.1:8080": self.url,
            "http://api-server:8080": self.url,
            "/opt/airflow/dags": str(ROOT / "dags_examples"),
            "/opt/airflow/logs": str(self.home.path),
        }
        settings = json.dumps(COMPOSE["x-airflow"]["environment"])
        for in_a_container, here in native.items():
            settings = settings.replace(in_a_container, here)
        bundle = "airflow.dag_processing.bundles.local.LocalDagBundle"
        folders = {"examples": ROOT / "dags_examples", "tests": ROOT / "tests/airflow/dags"}
        return json.loads(settings) | {
            "AIRFLOW_HOME": str(self.home.path),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": self.url.rpartition(":")[2],
            "AIRFLOW__CORE__MP_START_METHOD": "fork",  # or each of the executor's workers would import Airflow anew
            "AIRFLOW__CORE__PARALLELISM": "32",  # Airflow's default
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "False",  # so that there is such a thing as signed out
            "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(
                [{"name": name, "classpath": bundle, "kwargs": {"path": str(path)}} for name, path in folders.items()]
            ),
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
            "AIRFLOW__OPENLINEAGE__SELECTIVE_ENABLE": "True",
            "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(
                {"type": "file", "log_file_path": str(self.lineage_file), "append": True}
            ),
        }

    def start(self):
        with psycopg.connect(f"postgresql://etl@127.0.0.1:{self.postgres_port}/postgres", autocommit=True) as server:
            for database in self.databases.values():
                server.execute(f"CREATE DATABASE {database}")
        (self.home.path / "simple_auth_manager_passwords.json.generated").write_text(json.dumps({"admin": PASSWORD}))
        self.command(*COMPOSE["services"]["migrate"]["command"][1:])
        for name in ("api-server", "dag-processor", "scheduler"):
            command = COMPOSE["services"][name]["command"]
            self.home.spawn(sys.executable, "-m", *command, env=self.env, log=f"{name}.log")
        login = {"username": "admin", "password": PASSWORD}
        token = wait_until(
            lambda: requests.post(f"{self.url}/auth/token", json=login).json()["access_token"], "the API"
        )
        self.http.headers["Authorization"] = f"Bearer {token}"

    def command(self, *words):
        done = subprocess.run([sys.executable, "-m", "airflow", *words], env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def api(self, method, path, **body):
        where = {"params": body} if method == "GET" else {"json": body}
        response = self.http.request(method, f"{self.url}/api/v2/{path}", timeout=60, **where)
        assert response.ok, response.text
        return response.json()

    def warehouse(self):
        address = f"postgresql://etl@127.0.0.1:{self.postgres_port}/{self.databases['warehouse']}"
        return psycopg.connect(address, autocommit=True)

    def sql(self, statement):
        with self.warehouse() as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def unpause(self, dag_id):
        wait_until(lambda: self.api("PATCH", f"dags/{dag_id}", is_paused=False), f"DAG {dag_id}")

    def trigger(self, dag_id, day=None, **conf):
        self.unpause(dag_id)
        when = day and f"2025-01-{day:02}T00:00:00Z"
        run = self.api("POST", f"dags/{dag_id}/dagRuns", logical_date=when, run_after=when, conf=conf)
        return Run(self, dag_id, run["dag_run_id"])

    def backfill(self, dag_id, first_day, last_day, **options):
        self.unpause(dag_id)
        dates = {"from_date": f"2025-01-{first_day:02}T00:00:00Z", "to_date": f"2025-01-{last_day:02}T00:00:00Z"}
        self.api("POST", "backfills", dag_id=dag_id, **dates, **options)

    def ended_runs(self, dag_id, count):
        """Wait until so many runs have ended, well or badly, and return all the DAG's runs."""

        def have_ended():
            return self.api("GET", f"dags/{dag_id}/dagRuns", state=["success", "failed"])["total_entries"] >= count

        wait_until(have_ended, f"{count} runs of {dag_id} to end", seconds=540, pause=2)
        return self.runs(dag_id)

    def runs(self, dag_id):
        found = self.api("GET", f"dags/{dag_id}/dagRuns", order_by="run_after")["dag_runs"]
        return [Run(self, dag_id, run["dag_run_id"]) for run in found]


class Run:
    def __init__(self, cluster, dag_id, run_id):
        self.cluster, self.dag_id, self.run_id = cluster, dag_id, run_id
        self.path = f"dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"

    def date(self, name):
        return datetime.fromisoformat(self.cluster.api("GET", self.path)[name])

    def tasks(self):
        return self.cluster.api("GET", f"{self.path}/taskInstances")["task_instances"]

    def events(self):
        query = {"source_dag_id": self.dag_id, "source_run_id": self.run_id}
        return self.cluster.api("GET", "assets/events", **query)["asset_events"]

    def task(self, task_id):
        return self.cluster.api("GET", f"{self.path}/taskInstances/{task_id}")

    def wait(self, expected="success"):
        def ended():
            return (state := self.cluster.api("GET", self.path)["state"]) in ("success", "failed") and state

        state = wait_until(ended, f"{self.path} to end", seconds=240, pause=0.5)
        assert state == expected, self.logs()[-6000:]
        return self

    def wait_for(self, task_id, state):
        wait_until(lambda: self.task(task_id)["state"] == state, f"{task_id} to be {state}", pause=0.5)

    def clear(self, *task_ids):
        chosen = {"task_ids": task_ids} if task_ids else {}
        path = f"dags/{self.dag_id}/clearTaskInstances"
        self.cluster.api("POST", path, dag_run_id=self.run_id, dry_run=False, only_failed=False, **chosen)
        return self

    def mark(self, task_id, state):
        self.cluster.api("PATCH", f"{self.path}/taskInstances/{task_id}", new_state=state)

    def result(self, task_id, **where):
        path = f"{self.path}/taskInstances/{task_id}/xcomEntries/return_value"
        return self.cluster.api("GET", path, **where)["value"]

    def logs(self, task_id="*"):
        folder = self.cluster.home.path / f"logs/dag_id={self.dag_id}/run_id={self.run_id}"
        return "".join(file.read_text() for file in sorted(folder.glob(f"task_id={task_id}/**/*.log")))
