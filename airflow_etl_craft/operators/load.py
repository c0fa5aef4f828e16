"""OverwriteTableOperator and AppendTableOperator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_etl_craft.actions.base import Action, Job
from airflow_etl_craft.actions.load import Append, Overwrite
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.operators.arguments import Parameters, Shared
from airflow_etl_craft.operators.base import SELECT_FIELDS, SqlActionOperator
from airflow_etl_craft.operators.peers import Peers

if TYPE_CHECKING:
    from airflow.sdk import Context


class OverwriteTableOperator(SqlActionOperator):
    """Replace a table's rows, keeping its definition. Readers see all the old rows or all the new ones.

    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param allow_empty: if False, a SELECT with no rows fails the task.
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
        schema_evolution: bool = False,
        shared: Shared = None,
        checks: Mapping[str, str] | None = None,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.accept(locals())

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        options = self.read_all("allow_empty", "schema_evolution")
        return Overwrite(job, source=self.source(peers), checks=self.read_checks(job.db), **options)


class AppendTableOperator(SqlActionOperator):
    """Add a batch of rows. A retry or a clear replaces that batch, and keeps every other load's rows.

    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param schema_evolution: add the SELECT's new columns to the table.
    :param shared: own only some of the table's rows; see `SharedOptions`. Templated.
    :param full_refresh: remove all of this writer's rows in the same write. Templated.
    :param checks: named SQL conditions that every source row must meet. Templated.

    `SqlActionOperator` describes the other arguments.
    """

    action = ActionName.APPEND_TABLE
    template_fields: Sequence[str] = (*SELECT_FIELDS, "shared", "full_refresh", "checks")

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        sql: str,
        parameters: Parameters = None,
        schema_evolution: bool = False,
        shared: Shared = None,
        full_refresh: bool | str = False,
        checks: Mapping[str, str] | None = None,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.accept(locals())

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        options = self.read_all("full_refresh", "schema_evolution")
        return Append(job, source=self.source(peers), checks=self.read_checks(job.db), **options)
