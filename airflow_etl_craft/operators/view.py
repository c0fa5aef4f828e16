"""CreateViewOperator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from airflow.sdk import Context

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.view import CreateView
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.operators.arguments import RENDERED, Reader
from airflow_etl_craft.operators.base import SqlActionOperator
from airflow_etl_craft.operators.create import RECEIPT_KEY, receipt
from airflow_etl_craft.operators.peers import Peers
from airflow_etl_craft.result import Result
from airflow_etl_craft.tables.job import Job


class CreateViewOperator(SqlActionOperator):
    """Make or replace a view, keeping its grants.

    :param table: the view's name. Templated.
    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param allow_stale: whether an older run may replace a later one's view. By default it replaces only a stage.

    `SqlActionOperator` describes the other arguments.
    """

    action = ActionName.CREATE_VIEW
    template_fields: Sequence[str] = (*SqlActionOperator.template_fields, "sql")
    parameters = None  # a view is stored as text, so nothing can be bound into it

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        sql: str,
        allow_stale: bool | None = None,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.sql = sql
        self.allow_stale = allow_stale
        self.check_arguments()

    def options(self, read: Reader) -> bool | None:
        return read.optional_flag(self.allow_stale, "allow_stale")

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        # Counting a view's rows would run its SELECT.
        return CreateView(replace(job, count_target=False), self.select(job), self.options(RENDERED))

    def report(self, job: Job, result: Result, context: Context) -> None:
        context["ti"].xcom_push(RECEIPT_KEY, receipt(job))
        super().report(job, result, context)
