"""Scd1MergeOperator and Scd2MergeOperator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from airflow_etl_craft.actions.base import Action, Job
from airflow_etl_craft.actions.scd1 import Scd1Merge
from airflow_etl_craft.actions.scd2 import Scd2Merge
from airflow_etl_craft.actions.scd2_feed import Scd2FeedMerge
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError, naming
from airflow_etl_craft.operators.arguments import Columns, Parameters, Shared
from airflow_etl_craft.operators.base import SELECT_FIELDS, SqlActionOperator
from airflow_etl_craft.operators.peers import Peers
from airflow_etl_craft.sqltext import Condition, Order

if TYPE_CHECKING:
    from airflow.sdk import Context

_MERGE_FIELDS = (*SELECT_FIELDS, "shared", "full_refresh", "checks")
_NOT_IN_A_FEED = {
    "delete_missing": "a feed holds only changes, so absence means nothing",
    "preserve_target": "the outcome would depend on the order of arrival",
    "effective_at": "the sequence column gives each version its start",
}


class MergeOperator(SqlActionOperator):
    """What the two merges have in common."""

    def refuse_contradictions(self) -> None:
        given = vars(self)
        if not (given["sequence_column"] or given["delete_when"]):
            return
        with naming(self.action, self.table):
            if not given["sequence_column"]:
                raise DefinitionError("delete_when needs sequence_column to order the feed. Add it.")
            for name, reason in _NOT_IN_A_FEED.items():
                if given.get(name) not in (None, False):
                    raise DefinitionError(f"{name} cannot go with sequence_column: {reason}. Remove one.")

    def merge_arguments(self, job: Job, peers: Peers) -> dict[str, Any]:
        dialect = job.db.sqlglot
        order, delete_when = self.read("dedupe_order"), self.read("delete_when")
        return {
            "source": self.source(peers),
            "checks": self.read_checks(job.db),
            "dedupe_order": Order.read(", ".join(order), dialect) if order else Order(),
            "delete_when": delete_when and Condition.read(delete_when, dialect, "delete_when").sql,
            **self.read_all("merge_key", "merge_compare_columns", "allow_stale", "schema_evolution"),
            **self.read_all("full_refresh", "sequence_column", "delete_missing", "max_missing"),
        }


class Scd1MergeOperator(MergeOperator):
    """Update changed rows in place by key, and insert new keys.

    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param merge_key: the key's column, or a list of them.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param merge_compare_columns: the columns whose change counts; by default all but the key.
    :param dedupe_order: picks among differing rows with one key, as in ``"updated_at DESC"``.
    :param preserve_target: a NULL from the SELECT keeps the stored value.
    :param allow_stale: also write keys that a later run of this DAG wrote.
    :param schema_evolution: add the SELECT's new columns to the table.
    :param shared: own only some of the table's rows; see `SharedOptions`. Templated.
    :param full_refresh: remove all of this writer's rows in the same write. Templated.
    :param sequence_column: the source's own order, which then decides in place of the run's date.
    :param delete_when: a SQL condition that marks a feed's deletes. Needs ``sequence_column``.
    :param delete_missing: soft-delete the writer's live keys that the SELECT does not return.
    :param max_missing: the largest share of live keys that ``delete_missing`` may delete.
    :param checks: named SQL conditions that every source row must meet. Templated.

    `SqlActionOperator` describes the other arguments.
    """

    action = ActionName.SCD1_MERGE
    template_fields: Sequence[str] = _MERGE_FIELDS

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        sql: str,
        merge_key: Columns,
        parameters: Parameters = None,
        merge_compare_columns: Columns | None = None,
        dedupe_order: Columns | None = None,
        preserve_target: bool = False,
        allow_stale: bool = False,
        schema_evolution: bool = False,
        shared: Shared = None,
        full_refresh: bool | str = False,
        sequence_column: str | None = None,
        delete_when: str | None = None,
        delete_missing: bool = False,
        max_missing: float = 0.5,
        checks: Mapping[str, str] | None = None,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.accept(locals())
        self.refuse_contradictions()

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        return Scd1Merge(job, preserve_target=self.read("preserve_target"), **self.merge_arguments(job, peers))


class Scd2MergeOperator(MergeOperator):
    """Keep history: close the active version of a changed key, and insert its successor.

    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param merge_key: the key's column, or a list of them.
    :param effective_at: when new versions start; by default the load's time. Templated.
    :param full_refresh: remove all of this writer's rows, history included, in the same write. Templated.
    :param sequence_column: a date or timestamp that gives each source row its own version and start.

    `Scd1MergeOperator` and `SqlActionOperator` describe the other arguments.
    """

    action = ActionName.SCD2_MERGE
    template_fields: Sequence[str] = (*_MERGE_FIELDS, "effective_at")

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        sql: str,
        merge_key: Columns,
        parameters: Parameters = None,
        merge_compare_columns: Columns | None = None,
        dedupe_order: Columns | None = None,
        effective_at: date | str | None = None,
        allow_stale: bool = False,
        schema_evolution: bool = False,
        shared: Shared = None,
        full_refresh: bool | str = False,
        sequence_column: str | None = None,
        delete_when: str | None = None,
        delete_missing: bool = False,
        max_missing: float = 0.5,
        checks: Mapping[str, str] | None = None,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.accept(locals())
        self.refuse_contradictions()

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        merge = Scd2FeedMerge if self.read("sequence_column") else Scd2Merge
        return merge(job, effective_at=self.read("effective_at"), **self.merge_arguments(job, peers))
