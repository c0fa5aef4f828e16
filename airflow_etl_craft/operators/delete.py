"""DeleteRowsOperator."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from airflow_etl_craft.actions.base import Action, Job
from airflow_etl_craft.actions.delete import Delete
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.operators.arguments import Columns, Parameters, Shared
from airflow_etl_craft.operators.base import SELECT_FIELDS, SqlActionOperator
from airflow_etl_craft.operators.peers import Peers

if TYPE_CHECKING:
    from airflow.sdk import Context


class DeleteRowsOperator(SqlActionOperator):
    """Flag, or remove, the rows whose key a SELECT returns.

    :param sql: the SELECT, or the path of a ``.sql`` file. Only its key columns are used. Templated.
    :param merge_key: the key's column, or a list of them.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param hard_delete: remove every version of the key, instead of setting ``delete_flag``.
    :param allow_stale: also delete keys that a later run of this DAG wrote.
    :param effective_at: when an SCD2 version ends; by default the load's time. Templated.
    :param shared: whose rows to delete; True means the DAG's only writer of the table. Templated.

    `SqlActionOperator` describes the other arguments.
    """

    action = ActionName.DELETE_ROWS
    template_fields: Sequence[str] = (*SELECT_FIELDS, "shared", "effective_at")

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
        shared: Shared = None,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.accept(locals())

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        options = self.read_all("merge_key", "hard_delete", "allow_stale", "effective_at")
        return Delete(job, source=self.source(peers), **options)
