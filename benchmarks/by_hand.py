"""The SQL that an engineer would write for each action: one transaction, the same columns, no checks."""

import time

from benchmarks.cases import ON_MYSQL

TABLE, SOURCE = "dw.customer", "src.customer"
RUN = {
    "pipeline_run_id": "'local__0123456789abcdef0123456789abcdef'",
    "pipeline_id": "'bench'",
    "task_run_id": "'0123456789abcdef0123'",
}
TOUCHED = RUN | {"update_date": "now()", "updated_by": "current_user", "run_date": "now()"}
ACTIVE = "t.active_flag = 'Y'"


def timed(site, statements):
    started = time.perf_counter()
    with site.wh.cursor() as cursor:
        for statement in ("BEGIN", *statements, "COMMIT"):
            cursor.execute(statement)
    return time.perf_counter() - started


def assignments(values, prefix=""):
    return ", ".join(f"{prefix}{name} = {value}" for name, value in values.items())


def insert(values, source, where="TRUE"):
    return f"INSERT INTO {TABLE} ({', '.join(values)}) SELECT {', '.join(values.values())} FROM {source} WHERE {where}"


def new_row(case, kind):
    hashed = f"md5(concat_ws('|', {', '.join(f's.{name}' for name in case.columns if name not in case.key)}))"
    stamps = TOUCHED | {"hash_key": hashed, "delete_flag": "'N'", "create_date": "now()", "created_by": "current_user"}
    history = {"active_flag": "'Y'", "valid_from": "now()"} if kind == "scd2" else {}
    return {name: f"s.{name}" for name in case.columns} | stamps | history


def bare_first_load(warehouse, case, kind):
    """The quickest way to get the audit columns at all: a new table, the simplest hash, and no row_id."""
    values = new_row(case, kind) | dict.fromkeys(("created_by", "updated_by"), "CAST(current_user AS text)")
    selected = ", ".join(f"{value} AS {name}" for name, value in values.items())
    index = [f"CREATE INDEX ON {TABLE} (id)"] if warehouse == "postgres" else []
    return [f"CREATE TABLE {TABLE} AS SELECT {selected} FROM ({case.select(SOURCE)}) AS s", *index]


def merge(warehouse, case, kind, *, first):
    on_mysql = warehouse in ON_MYSQL
    source = f"({case.select(SOURCE)}) AS s"
    compared = [name for name in case.columns if name not in case.key]
    matches = " AND ".join(f"t.{name} = s.{name}" for name in case.key)
    differs = " OR ".join(f"NOT (t.{c} <=> s.{c})" if on_mysql else f"t.{c} IS DISTINCT FROM s.{c}" for c in compared)
    new = new_row(case, kind)
    changed = {name: new[name] for name in (*compared, *TOUCHED, "hash_key", "delete_flag")}
    if kind == "scd2":
        changed, matches = TOUCHED | {"active_flag": "'N'", "valid_to": "now()"}, f"{matches} AND {ACTIVE}"
    if first:
        return [insert(new, source)]
    if kind == "scd1" and not on_mysql:
        return [
            f"MERGE INTO {TABLE} AS t USING {source} ON {matches} "
            f"WHEN MATCHED AND ({differs}) THEN UPDATE SET {assignments(changed)} "
            f"WHEN NOT MATCHED THEN INSERT ({', '.join(new)}) VALUES ({', '.join(new.values())})"
        ]
    update = (
        f"UPDATE {TABLE} AS t JOIN {source} ON {matches} SET {assignments(changed, 't.')} WHERE {differs}"
        if on_mysql
        else f"UPDATE {TABLE} AS t SET {assignments(changed)} FROM {source} WHERE {matches} AND ({differs})"
    )
    return [update, insert(new, source, f"NOT EXISTS (SELECT 1 FROM {TABLE} AS t WHERE {matches})")]


def simple(action, case, select):
    values = {name: name for name in case.columns} | RUN
    source = f"({select}) AS s"
    if action == "create":
        stamps = ", ".join(f"{value} AS {name}" for name, value in RUN.items())
        return [
            f"CREATE TABLE dw.next AS SELECT s.*, {stamps}, row_number() OVER () AS row_id FROM {source}",
            f"DROP TABLE {TABLE}",
            "ALTER TABLE dw.next RENAME TO customer",
        ]
    if action == "overwrite":
        return [f"DELETE FROM {TABLE}", insert(values | {"update_date": "now()"}, source)]
    if action == "append":
        batch = f"task_run_id = {RUN['task_run_id']}"
        return [f"DELETE FROM {TABLE} WHERE {batch}", insert(values | {"create_date": "now()"}, source)]
    flagged = assignments(TOUCHED | {"delete_flag": "'Y'"})
    return [f"UPDATE {TABLE} SET {flagged} WHERE delete_flag = 'N' AND id IN (SELECT id FROM {source})"]
