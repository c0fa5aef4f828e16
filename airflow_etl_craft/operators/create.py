"""CreateTableOperator."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from airflow.sdk import Context

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.create import Create
from airflow_etl_craft.actions.options import CreateOptions
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.operators.arguments import RENDERED, Checks, Parameters, Reader
from airflow_etl_craft.operators.base import SELECT_FIELDS, SqlActionOperator
from airflow_etl_craft.operators.loading import read_screening
from airflow_etl_craft.operators.peers import Peers
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.job import Job

RECEIPT_KEY = "created_table"


def receipt(job: Job) -> dict[str, Any]:
    """Say what a create made, for drop's gate."""
    dry_run = job.db.session.control.dry_run
    return {"conn_id": job.conn_id, "database": job.database, "table": str(job.table), "dry_run": dry_run}


class CreateTableOperator(SqlActionOperator):
    """Replace a table, shape and rows, with the result of a SELECT. A failure leaves the old one.

    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param allow_empty: if False, a SELECT with no rows fails the task.
    :param allow_stale: whether an older run may replace a later one's rows. By default it rebuilds only a stage.
    :param keep_loaded: refuse to replace a table that was made for appends or merges.
    :param checks: named SQL conditions that every source row must meet, or `airflow_etl_craft.checks`. Templated.
    :param reject_table: where rejected rows go; by default the table's name plus ``_rejected``. Templated.
    :param max_rejected: the largest share of the source that may be rejected.
    :param audit_prefix: what the audit columns' names start with, to keep them apart from the SELECT's.
    :param table_properties: Iceberg properties such as ``partitioning``; ignored elsewhere. Templated.
    :param shared: pass False to replace a table that holds another DAG's rows.

    `SqlActionOperator` describes the other arguments.
    """

    action = ActionName.CREATE_TABLE
    template_fields: Sequence[str] = (*SELECT_FIELDS, "checks", "reject_table", "table_properties")

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        sql: str,
        parameters: Parameters = None,
        allow_empty: bool = True,
        allow_stale: bool | None = None,
        keep_loaded: bool = False,
        checks: Checks = None,
        reject_table: str | None = None,
        max_rejected: float = 0.1,
        audit_prefix: str | None = None,
        table_properties: Mapping[str, Any] | None = None,
        shared: Literal[False] | None = None,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.sql = sql
        self.parameters = parameters
        self.allow_empty = allow_empty
        self.allow_stale = allow_stale
        self.keep_loaded = keep_loaded
        self.checks = checks
        self.reject_table = reject_table
        self.max_rejected = max_rejected
        self.audit_prefix = audit_prefix
        self.table_properties = table_properties
        self.shared = shared
        self.check_arguments()

    def options(self, read: Reader) -> CreateOptions:
        if self.shared not in (None, False):
            raise DefinitionError(
                "create replaces the whole table, so it cannot share it. "
                "Use SetupTableOperator and OverwriteTableOperator, or pass shared=None."
            )
        return CreateOptions(
            allow_empty=read.flag(self.allow_empty, "allow_empty"),
            allow_stale=read.optional_flag(self.allow_stale, "allow_stale"),
            keep_loaded=read.flag(self.keep_loaded, "keep_loaded"),
            screening=read_screening(read, self.checks, self.reject_table, self.max_rejected),
            audit_prefix=read.optional_prefix(self.audit_prefix, "audit_prefix"),
            table_properties=read.properties(self.table_properties, "table_properties"),
        )

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        return Create(job, self.select(job), self.options(RENDERED))

    def report(self, job: Job, result: Result, context: Context) -> None:
        context["ti"].xcom_push(RECEIPT_KEY, receipt(job))
        super().report(job, result, context)
