"""Scd1MergeOperator and Scd2MergeOperator."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from airflow.sdk import Context

from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.merge import Scd1Merge, Scd2FeedMerge, Scd2Merge
from airflow_etl_craft.actions.options import MergeOptions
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

_MERGE_FIELDS = (*LOAD_FIELDS, "full_refresh")


class MergeOperator(LoadOperator):
    """What the two merges have in common. Each constructor assigns the arguments that it takes."""

    merge_key: Columns
    merge_compare_columns: Columns | None
    dedupe_order: Columns | None
    preserve_target: bool = False
    effective_at: date | str | None = None
    rewrite_history: bool | str = False
    allow_stale: bool
    first_valid_from: date | str | None = None
    sequence_column: Columns | None
    delete_when: str | None
    delete_missing: bool
    max_missing: float

    def options(self, read: Reader) -> MergeOptions:
        return MergeOptions(
            merge_key=read.columns(self.merge_key, "merge_key"),
            merge_compare_columns=read.optional_columns(self.merge_compare_columns, "merge_compare_columns"),
            dedupe_order=read.optional_columns(self.dedupe_order, "dedupe_order"),
            preserve_target=read.flag(self.preserve_target, "preserve_target"),
            effective_at=read.optional_moment(self.effective_at, "effective_at"),
            rewrite_history=read.flag(self.rewrite_history, "rewrite_history"),
            allow_stale=read.flag(self.allow_stale, "allow_stale"),
            first_valid_from=read.optional_moment(self.first_valid_from, "first_valid_from"),
            sequence_columns=read.optional_columns(self.sequence_column, "sequence_column"),
            delete_when=read.optional_text(self.delete_when, "delete_when"),
            delete_missing=read.flag(self.delete_missing, "delete_missing"),
            max_missing=read.fraction(self.max_missing, "max_missing"),
            **vars(self.load_options(read, self.merge_key)),
        )


class Scd1MergeOperator(MergeOperator):
    """Update changed rows in place by key, and insert new keys.

    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param merge_key: the key's column, or a list of them.
    :param parameters: values for the driver to bind into the SELECT. Templated.
    :param merge_compare_columns: the columns whose change counts; by default all but the key.
    :param dedupe_order: picks among differing rows with one key, as in ``"updated_at DESC"``.
    :param preserve_target: a NULL from the SELECT keeps the stored value.
    :param allow_stale: also write keys that a later run of this DAG wrote.
    :param create_if_missing: first do setup's work, with ``audit_prefix`` and ``table_properties``.
    :param watermark: a column by which to take only the rows that earlier runs have not covered.
    :param lookback: how far to reach back before the last watermark.
    :param schema_evolution: True adds and widens columns; or a set out of "add", "widen" and "keep_missing".
    :param shared: own only some of the table's rows; see `SharedOptions`. Templated.
    :param full_refresh: remove all of this writer's rows in the same write. Templated.
    :param sequence_column: the source's own order, in one column or several, which decides in place of the run's date.
    :param delete_when: a SQL condition that marks a feed's deletes. Needs ``sequence_column``.
    :param delete_missing: soft-delete the writer's live keys that the SELECT does not return.
    :param max_missing: the largest share of live keys that ``delete_missing`` may delete.
    :param checks: named SQL conditions that every source row must meet, or `airflow_etl_craft.checks`. Templated.
    :param reject_table: where rejected rows go; by default the table's name plus ``_rejected``. Templated.
    :param max_rejected: the largest share of the source that may be rejected.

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
        create_if_missing: bool = False,
        audit_prefix: str | None = None,
        table_properties: Mapping[str, Any] | None = None,
        watermark: str | None = None,
        lookback: Lookback = None,
        schema_evolution: Evolution = False,
        shared: Shared = None,
        full_refresh: bool | str = False,
        sequence_column: Columns | None = None,
        delete_when: str | None = None,
        delete_missing: bool = False,
        max_missing: float = 0.5,
        checks: Checks = None,
        reject_table: str | None = None,
        max_rejected: float = 0.1,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.sql = sql
        self.merge_key = merge_key
        self.parameters = parameters
        self.merge_compare_columns = merge_compare_columns
        self.dedupe_order = dedupe_order
        self.preserve_target = preserve_target
        self.allow_stale = allow_stale
        self.create_if_missing = create_if_missing
        self.audit_prefix = audit_prefix
        self.table_properties = table_properties
        self.watermark = watermark
        self.lookback = lookback
        self.schema_evolution = schema_evolution
        self.shared = shared
        self.full_refresh = full_refresh
        self.sequence_column = sequence_column
        self.delete_when = delete_when
        self.delete_missing = delete_missing
        self.max_missing = max_missing
        self.checks = checks
        self.reject_table = reject_table
        self.max_rejected = max_rejected
        self.check_arguments()

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        return Scd1Merge(job, self.select(job), self.options(RENDERED))


class Scd2MergeOperator(MergeOperator):
    """Keep history: close the active version of a changed key, and insert its successor.

    :param sql: the SELECT, or the path of a ``.sql`` file. Templated.
    :param merge_key: the key's column, or a list of them.
    :param effective_at: when new versions start; by default the load's time. Templated.
    :param first_valid_from: when each key's first version starts, however late the key arrives.
    :param rewrite_history: let a rerun replace what its ``effective_at`` said before. Templated.
    :param full_refresh: remove all of this writer's rows, history included, in the same write. Templated.
    :param sequence_column: a date or timestamp that gives each source row its own version and start. More columns
        after it break ties.

    `Scd1MergeOperator` and `SqlActionOperator` describe the other arguments.
    """

    action = ActionName.SCD2_MERGE
    template_fields: Sequence[str] = (*_MERGE_FIELDS, "effective_at", "rewrite_history")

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
        first_valid_from: date | str | None = None,
        rewrite_history: bool | str = False,
        allow_stale: bool = False,
        create_if_missing: bool = False,
        audit_prefix: str | None = None,
        table_properties: Mapping[str, Any] | None = None,
        watermark: str | None = None,
        lookback: Lookback = None,
        schema_evolution: Evolution = False,
        shared: Shared = None,
        full_refresh: bool | str = False,
        sequence_column: Columns | None = None,
        delete_when: str | None = None,
        delete_missing: bool = False,
        max_missing: float = 0.5,
        checks: Checks = None,
        reject_table: str | None = None,
        max_rejected: float = 0.1,
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, dry_run=dry_run, **kwargs)
        self.sql = sql
        self.merge_key = merge_key
        self.parameters = parameters
        self.merge_compare_columns = merge_compare_columns
        self.dedupe_order = dedupe_order
        self.effective_at = effective_at
        self.first_valid_from = first_valid_from
        self.rewrite_history = rewrite_history
        self.allow_stale = allow_stale
        self.create_if_missing = create_if_missing
        self.audit_prefix = audit_prefix
        self.table_properties = table_properties
        self.watermark = watermark
        self.lookback = lookback
        self.schema_evolution = schema_evolution
        self.shared = shared
        self.full_refresh = full_refresh
        self.sequence_column = sequence_column
        self.delete_when = delete_when
        self.delete_missing = delete_missing
        self.max_missing = max_missing
        self.checks = checks
        self.reject_table = reject_table
        self.max_rejected = max_rejected
        self.check_arguments()

    def build(self, job: Job, context: Context, peers: Peers) -> Action:
        options = self.options(RENDERED)
        merge = Scd2FeedMerge if options.sequence_columns else Scd2Merge
        return merge(job, self.select(job), options)
