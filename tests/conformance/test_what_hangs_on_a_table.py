"""Foreign keys, triggers, policies and settings: each is kept and obeyed, or the load is refused."""

import re

import pytest

from airflow_etl_craft.errors import DefinitionError
from tests.support.tables import MERGES, Table, counts, run_of

servers = pytest.mark.only("postgres", "mysql", "mariadb")
postgres, mysql = pytest.mark.only("postgres"), pytest.mark.only("mysql", "mariadb")
ROWS = [(1, "a"), (2, "b")]


def add_child(t, on_delete, name="child"):
    child = Table(t.wh, name) if "." not in name else Table(t.wh)
    child.name = name if "." in name else child.name
    id_type = "integer" if t.wh.name in ("postgres", "mariadb") else "bigint"
    t.wh.sql(
        f"CREATE UNIQUE INDEX by_id ON {t.name} (id)",
        f"CREATE TABLE {child.name} (n int PRIMARY KEY, id {id_type}, CONSTRAINT to_parent FOREIGN KEY (id) "
        f"REFERENCES {t.name} (id) ON DELETE {on_delete})",
        f"INSERT INTO {child.name} VALUES (7, 1)",
    )
    return child


def add_trigger(t, event, column, value):
    """Make a trigger that sets a column of each row that is written."""
    if t.wh.name != "postgres":
        t.wh.sql(
            f"CREATE TRIGGER {t.wh.schema}.sets BEFORE {event} ON {t.name} FOR EACH ROW SET NEW.{column} = {value}"
        )
    else:
        add_postgres_trigger(t, event, f"NEW.{column} = {value}; RETURN NEW")


def add_postgres_trigger(t, event, body, on=None):
    function = f"{t.wh.schema}.sets()"
    t.wh.sql(
        f"CREATE FUNCTION {function} RETURNS trigger AS $$ BEGIN {body}; END $$ LANGUAGE plpgsql",
        f"CREATE TRIGGER sets BEFORE {event} ON {on or t.name} FOR EACH ROW EXECUTE FUNCTION {function}",
    )


@servers
@pytest.mark.parametrize("on_delete", ["CASCADE", "SET NULL", "RESTRICT"])
@pytest.mark.parametrize("action", ["create", "overwrite", "append", "scd1"])
def test_reloading_a_parent_spares_its_children(t, action, on_delete):
    t.start(action, ROWS, run_of(1))
    child = add_child(t, on_delete)
    with t.refuses(f"refer to them by foreign key to_parent of {child.name}.*Scd1MergeOperator", DefinitionError):
        t.load(action, ROWS, run_of(1), **({"full_refresh": True} if action == "scd1" else {}))
    assert child.rows("n, id") == [(7, 1)]


@servers
def test_a_batch_that_no_child_refers_to_is_replaced(t):
    t.start("append", ROWS, run_of(1))
    child = add_child(t, "CASCADE")
    for val in ("c", "C"):
        t.load("append", [(3, val)], run_of(2))
    assert (t.rows(), child.rows("n, id")) == ([*ROWS, (3, "C")], [(7, 1)])


@postgres
def test_a_foreign_key_checked_at_the_commit_allows_an_overwrite(t):
    t.start("overwrite", ROWS)
    child = add_child(t, "NO ACTION DEFERRABLE INITIALLY DEFERRED")
    t.load("overwrite", [(1, "A")])
    assert (t.rows(), child.rows("n, id")) == ([(1, "A")], [(7, 1)])


@mysql
@pytest.mark.parametrize("action", ["create", "overwrite"])
def test_children_that_the_user_cannot_see_are_spared_too(t, wh, action, limited_user):
    t.start(action, ROWS)
    wh.sql(f"CREATE DATABASE {wh.schema}_unseen")
    child = add_child(t, "CASCADE", f"{wh.schema}_unseen.child")
    t.load(action, [(1, "A")], conn_id=limited_user)
    assert (t.rows(), child.rows("n, id"), wh.tables()) == ([(1, "A")], [(7, 1)], ["t"])


@servers
@pytest.mark.parametrize(("action", "stamp"), [("overwrite", "update_date"), ("append", "create_date")])
def test_a_trigger_that_sets_the_time_loses_no_rows(t, action, stamp, limited_user):
    t.start(action, ROWS, run_of(1))
    add_trigger(t, "INSERT", stamp, "NOW()")
    result = t.load(action, [(3, "c")], run_of(1), conn_id=limited_user)
    assert (t.rows(), result["target_rows"], counts(result)) == ([(3, "c")], 1, {"inserted": 1, "deleted": 2})


@postgres
def test_a_trigger_on_one_partition_loses_no_rows(t, wh):
    wh.create_schema()
    wh.sql(
        f"CREATE TABLE {t.name} (id integer, val text) PARTITION BY LIST (id)",
        f"CREATE TABLE {t.name}_all PARTITION OF {t.name} DEFAULT",
    )
    t.adopt("overwrite")
    add_postgres_trigger(t, "INSERT", "NEW.update_date = now(); RETURN NEW", on=f"{t.name}_all")
    for _ in range(2):
        t.load("overwrite", ROWS)
    assert t.rows() == ROWS


@servers
@pytest.mark.parametrize(("action", "column"), [("append", "task_run_id"), ("scd1", "id"), ("scd2", "id")])
def test_a_trigger_may_not_hide_rows_from_the_next_load(t, action, column, limited_user):
    t.set_up(action)
    add_trigger(t, "INSERT", column, "'99'")
    with t.refuses("a trigger, rule or row security policy hid", DefinitionError):
        t.load(action, [(1, "a")], conn_id=limited_user)


@servers
def test_create_keeps_a_trigger_whether_or_not_the_user_sees_it(t, limited_user):
    t.load("create", ROWS)
    add_trigger(t, "INSERT", "val", "'masked'")
    t.load("create", [(3, "secret")], conn_id=limited_user)
    assert t.rows() == [(3, "masked")]
    with t.refuses("would break .*trigger", DefinitionError):
        t.load("create", "SELECT 1 AS id", conn_id=limited_user)


@servers
@pytest.mark.parametrize("before", [[], [(2, "b")]], ids=["empty", "filled"])
def test_a_trigger_that_alters_a_value_makes_no_false_history(t, wh, before):
    t.start("scd2", before)
    add_trigger(t, "INSERT", "val", "LOWER(NEW.val)")
    with t.refuses("a trigger changes 'val', so every run would add a version", DefinitionError):
        t.load("scd2", [(1, "A")])
    for _ in range(2):
        t.load("scd2", [(1, "a")])
    assert t.rows() == [(1, "a"), *before]


def allow_only(t, *commands):
    conditions = {"INSERT": "WITH CHECK (true)"}
    policies = (f"CREATE POLICY to_{c} ON {t.name} FOR {c} {conditions.get(c, 'USING (true)')}" for c in commands)
    t.wh.sql(f"ALTER TABLE {t.name} ENABLE ROW LEVEL SECURITY", *policies)


@postgres
@pytest.mark.parametrize("action", ["append", "overwrite", "create", "delete"])
def test_a_delete_that_row_security_stops_is_an_error(t, action, limited_user):
    t.start("append" if action == "delete" else action, ROWS, run_of(1))
    allow_only(t, "SELECT", "INSERT")
    with t.refuses("row security policy kept 2 rows from being", DefinitionError):
        t.load(action, ROWS, run_of(1), conn_id=limited_user, **({"hard_delete": True} if action == "delete" else {}))


@postgres
@pytest.mark.parametrize("merge", MERGES)
def test_an_update_that_row_security_stops_is_an_error(t, merge, limited_user):
    t.start(merge, ROWS)
    allow_only(t, "SELECT", "INSERT")
    with t.refuses("kept 1 row from being changed", DefinitionError):
        t.load(merge, [(1, "A")], conn_id=limited_user)


@postgres
@pytest.mark.parametrize("action", ["append", "scd1"])
def test_rows_that_the_user_could_not_find_again_are_refused(t, action, limited_user):
    t.set_up(action)
    allow_only(t, "INSERT", "DELETE")
    with t.refuses("row security policy hid", DefinitionError):
        t.load(action, ROWS, conn_id=limited_user)


@postgres
def test_row_security_that_allows_the_writes_is_no_obstacle(t, limited_user):
    t.set_up("append")
    allow_only(t, "SELECT", "INSERT", "DELETE")
    for _ in range(2):
        t.load("append", ROWS, run_of(1), conn_id=limited_user)
    assert t.rows() == ROWS


@postgres
def test_a_trigger_may_not_drop_a_new_version(t):
    t.start("scd2", ROWS)
    add_postgres_trigger(t, "INSERT", "RETURN NULL")
    with t.refuses("kept 1 row from being inserted", DefinitionError):
        t.load("scd2", [(1, "A")])


# name: (what gives it to table {t} of schema {s}, whether it also survives a change of columns)
POSTGRES_FEATURES = {
    "parent": ("CREATE TABLE {s}.parent (id integer); ALTER TABLE {t} INHERIT {s}.parent", False),
    "heir": ("CREATE TABLE {s}.heir () INHERITS ({t})", False),
    "replica identity": ("ALTER TABLE {t} REPLICA IDENTITY FULL", True),
    "storage options": ("ALTER TABLE {t} SET (autovacuum_enabled = off)", True),
    "default": ("ALTER TABLE {t} ALTER id SET DEFAULT 5", True),
    "not null": ("ALTER TABLE {t} ALTER id SET NOT NULL", True),
    "check": ("ALTER TABLE {t} ADD CHECK (id > 0)", True),
    "unlogged": ("ALTER TABLE {t} SET UNLOGGED", False),
    "statistics": ("CREATE STATISTICS {s}.stats ON id, val FROM {t}", False),
    "statistics target": ("ALTER TABLE {t} ALTER id SET STATISTICS 500", False),
    "cluster": ("CREATE INDEX by_id ON {t} (id); ALTER TABLE {t} CLUSTER ON by_id", False),
    "sequence": ("CREATE SEQUENCE {s}.ids OWNED BY {t}.id", False),
    "function": ("CREATE FUNCTION {s}.f() RETURNS bigint BEGIN ATOMIC SELECT COUNT(id) FROM {t}; END", False),
    "row type": ("CREATE FUNCTION {s}.f({t}) RETURNS integer AS 'SELECT 1' LANGUAGE sql", False),
    "policy elsewhere": (
        "CREATE TABLE {s}.o (id int); CREATE POLICY p ON {s}.o USING (id IN (SELECT id FROM {t}))",
        False,
    ),
}
POSTGRES_DEFINITION = """
SELECT relreplident, relpersistence, reloptions::text,
  (SELECT COUNT(*) FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent)),
  (SELECT COUNT(*) FROM pg_depend WHERE refobjid IN (c.oid, reltype) AND deptype <> 'i'),
  (SELECT COUNT(*) FROM pg_index WHERE indrelid = c.oid AND indisclustered),
  (SELECT (attnotnull, atthasdef, attstattarget)::text FROM pg_attribute WHERE attrelid = c.oid AND attname = 'id')
FROM pg_class c WHERE oid = '{t}'::regclass"""


def create_keeps(t, feature, read_definition, survives_new_columns):
    t.load("create", ROWS)
    plain = read_definition()
    t.wh.sql(feature.format(t=t.name, s=t.wh.schema))
    definition = read_definition()
    assert definition != plain
    t.load("create", [(3, "c")])
    assert (t.rows(), read_definition()) == ([(3, "c")], definition)
    wider = t.wh.select([(4, "d", 1)], id="integer", val="text", more="integer")
    if survives_new_columns:
        t.load("create", wider)
        assert (t.rows(), read_definition()) == ([(4, "d")], definition)
    else:
        with t.refuses("would break", DefinitionError):
            t.load("create", wider)


@postgres
@pytest.mark.parametrize("feature", POSTGRES_FEATURES)
def test_postgres_create_keeps_a_feature_or_refuses(t, wh, feature):
    statement, survives = POSTGRES_FEATURES[feature]
    create_keeps(t, statement, lambda: wh.sql(POSTGRES_DEFINITION.format(t=t.name)), survives)


MYSQL_FEATURES = {
    "DEFAULT '?5": ("ALTER TABLE {t} ALTER id SET DEFAULT 5", False),
    "`val` .*NOT NULL": ("ALTER TABLE {t} MODIFY val varchar(100) NOT NULL", False),
    "ROW_FORMAT": ("ALTER TABLE {t} ROW_FORMAT = COMPRESSED", True),
    "CHECK": ("ALTER TABLE {t} ADD CHECK (id > 0)", False),
    "PARTITION": ("ALTER TABLE {t} PARTITION BY HASH (row_id) PARTITIONS 2", False),
    "SYSTEM VERSIONING": ("ALTER TABLE {t} ADD SYSTEM VERSIONING", False),
}


@mysql
@pytest.mark.parametrize("shown", MYSQL_FEATURES)
def test_mysql_create_keeps_a_feature_or_refuses(t, wh, shown):
    if shown == "SYSTEM VERSIONING" and wh.name == "mysql":
        pytest.skip("only MariaDB has it")
    statement, survives = MYSQL_FEATURES[shown]
    create_keeps(t, statement, lambda: re.findall(shown, wh.sql(f"SHOW CREATE TABLE {t.name}")[0][1]), survives)


@pytest.mark.only("duckdb")
@pytest.mark.parametrize("change", ["SET DEFAULT 5", "SET NOT NULL"])
def test_duckdb_create_keeps_a_columns_settings_or_refuses(t, wh, change):
    read = "SELECT column_default, is_nullable FROM duckdb_columns() WHERE table_name = 't' AND column_name = 'id'"
    create_keeps(t, f"ALTER TABLE {{t}} ALTER id {change}", lambda: wh.sql(read), False)


@pytest.mark.only("trino")
def test_trino_create_does_not_drop_not_null(t, wh):
    t.define("append", "id integer NOT NULL, val varchar")
    with t.refuses("would lose NOT NULL on id", DefinitionError):
        t.load("create", ROWS)


@pytest.mark.only("duckdb")
def test_duckdb_changes_a_row_that_is_referred_to(t, wh):
    def merge(*rows):
        return t.load("scd1", f"FROM (VALUES {', '.join(map(str, rows))}) AS v (id, val, tags, code)")

    t.define("scd1", "id integer PRIMARY KEY, val varchar, tags varchar[], code integer UNIQUE")
    merge((1, "a", ["x"], 1), (2, "b", ["y"], 2))
    wh.sql(
        f"CREATE TABLE {wh.schema}.child (id integer REFERENCES {t.name} (id))",
        f"INSERT INTO {wh.schema}.child VALUES (1)",
    )
    changed = [(1, "A", ["x"], 1), (2, "B", ["z"], 3)]
    assert (counts(merge(*changed)), t.rows("id, val, tags, code")) == ({"updated": 2}, changed)


@postgres
def test_a_table_that_was_published_later_can_be_changed(t, wh):
    t.start("scd1", ROWS)
    wh.sql(f"CREATE PUBLICATION {wh.schema} FOR TABLE {t.name}")
    t.load("scd1", [(1, "A")])
    assert t.rows() == [(1, "A"), (2, "b")]
