"""What the subcommands of ``airflow etl-craft`` do."""

import argparse
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_etl_craft import airflow_compat, audit
from airflow_etl_craft.actions.adopt import Adopt
from airflow_etl_craft.errors import DefinitionError, LoadError, naming
from airflow_etl_craft.ledger import format
from airflow_etl_craft.ledger.book import IS_SETTLED, Ledger
from airflow_etl_craft.ledger.entry import Entry, State
from airflow_etl_craft.operators import SqlActionOperator, arguments
from airflow_etl_craft.operators.sharing import owning
from airflow_etl_craft.result import COUNTS
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.ownership import Ownership
from airflow_etl_craft.warehouses import warehouse_for
from airflow_etl_craft.warehouses.base import Control, Warehouse


def adopt(args: argparse.Namespace) -> None:
    given = {"column": args.writer_column, "writer_id": args.writer_id}
    given = {name: value for name, value in given.items() if value is not None}
    with _exiting_on_errors(Adopt.name, args.table):
        writer = arguments.optional(arguments.loader)(args.writer, "--for")
        options = arguments.shared(given) if args.shared or given else None
        prefix = arguments.optional(arguments.prefix)(args.audit_prefix, "--audit-prefix")
        if not writer and (options or args.merge_key or prefix):
            raise DefinitionError(
                "a key, a writer or a prefix needs --for, the action that will load the table. Add it."
            )
        with _connect(args, Control(_printing_log(args.dry_run), args.dry_run)) as db:
            owner = owning(db, options) if options else Ownership()  # type: ignore[arg-type]
            run = audit.TaskRun(audit.ADOPTED, "adopt", audit.ADOPTED, audit.load_time())
            job = Job(db, args.conn_id, db.catalog.resolve(args.table), run, owner, args.database)
            result = Adopt(job, writer=writer, merge_key=args.merge_key or (), audit_prefix=prefix).execute()
    print(result)
    if options and not args.writer_id and result.updated_rows:
        print("The existing rows belong to no writer. To give them to one, run this again with --writer-id.")


@airflow_compat.without_logs
def history(args: argparse.Namespace) -> None:
    with _exiting_on_errors("HISTORY", args.table), _connect(args, Control()) as db:
        ledger = Ledger(db, db.catalog.resolve(args.table))
        with ledger.visit():
            loads = [] if ledger.missing_tables() else ledger.read(IS_SETTLED)
            if not (loads or db.catalog.view_text(ledger.table) or db.catalog.describe(ledger.table)):
                raise DefinitionError("there is no such table, and the ledger has no load of one. Check its name.")
    if args.json:
        print(json.dumps([_public_columns(load) for load in loads], indent=2, default=datetime.isoformat))
    elif loads:
        _print_table([_summary(load) for load in loads])
    else:
        print(f"The ledger has no load of {ledger.table}.")


def _public_columns(load: Entry) -> dict[str, Any]:
    fields = vars(load) | dict(load.counts)
    return {name: fields[name] for name in format.PUBLIC}


def _summary(load: Entry) -> dict[str, str]:
    counts = {name.removesuffix("_rows"): load.counts[name] for name in COUNTS}
    return {
        "loaded at (UTC)": f"{load.loaded_at:%Y-%m-%d %H:%M:%S}",
        "data time": f"{load.data_time:%Y-%m-%d %H:%M:%S}",
        "task": f"{load.dag_id}.{load.task_id}" + f"[{load.map_index}]" * (load.map_index >= 0),
        "run": load.run_id,
        "action": load.action + f" ({load.state})" * (load.state != State.LANDED),
        "rows": ", ".join(f"{name} {count:,}" for name, count in counts.items() if count),
    }


def _print_table(rows: list[dict[str, str]]) -> None:
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    for row in ({name: name for name in widths}, *rows):
        print("  ".join(row[name].ljust(width) for name, width in widths.items()).rstrip())


@contextmanager
def _exiting_on_errors(command: str, table: str) -> Iterator[None]:
    try:
        with naming(command, table):
            yield
    except (LoadError, AirflowNotFoundException) as error:
        raise SystemExit(str(error)) from None


@contextmanager
def _connect(args: argparse.Namespace, control: Control) -> Iterator[Warehouse]:
    airflow_compat.let_hooks_read_airflows_database()
    warehouse = warehouse_for(BaseHook.get_connection(args.conn_id).conn_type, args.database)
    chosen = dict.fromkeys(("database", "schema"), args.database) if args.database else {}
    with warehouse.connect(SqlActionOperator.get_hook(args.conn_id, chosen), control) as db:
        yield db


def _printing_log(with_sql: bool) -> logging.Logger:
    """Make a log that prints each step, and its SQL only if asked."""
    folded = False

    def unfolded(record: logging.LogRecord) -> bool:
        nonlocal folded
        message = record.getMessage()
        if message.startswith(("::group::", "::endgroup::")):
            folded = message.startswith("::group::")
            return False
        return with_sql or not folded

    log = logging.Logger("airflow etl-craft", logging.INFO)
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.addFilter(unfolded)
    return log
