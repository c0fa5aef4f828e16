"""AppendTableOperator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from airflow_etl_craft.actions.append import Append
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.options import AppendOptions
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.operators.arguments import RENDERED, Parameters, Reader, Shared
from airflow_etl_craft.operators.base import SELECT_FIELDS, SqlActionOperator
from airflow_etl_craft.operators.peers import Peers
from airflow_etl_craft.operators.sharing import ownership_of
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.ownership import Ownership

if TYPE_CHECKING:
    from airflow.sdk import Context


class AppendTableOperator(SqlActionOperator):
    """Add a batch of rows. A retry or a clear replaces that batch, and keeps every other load's rows.

    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param schema_evolution: add the SELECT's new columns to the table.
    :param shared: own only some of the table's rows; see `SharedOptions`. Templated.
    :param full_refresh: remove all of this writer's rows in the same write. Templated.
    :param allow_stale: disregard later runs' full refreshes, hard deletes and, when refreshing, batches.
    :param renamed_from: the id that this task had, whose batches it then replaces; False says that it is new.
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
        allow_stale: bool = False,
        renamed_from: str | Literal[False] | None = None,
        checks: Mapping[str, str] | None = None,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.sql = sql
        self.parameters = parameters
        self.schema_evolution = schema_evolution
        self.shared = shared
        self.full_refresh = full_refresh
        self.allow_stale = allow_stale
        self.renamed_from = renamed_from
        self.checks = checks
        self.check_arguments()

    def options(self, read: Reader) -> AppendOptions:
        return AppendOptions(
            full_refresh=read.flag(self.full_refresh, "full_refresh"),
            schema_evolution=read.flag(self.schema_evolution, "schema_evolution"),
            allow_stale=read.flag(self.allow_stale, "allow_stale"),
            renamed_from=False if self.renamed_from is False else read.optional_text(self.renamed_from, "renamed_from"),
            checks=read.conditions(self.checks, "checks"),
        )

    def ownership(self, peers: Peers) -> Ownership:
        return ownership_of(peers, clears=self.options(RENDERED).full_refresh)

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        return Append(job, self.select(job), self.options(RENDERED))
