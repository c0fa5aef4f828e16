"""AppendTableOperator."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from airflow.sdk import Context

from airflow_etl_craft.actions.append import Append
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.options import AppendOptions
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.operators.arguments import (
    RENDERED,
    Checks,
    Columns,
    Evolution,
    Lookback,
    Parameters,
    Reader,
    Shared,
)
from airflow_etl_craft.operators.loading import LOAD_FIELDS, LoadOperator
from airflow_etl_craft.operators.peers import Peers
from airflow_etl_craft.tables.job import Job


class AppendTableOperator(LoadOperator):
    """Add a batch of rows. A retry or a clear replaces that batch, and keeps every other load's rows.

    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param create_if_missing: first do setup's work, with ``audit_prefix`` and ``table_properties``.
    :param watermark: a column by which to take only the rows that earlier runs have not covered.
    :param lookback: how far to reach back before the last watermark.
    :param identified_by: the columns by which a watermark knows a row that it has loaded; by default all.
    :param schema_evolution: True adds and widens columns; or a set out of "add", "widen" and "keep_missing".
    :param shared: own only some of the table's rows; see `SharedOptions`. Templated.
    :param full_refresh: remove all of this writer's rows in the same write. Templated.
    :param allow_stale: disregard later runs' full refreshes, hard deletes and, when refreshing, batches.
    :param renamed_from: the id that this task had, whose batches it then replaces; False says that it is new.
    :param checks: named SQL conditions that every source row must meet, or `airflow_etl_craft.checks`. Templated.
    :param reject_table: where rejected rows go; by default the table's name plus ``_rejected``. Templated.
    :param max_rejected: the largest share of the source that may be rejected.

    `SqlActionOperator` describes the other arguments.
    """

    action = ActionName.APPEND_TABLE
    template_fields: Sequence[str] = (*LOAD_FIELDS, "full_refresh")

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        sql: str,
        parameters: Parameters = None,
        create_if_missing: bool = False,
        audit_prefix: str | None = None,
        table_properties: Mapping[str, Any] | None = None,
        watermark: str | None = None,
        lookback: Lookback = None,
        identified_by: Columns | None = None,
        schema_evolution: Evolution = False,
        shared: Shared = None,
        full_refresh: bool | str = False,
        allow_stale: bool = False,
        renamed_from: str | Literal[False] | None = None,
        checks: Checks = None,
        reject_table: str | None = None,
        max_rejected: float = 0.1,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.sql = sql
        self.parameters = parameters
        self.create_if_missing = create_if_missing
        self.audit_prefix = audit_prefix
        self.table_properties = table_properties
        self.watermark = watermark
        self.lookback = lookback
        self.identified_by = identified_by
        self.schema_evolution = schema_evolution
        self.shared = shared
        self.full_refresh = full_refresh
        self.allow_stale = allow_stale
        self.renamed_from = renamed_from
        self.checks = checks
        self.reject_table = reject_table
        self.max_rejected = max_rejected
        self.check_arguments()

    def options(self, read: Reader) -> AppendOptions:
        return AppendOptions(
            allow_stale=read.flag(self.allow_stale, "allow_stale"),
            renamed_from=False if self.renamed_from is False else read.optional_text(self.renamed_from, "renamed_from"),
            identified_by=read.optional_columns(self.identified_by, "identified_by"),
            **vars(self.load_options(read)),
        )

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        return Append(job, self.select(job), self.options(RENDERED))
