"""SetupTableOperator, and how it learns what the table's writers need."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from airflow.sdk import Context

from airflow_etl_craft import audit
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.options import SetupOptions
from airflow_etl_craft.actions.setup import Setup
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.operators.arguments import RENDERED, Columns, Parameters, Reader, Shared
from airflow_etl_craft.operators.base import SELECT_FIELDS, SqlActionOperator
from airflow_etl_craft.operators.peers import UNKNOWN, Peers
from airflow_etl_craft.operators.sharing import owning, refuse_mixed_sharing
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.ownership import Ownership


class SetupTableOperator(SqlActionOperator):
    """Create a table, empty, from a SELECT's columns and its writer's audit columns. Leave an existing one.

    :param sql: the SELECT, or the path of a ``.sql`` file. It is read for its columns, not run. Templated.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param setup_for: the action that will load the table, such as ``"SCD2_MERGE"``.
    :param merge_key: the key to index.
    :param shared: how the table is shared. Templated.
    :param audit_prefix: what the audit columns' names start with, to keep them apart from the SELECT's.
    :param table_properties: Iceberg properties such as ``partitioning``; ignored elsewhere. Templated.

    ``setup_for``, ``merge_key`` and ``shared`` default to those of the DAG's tasks that write the table.
    `SqlActionOperator` describes the other arguments.
    """

    action = ActionName.SETUP_TABLE
    template_fields: Sequence[str] = (*SELECT_FIELDS, "shared", "table_properties")

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        sql: str,
        parameters: Parameters = None,
        setup_for: str | None = None,
        merge_key: Columns | None = None,
        shared: Shared = None,
        audit_prefix: str | None = None,
        table_properties: Mapping[str, Any] | None = None,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.sql = sql
        self.parameters = parameters
        self.setup_for = setup_for
        self.merge_key = merge_key
        self.shared = shared
        self.audit_prefix = audit_prefix
        self.table_properties = table_properties
        self.check_arguments()

    def options(self, read: Reader) -> SetupOptions:
        merge_key = read.optional_columns(self.merge_key, "merge_key")
        return SetupOptions(
            setup_for=read.optional_loader(self.setup_for, "setup_for"),
            merge_keys=[merge_key] if merge_key else [],
            audit_prefix=read.optional_prefix(self.audit_prefix, "audit_prefix"),
            table_properties=read.properties(self.table_properties, "table_properties"),
        )

    def ownership(self, peers: Peers) -> Ownership:
        declared = [peers.me] if peers.me.shared is not None else []
        loaders = [peer for peer in peers.writers if peer.action in audit.LOADERS]
        refuse_mixed_sharing([*declared, *peers.writers])
        known = [peer for peer in (*declared, *loaders) if peer.shared is not UNKNOWN]
        if loaders and not known:
            raise DefinitionError(
                f"the shared= of task {loaders[0].task_id!r} depends on a task that has not run yet. "
                "Pass shared= to the setup too, or run the setup after that task."
            )
        options = known[0].options if known else None
        return owning(peers.db, replace(options, writer_id=None)) if options else Ownership()

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        given = self.options(RENDERED)
        keys = given.merge_keys or list(dict.fromkeys(peer.merge_key for peer in peers.writers if peer.merge_key))
        options = replace(
            given,
            setup_for=given.setup_for or _writer(peers),
            merge_keys=keys,
            watermark=next((peer.watermark for peer in peers.writers if peer.watermark), None),
        )
        return Setup(job, self.select(job), options)


def _writer(peers: Peers) -> ActionName:
    actions = {peer.task_id: peer.action for peer in peers.writers if peer.action in audit.LOADERS}
    if not actions:
        raise DefinitionError(
            "no overwrite, append or merge task of this DAG writes this table on this connection. "
            f"Add one, or pass setup_for, one of {', '.join(audit.LOADERS)}."
        )
    if len(set(actions.values())) > 1:
        found = ", ".join(f"{task_id!r} ({action})" for task_id, action in actions.items())
        raise DefinitionError(
            f"the table's writers need different audit columns: {found}. Give each its own table, or pass setup_for."
        )
    return next(iter(actions.values()))
