"""What is refused before a warehouse is involved."""

import copy
import inspect
import pickle
import subprocess
import sys

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException

from airflow_etl_craft import SharedOptions
from airflow_etl_craft.audit import TaskRun
from airflow_etl_craft.errors import DefinitionError, LockTimeoutError
from airflow_etl_craft.operators import arguments
from airflow_etl_craft.testing import LocalRun
from tests.support.tables import OPERATORS, day


def define(action, **given):
    needs = {"conn_id": "warehouse", "table": "t", "sql": "SELECT 1", "merge_key": "id"}
    taken = inspect.signature(OPERATORS[action].__init__).parameters
    return OPERATORS[action](task_id="task", dag=DAG("dag"), **{k: v for k, v in needs.items() if k in taken} | given)


@pytest.mark.parametrize(
    ("action", "given", "why"),
    [
        ("append", {"table": "a.b.c.d"}, "is not a name"),
        ("append", {"table": "t; DROP TABLE x"}, "is not a name"),
        ("append", {"sql": " "}, "Give it some text"),
        ("append", {"sql": ["SELECT 1"]}, "Give it some text"),
        ("append", {"full_refresh": "maybe"}, "True or False"),
        ("append", {"parameters": "x"}, "a dict or a list"),
        ("append", {"checks": ["id > 0"]}, "a dict of names"),
        ("append", {"lock_timeout": -1}, "number of seconds"),
        ("append", {"announce": True}, "Choose from 'always'"),
        ("append", {"shared": {"writer": "a"}}, "no option 'writer'"),
        ("append", {"shared": {"where": "a = 1", "writer_id": "a"}}, "either where, or column and writer_id"),
        ("append", {"shared": {"writer_id": ""}}, "empty writer_id"),
        ("append", {"shared": {"writer_id": "x" * 513}}, "longer than 512"),
        ("append", {"shared": {"column": "row_id"}}, "audit column 'row_id'"),
        ("create", {"shared": True}, "cannot share it"),
        ("setup", {"setup_for": "DROP_TABLE"}, "Choose from OVERWRITE_TABLE"),
        ("scd1", {"merge_key": []}, "a column name, or a list"),
        ("delete", {"merge_key": None}, "a column name, or a list"),
        ("scd1", {"max_missing": 50}, "from 0 to 1"),
        ("scd1", {"delete_when": "op = 'D'"}, "needs sequence_column"),
        ("scd1", {"sequence_column": "at", "delete_missing": True}, "delete_missing cannot go with"),
        ("scd1", {"watermark": "at", "delete_missing": True}, "delete_missing cannot go with watermark"),
        ("append", {"lookback": 5}, "lookback needs watermark"),
        ("append", {"watermark": "at", "lookback": -1}, "not negative"),
        ("append", {"watermark": "at", "lookback": "3 days"}, "a timedelta or a number"),
        ("append", {"identified_by": "id"}, "identified_by needs watermark"),
        ("append", {"schema_evolution": {"add", "drop"}}, "a set out of 'add', 'widen', 'keep_missing'"),
        ("append", {"audit_prefix": "a b"}, "letters, digits and underscores"),
        ("create", {"audit_prefix": "_etl_"}, "neither a digit nor '_etl_'"),
        ("append", {"max_rejected": 10}, "from 0 to 1"),
        ("append", {"reject_table": "a b"}, "is not a name"),
        ("append", {"checks": {"a": {"check": "a > 0", "on_fail": "skip"}}}, "Choose from 'fail', 'warn', 'reject'"),
        ("append", {"checks": {"a": {"row_count": {"min": 1}, "on_fail": "reject"}}}, "Choose from 'fail', 'warn'."),
        ("append", {"checks": {"a": {"row_count": {"min": 2, "max": 1}}}}, "the smaller as min"),
        ("append", {"checks": {"a": {"uniq": "id"}}}, "give it one of check"),
        ("scd2", {"first_valid_from": "always"}, "a date or a time"),
        ("scd2", {"sequence_column": "at", "effective_at": "{{ ds }}"}, "effective_at cannot go with"),
        ("scd2", {"effective_at": "yesterday"}, "a date or a time"),
    ],
)
def test_mistakes_show_when_the_dag_is_parsed(action, given, why):
    with pytest.raises(DefinitionError, match=f"^{OPERATORS[action].action} .*{why}") as mistake:
        define(action, **given)
    assert isinstance(mistake.value, AirflowFailException)


@pytest.mark.parametrize(
    ("connection", "given", "why"),
    [
        ("sqlite:///x.db", {}, "'sqlite' are not supported. Use one of: duckdb, mysql, postgres, trino"),
        ("duckdb:///abs/w.duckdb", {}, "a load into memory would vanish"),
        ("duckdb://w", {"database": "other"}, "takes no database argument"),
    ],
)
def test_unusable_connections_are_refused(monkeypatch, connection, given, why):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", connection)
    with pytest.raises(DefinitionError, match=why):
        LocalRun().execute(define("create", **given))


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", "trino://127.0.0.1")
    monkeypatch.setitem(sys.modules, "airflow.providers.trino", None)
    with pytest.raises(DefinitionError, match=r"airflow-etl-craft\[trino\]"):
        LocalRun().execute(define("create"))


def test_a_file_in_another_encoding_is_named(tmp_path):
    (tmp_path / "rows.sql").write_text("SELECT 1", encoding="utf-16")
    task = define("create", sql="rows.sql")
    task.dag.template_searchpath = [str(tmp_path)]
    with pytest.raises(DefinitionError, match=r"'rows\.sql' is not UTF-8"):
        LocalRun().execute(task)


@pytest.mark.parametrize("written", ["2027-01-01", "2027-01-01 09:00:00+09:00", day(1).date(), day(1).naive()])
def test_times_without_a_zone_are_utc(written):
    assert arguments.moment(written, "effective_at") == day(1)


def test_shared_options_read_well():
    assert repr(SharedOptions(writer_id="eu")) == "SharedOptions(writer_id='eu')"
    assert arguments.shared(True) == arguments.shared({}) == SharedOptions()
    assert (SharedOptions().uses_writer_column, SharedOptions(where="a = 1").uses_writer_column) == (True, False)


def test_the_task_run_id_is_a_stored_format():
    assert TaskRun("dag", "task", "run", day(1)).id == "5dba803a03ca4b1f5e5e"
    assert TaskRun("dag", "task", "run", day(2)).id != TaskRun("dag", "task", "run", day(2), map_index=0).id


def test_operators_and_errors_survive_copying():
    assert copy.deepcopy(define("scd2", shared=SharedOptions(writer_id="eu"))).shared.writer_id == "eu"
    assert str(pickle.loads(pickle.dumps(LockTimeoutError()))) == str(LockTimeoutError())


def test_provider_discovery_and_parsing_import_nothing_heavy():
    script = (
        "import sys, airflow_etl_craft.provider; assert 'airflow' not in sys.modules\n"
        "import airflow_etl_craft.operators; assert not {'sqlglot', 'duckdb', 'trino'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
