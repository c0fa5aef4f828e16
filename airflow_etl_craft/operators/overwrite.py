"""OverwriteTableOperator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.options import OverwriteOptions
from airflow_etl_craft.actions.overwrite import Overwrite
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.operators.arguments import RENDERED, Parameters, Reader, Shared
from airflow_etl_craft.operators.base import SELECT_FIELDS, SqlActionOperator
from airflow_etl_craft.operators.peers import Peers
from airflow_etl_craft.operators.sharing import ownership_of
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.ownership import Ownership

if TYPE_CHECKING:
    from airflow.sdk import Context


class OverwriteTableOperator(SqlActionOperator):
    """Replace a table's rows, keeping its definition. Readers see all the old rows or all the new ones.

    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param allow_empty: if False, a SELECT with no rows fails the task.
    :param allow_stale: whether an older run may replace a later one's rows. By default it rebuilds only a stage.
    :param schema_evolution: add the SELECT's new columns to the table.
    :param shared: replace only this writer's rows; see `SharedOptions`. Templated.
    :param checks: named SQL conditions that every source row must meet. Templated.

    `SqlActionOperator` describes the other arguments.
    """

    action = ActionName.OVERWRITE_TABLE
    template_fields: Sequence[str] = (*SELECT_FIELDS, "shared", "checks")

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        sql: str,
        parameters: Parameters = None,
        allow_empty: bool = True,
        allow_stale: bool | None = None,
        schema_evolution: bool = False,
        shared: Shared = None,
        checks: Mapping[str, str] | None = None,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.sql = sql
        self.parameters = parameters
        self.allow_empty = allow_empty
        self.allow_stale = allow_stale
        self.schema_evolution = schema_evolution
        self.shared = shared
        self.checks = checks
        self.check_arguments()

    def options(self, read: Reader) -> OverwriteOptions:
        return OverwriteOptions(
            allow_empty=read.flag(self.allow_empty, "allow_empty"),
            allow_stale=read.optional_flag(self.allow_stale, "allow_stale"),
            schema_evolution=read.flag(self.schema_evolution, "schema_evolution"),
            checks=read.conditions(self.checks, "checks"),
        )

    def ownership(self, peers: Peers) -> Ownership:
        return ownership_of(peers, clears=True)

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        return Overwrite(job, self.select(job), self.options(RENDERED))
