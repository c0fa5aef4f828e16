"""LoadGroup: what a folder of SQL becomes, and what is refused when the DAG is parsed."""

from datetime import date, timedelta

import pytest
from airflow.sdk import DAG

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.groups import LoadGroup
from airflow_etl_craft.operators import CreateTableOperator, Scd2MergeOperator
from tests.support.tables import Table, run_of

DIMENSION = """/* etl-craft
action: SCD2_MERGE
merge_key: id
first_valid_from: 1900-01-01
*/
-- café
SELECT * FROM {{ ref('staging.customer') }};
"""


@pytest.fixture
def group(tmp_path):
    def make(files, **defaults):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with DAG("dag"):
            return LoadGroup("all", tmp_path, **{"conn_id": "warehouse", **defaults})

    return make


def test_each_file_is_an_ordinary_operator(group):
    files = {
        "staging/customer.sql": "SELECT 1 AS id",
        "dw/customer.sql": DIMENSION,
        "dw/notes.md": "",
        "dw/._x.sql": b"\0",
    }
    loads = group(files, schema_prefix="dev_", retries=3, max_missing=0.2).loads
    stage, merge = loads["staging.customer"], loads["dw.customer"]
    assert (type(stage), type(merge), len(loads)) == (CreateTableOperator, Scd2MergeOperator, 2)
    assert (merge.task_id, merge.table, merge.upstream_task_ids) == (
        "all.dw.customer",
        "dev_dw.customer",
        {stage.task_id},
    )
    assert merge.sql == "-- café\nSELECT * FROM dev_staging.customer;"
    assert (merge.create_if_missing, merge.first_valid_from, merge.max_missing, stage.retries) == (
        True,
        date(1900, 1, 1),
        0.2,
        3,
    )


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + DIMENSION.replace("\n", "\r\n"),
        DIMENSION.replace("\n", "\r"),
        "-- A licence\n\n/* and a note */\n" + DIMENSION,
        DIMENSION.replace("\n", "  \n    "),
        DIMENSION.replace("/* etl-craft", "/*\nETL-Craft").replace("SCD2_MERGE", "scd2_merge"),
        '-- etl-craft\n-- action: SCD2_MERGE\n-- merge_key:\n--   - id\n\nSELECT * FROM {{ref("Staging.Customer")}}',
        "/* etl-craft {action: SCD2_MERGE, merge_key: id} */ SELECT * FROM {{- ref ( 'customer' ) -}} AS c",
    ],
)
def test_a_file_works_however_it_is_saved(group, saved):
    merge = group({"staging/customer.sql": "SELECT 1", "dw/person.SQL": saved}).loads["dw.person"]
    assert (merge.action, merge.merge_key in ("id", ["id"])) == ("SCD2_MERGE", True)
    assert "FROM staging.customer" in " ".join(merge.sql.split())
    assert merge.upstream_task_ids == {"all.staging.customer"}


def test_refs_are_read_as_jinja_reads_them(group):
    sql = """/* etl-craft
    action: APPEND_TABLE
    watermark: id
    lookback: 90 minutes
    reject_table: bin
    checks:
      known: {check: "id IN (SELECT id FROM {{ ref('a.two') }})", on_fail: reject}
    */
    {# {{ ref('a.gone') }} #}{% set one = ref('a.one') %}SELECT ref('x') FROM {{ one }}
    {%- raw %}{{ ref('no') }}{% endraw %}"""
    files = {
        "a/one.sql": "SELECT 1",
        "a/two.sql": "SELECT 1",
        "b/t.sql": sql,
        "b/u.sql": "FROM {{ ref('b.t_rejected') }}",
    }
    loads = group(files, schema_prefix="dev_").loads
    load = loads["b.t"]
    assert load.get_template_env().from_string(load.sql).render() == "SELECT ref('x') FROM dev_a.one{{ ref('no') }}"
    assert (load.upstream_task_ids, load.lookback) == ({"all.a.one", "all.a.two"}, timedelta(minutes=90))
    assert (loads["b.u"].sql, loads["b.u"].upstream_task_ids) == ("FROM dev_b.bin", {"all.b.t"})


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ("SELECT * FROM {{ ref('dw.custmer') }}", "names no file of the folder. Did you mean 'dw.customer'"),
        ("SELECT * FROM {{ ref('customer') }}", "may mean any of"),
        ("SELECT * FROM {{ ref(params.name) }}", "one name in quotes"),
        ("SELECT * FROM {{ ref('dw.bad') }}", "in a circle"),
        ("SELECT {% if %}", "the template is broken"),
        (
            "/* etl-craft\naction: SCD1_MERGE\nmerge_keys: id\n*/ SELECT 1",
            "takes no 'merge_keys'. Did you mean 'merge_key'",
        ),
        ("/* etl-craft\nacton: SCD1_MERGE\n*/ SELECT 1", "Did you mean 'action'"),
        ("/* etl-craft\nmerge_key: id\n*/ SELECT 1", "CREATE_TABLE, the default action, takes no 'merge_key'"),
        ("/* etl-craft\naction: MERGE\n*/ SELECT 1", "Choose from"),
        ("/* etl-craft\naction: SCD1_MERGE\n*/ SELECT 1", "merge_key"),
        ("/* etl-craft\nallow_empty: perhaps\n*/ SELECT 1", "True or False"),
        ("/* etl-craft\nretry_delay: soon\n*/ SELECT 1", "a number and a unit"),
        ("/* etl-craft\naction: CREATE_VIEW\naction: CREATE_TABLE\n*/ SELECT 1", "given twice"),
        ("/* etl-craft\ndry_run: {{ params.dry }}\n*/ SELECT 1", "quotes around a template"),
        ("/* etl-craft\ndoc: !!python/object/apply:os.getcwd []\n*/ SELECT 1", "not YAML in its line 2"),
        ("/* etl-craft\ndoc: &a [1]\ndoc_md: *a\n*/ SELECT 1", "alias"),
        ("/* etl-craft\ndoc: " + "x" * 70_000 + "\n*/ SELECT 1", "longer than"),
        ("/* etl-craft\naction SCD1_MERGE\n*/ SELECT 1", "does not name arguments"),
        ("/* etl-craft\naction: CREATE_VIEW\nSELECT 1", "unclosed"),
        ("SELECT 1\n/* etl-craft\naction: CREATE_VIEW\n*/", "before the SELECT"),
        ("/* etl-craft\naction: CREATE_VIEW\n*/\n", "holds no SELECT"),
        ("SELECT 'é'".encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda given: str(given)[:50],
)
def test_a_mistake_names_its_file(group, content, why):
    with pytest.raises(DefinitionError, match=why) as mistake:
        group({"staging/customer.sql": "SELECT 1", "dw/customer.sql": DIMENSION, "dw/bad.sql": content})
    assert "dw/bad.sql" in str(mistake.value)


@pytest.mark.parametrize(
    ("files", "defaults", "why"),
    [
        ({}, {}, "holds no <schema>/<table>.sql"),
        ({"loose.sql": "SELECT 1"}, {}, "loose.sql: a file must be <schema>/<table>.sql"),
        ({"dw/t copy.sql": "SELECT 1"}, {}, "t copy.sql: a file must be"),
        ({"dw/t.sql": "SELECT 1", "dw/T.sql": "SELECT 1"}, {}, "is for the same table"),
        ({"a/x.sql": "FROM {{ ref('y') }}", "a/y.sql": "FROM {{ ref('x') }}"}, {}, r"circle: .*x.sql -> .*y.sql -> "),
        ({"dw/t.sql": "SELECT 1"}, {"conn": "x"}, "LoadGroup takes no 'conn'"),
        ({"dw/t.sql": "SELECT 1"}, {"schema_prefix": "a b"}, "schema_prefix is 'a b'"),
    ],
)
def test_a_mistake_in_the_folder_is_refused(group, files, defaults, why):
    with pytest.raises(DefinitionError, match=why):
        group(files, **defaults)


@pytest.mark.only("duckdb")
def test_a_file_that_has_lost_its_comment_does_not_replace_history(group, wh):
    def run(text):
        made = group({"dw/t.sql": text + wh.select([(1, "a")])}, conn_id=wh.conn_id, schema_prefix="{{ 'dev' }}_")
        return run_of(1).execute(made.loads["dw.t"])

    t = Table(wh)
    t.name = run("/* etl-craft\naction: SCD2_MERGE\nmerge_key: id\n*/")["table"]
    with t.refuses("dev_dw.t: the table was made for appends or merges", DefinitionError):
        run("")
    run("/* etl-craft\naction: CREATE_TABLE\n*/")
    assert run("")["deleted_rows"] == 1
