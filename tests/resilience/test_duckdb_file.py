"""DuckDB reads a file's header before it locks it, so a process that is slow in between works from an old one."""

import json
import subprocess
import sys
from contextlib import contextmanager

import duckdb
import pytest

from tests.support.servers import ROOT, UnavailableError, program, wait_until

pytestmark = pytest.mark.only("duckdb")

APPEND = """
import json, sys
from tests.support.tables import Table, run_of
from tests.support.warehouses import DuckDB
Table(DuckDB("duckdb", json.loads(sys.argv[1]), sys.argv[2])).load("append", [(2, "slow")], run_of(2))
"""


@pytest.fixture
def slow_opener(wh, missing, tmp_path):
    """Run an append in another process, which pauses between reading the header and taking DuckDB's lock."""
    try:
        strace = program("strace")
    except UnavailableError as error:
        missing(str(error))
    trace = tmp_path / "trace"
    pausing = [strace, "-f", "--seccomp-bpf", "-o", trace, "-P", wh.connection["host"], "-e", "trace=fcntl"]
    pausing += ["-e", "inject=fcntl:delay_enter=4s:when=1"]

    @contextmanager
    def paused():
        command = [*pausing, sys.executable, "-c", APPEND, json.dumps(wh.connection), wh.schema]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as process:
            wait_until(lambda: "F_SETLK" in trace.read_text(), "the pause", pause=0.02)
            yield
        assert process.returncode == 0

    return paused


def test_a_load_that_comes_during_anothers_opening_is_not_lost(t, slow_opener):
    t.start("append", [(1, "first")])
    with slow_opener():
        t.load("append", [(3, "rival")])
    assert t.rows() == [(1, "first"), (2, "slow"), (3, "rival")]


def test_another_programs_commit_during_the_opening_is_not_lost(t, wh, slow_opener):
    t.start("append", [(1, "first")])
    with slow_opener(), duckdb.connect(wh.connection["host"]) as other:
        other.execute(f"INSERT INTO {t.name} (id, val) VALUES (3, 'other')")
    assert t.rows() == [(1, "first"), (2, "slow"), (3, "other")]
