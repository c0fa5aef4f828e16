"""``airflow etl-craft``. Every airflow command imports this module, so the work is in `commands`, imported late."""

import argparse

from airflow.cli.cli_config import ARG_VERBOSE, ActionCommand, Arg, CLICommand, GroupCommand

from airflow_etl_craft.shared import DEFAULT_WRITER_COLUMN

_TABLE_ARGS = (
    Arg(("--conn-id",), required=True, help="The Airflow connection to the warehouse"),
    Arg(("--table",), required=True, help="name, schema.name or catalog.schema.name"),
    Arg(("--database",), help="A database other than the connection's"),
)
_ADOPT_ARGS = (
    *_TABLE_ARGS,
    Arg(
        ("--for",),
        dest="writer",
        metavar="ACTION",
        help="The action that will load it: OVERWRITE_TABLE, APPEND_TABLE, SCD1_MERGE or SCD2_MERGE. "
        "Without it the table stays as it is, and only the schema's ledger is made and granted to its writers.",
    ),
    Arg(("--merge-key",), action="extend", nargs="+", metavar="COLUMN", help="The key's columns"),
    Arg(("--shared",), action="store_true", help="Also add a writer column"),
    Arg(("--writer-column",), metavar="NAME", help=f"Its name, if not {DEFAULT_WRITER_COLUMN}; implies --shared"),
    Arg(("--writer-id",), metavar="ID", help="The writer that gets the existing rows; implies --shared"),
    Arg(("--audit-prefix",), metavar="PREFIX", help="What the audit columns' names start with, such as _"),
    Arg(("--dry-run",), action="store_true", help="Print the statements, and change nothing"),
)
_HISTORY_ARGS = (*_TABLE_ARGS, ARG_VERBOSE, Arg(("--json",), action="store_true", help="Print JSON instead of a table"))


def commands() -> list[CLICommand]:
    subcommands = [
        ActionCommand(
            "adopt", "Add and fill the audit columns of an existing table, keeping every row", adopt, _ADOPT_ARGS
        ),
        ActionCommand("history", "Print a table's loads, oldest first", history, _HISTORY_ARGS),
    ]
    return [GroupCommand(name="etl-craft", help="Manage tables that ETL Craft loads", subcommands=subcommands)]


def adopt(args: argparse.Namespace) -> None:
    from airflow_etl_craft import commands

    commands.adopt(args)


def history(args: argparse.Namespace) -> None:
    from airflow_etl_craft import commands

    commands.history(args)
