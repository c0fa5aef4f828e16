"""OverwriteTableOperator."""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.sdk import Context

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.options import OverwriteOptions
from airflow_etl_craft.actions.overwrite import Overwrite
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.operators.arguments import RENDERED, Checks, Evolution, Parameters, Reader, Shared
from airflow_etl_craft.operators.loading import LOAD_FIELDS, LoadOperator
from airflow_etl_craft.operators.peers import Peers
from airflow_etl_craft.operators.sharing import ownership_of
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.ownership import Ownership


class OverwriteTableOperator(LoadOperator):
    """Replace a table's rows, keeping its definition. Readers see all the old rows or all the new ones.

    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param allow_empty: if False, a SELECT with no rows fails the task.
    :param allow_stale: whether an older run may replace a later one's rows. By default it rebuilds only a stage.
    :param create_if_missing: first do setup's work, with ``audit_prefix`` and ``table_properties``.
    :param schema_evolution: True adds and widens columns; or a set out of "add", "widen" and "keep_missing".
    :param shared: replace only this writer's rows; see `SharedOptions`. Templated.
    :param checks: named SQL conditions that every source row must meet, or `airflow_etl_craft.checks`. Templated.
    :param reject_table: where rejected rows go; by default the table's name plus ``_rejected``. Templated.
    :param max_rejected: the largest share of the source that may be rejected.

    `SqlActionOperator` describes the other arguments.
    """

    action = ActionName.OVERWRITE_TABLE
    template_fields: Sequence[str] = LOAD_FIELDS

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        sql: str,
        parameters: Parameters = None,
        allow_empty: bool = True,
        allow_stale: bool | None = None,
        create_if_missing: bool = False,
        audit_prefix: str | None = None,
        table_properties: Mapping[str, Any] | None = None,
        schema_evolution: Evolution = False,
        shared: Shared = None,
        checks: Checks = None,
        reject_table: str | None = None,
        max_rejected: float = 0.1,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.sql = sql
        self.parameters = parameters
        self.allow_empty = allow_empty
        self.allow_stale = allow_stale
        self.create_if_missing = create_if_missing
        self.audit_prefix = audit_prefix
        self.table_properties = table_properties
        self.schema_evolution = schema_evolution
        self.shared = shared
        self.checks = checks
        self.reject_table = reject_table
        self.max_rejected = max_rejected
        self.check_arguments()

    def options(self, read: Reader) -> OverwriteOptions:
        return OverwriteOptions(
            allow_empty=read.flag(self.allow_empty, "allow_empty"),
            allow_stale=read.optional_flag(self.allow_stale, "allow_stale"),
            **vars(self.load_options(read)),
        )

    def ownership(self, peers: Peers) -> Ownership:
        return ownership_of(peers, clears=True)

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        return Overwrite(job, self.select(job), self.options(RENDERED))
