"""A process for each earlier release, which `make test` installs from git."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import ROOT

HERE = Path(__file__).parent
RELEASES = dict(line.split() for line in (HERE / "releases.txt").read_text().splitlines() if not line.startswith("#"))


@pytest.fixture(scope="session", params=RELEASES, ids=RELEASES.get)
def released(request, missing, tmp_path_factory):
    """A function that has an earlier release perform a request of worker.py."""
    folder = ROOT / ".releases" / request.param
    if not (folder / ".installed").exists():
        missing(f"Release {RELEASES[request.param]} is not installed. Run: make releases")
    [origin] = folder.glob("*.dist-info/direct_url.json")
    assert json.loads(origin.read_text())["vcs_info"]["commit_id"] == request.param

    with (tmp_path_factory.mktemp("release") / "log").open("w") as log:
        worker = subprocess.Popen(
            [sys.executable, HERE / "worker.py"],
            env={**os.environ, "PYTHONPATH": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )

    def reply():
        line = worker.stdout.readline()
        assert line, Path(log.name).read_text()
        return json.loads(line)

    def perform(asked):
        connections = {name: value for name, value in os.environ.items() if name.startswith("AIRFLOW_CONN_")}
        print(json.dumps([connections, asked]), file=worker.stdin, flush=True)
        failure = reply()
        assert not failure, failure

    with worker:
        try:
            assert Path(reply()) == folder / "airflow_etl_craft/__init__.py"
            yield perform
        finally:
            worker.kill()  # closing its input is not enough if a test has forked since
