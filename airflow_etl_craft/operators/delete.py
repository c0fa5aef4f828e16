"""DeleteRowsOperator."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from airflow.sdk import Context

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.delete import Delete
from airflow_etl_craft.actions.options import DeleteOptions
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.operators.arguments import RENDERED, Columns, Parameters, Reader, Shared
from airflow_etl_craft.operators.base import SELECT_FIELDS, SqlActionOperator
from airflow_etl_craft.operators.peers import Peers
from airflow_etl_craft.tables.job import Job


class DeleteRowsOperator(SqlActionOperator):
    """Flag, or remove, the rows whose key a SELECT returns.

    :param sql: the SELECT, or the path of a ``.sql`` file. Only its key columns are used. Templated.
    :param merge_key: the key's column, or a list of them.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param hard_delete: remove every version of the key, instead of setting ``delete_flag``.
    :param allow_stale: also delete keys that a later run of this DAG wrote.
    :param effective_at: when an SCD2 version ends; by default the load's time. Templated.
    :param rewrite_history: let a rerun replace what its ``effective_at`` said before. Templated.
    :param shared: whose rows to delete; True means the DAG's only writer of the table. Templated.

    `SqlActionOperator` describes the other arguments.
    """

    action = ActionName.DELETE_ROWS
    template_fields: Sequence[str] = (*SELECT_FIELDS, "shared", "effective_at", "rewrite_history")

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        sql: str,
        merge_key: Columns,
        parameters: Parameters = None,
        hard_delete: bool = False,
        allow_stale: bool = False,
        effective_at: date | str | None = None,
        rewrite_history: bool | str = False,
        shared: Shared = None,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.sql = sql
        self.merge_key = merge_key
        self.parameters = parameters
        self.hard_delete = hard_delete
        self.allow_stale = allow_stale
        self.effective_at = effective_at
        self.rewrite_history = rewrite_history
        self.shared = shared
        self.check_arguments()

    def options(self, read: Reader) -> DeleteOptions:
        return DeleteOptions(
            merge_key=read.columns(self.merge_key, "merge_key"),
            hard_delete=read.flag(self.hard_delete, "hard_delete"),
            allow_stale=read.flag(self.allow_stale, "allow_stale"),
            effective_at=read.optional_moment(self.effective_at, "effective_at"),
            rewrite_history=read.flag(self.rewrite_history, "rewrite_history"),
        )

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        return Delete(job, self.select(job), self.options(RENDERED))
