"""``airflow etl-craft``."""

from __future__ import annotations

import argparse
import logging
import sys

from airflow.cli.cli_config import ActionCommand, Arg, CLICommand, GroupCommand

from airflow_etl_craft.shared import DEFAULT_WRITER_COLUMN

_ADOPT_ARGS = (
    Arg(("--conn-id",), required=True, help="The Airflow connection to the warehouse"),
    Arg(("--table",), required=True, help="name, schema.name or catalog.schema.name"),
    Arg(
        ("--for",),
        dest="writer",
        required=True,
        metavar="ACTION",
        help="The action that will load it: OVERWRITE_TABLE, APPEND_TABLE, SCD1_MERGE or SCD2_MERGE",
    ),
    Arg(("--merge-key",), action="extend", nargs="+", metavar="COLUMN", help="The key's columns"),
    Arg(("--shared",), action="store_true", help="Also add a writer column"),
    Arg(("--writer-column",), metavar="NAME", help=f"Its name, if not {DEFAULT_WRITER_COLUMN}; implies --shared"),
    Arg(("--writer-id",), metavar="ID", help="The writer that gets the existing rows; implies --shared"),
    Arg(("--database",), help="A database other than the connection's"),
    Arg(("--dry-run",), action="store_true", help="Print the statements, and change nothing"),
)


def commands() -> list[CLICommand]:
    adopt_command = ActionCommand(
        name="adopt",
        help="Add and fill the audit columns of an existing table, keeping every row",
        func=adopt,
        args=_ADOPT_ARGS,
    )
    return [GroupCommand(name="etl-craft", help="Manage tables that ETL Craft loads", subcommands=[adopt_command])]


def adopt(args: argparse.Namespace) -> None:
    # Every airflow command imports this module, so the rest waits until it is needed.
    from airflow.sdk import BaseHook
    from airflow.sdk.exceptions import AirflowNotFoundException

    from airflow_etl_craft import airflow_compat, audit
    from airflow_etl_craft.actions.adopt import Adopt
    from airflow_etl_craft.errors import LoadError, naming
    from airflow_etl_craft.operators import SqlActionOperator, arguments
    from airflow_etl_craft.operators.sharing import owning
    from airflow_etl_craft.tables.job import Job
    from airflow_etl_craft.tables.ownership import Ownership
    from airflow_etl_craft.warehouses import warehouse_for
    from airflow_etl_craft.warehouses.base import Control

    airflow_compat.let_hooks_read_airflows_database()
    given = {"column": args.writer_column, "writer_id": args.writer_id}
    given = {name: value for name, value in given.items() if value is not None}
    try:
        with naming(Adopt.name, args.table):
            writer = arguments.loader(args.writer, "--for")
            options = arguments.shared(given) if args.shared or given else None
            connection = BaseHook.get_connection(args.conn_id)
            warehouse = warehouse_for(connection.conn_type, args.database)
            chosen = dict.fromkeys(("database", "schema"), args.database) if args.database else {}
            hook = SqlActionOperator.get_hook(args.conn_id, chosen)
            with warehouse.connect(hook, Control(_printing_log(args.dry_run), args.dry_run)) as db:
                owner = owning(db, options) if options else Ownership()  # type: ignore[arg-type]
                run = audit.TaskRun(audit.ADOPTED, "adopt", audit.ADOPTED, audit.load_time())
                job = Job(db, args.conn_id, db.catalog.resolve(args.table), run, owner)
                result = Adopt(job, writer=writer, merge_key=args.merge_key or ()).execute()
    except (LoadError, AirflowNotFoundException) as error:
        raise SystemExit(str(error)) from None
    print(result)
    if options and not args.writer_id and result.updated_rows:
        print("The existing rows belong to no writer. To give them to one, run this again with --writer-id.")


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
