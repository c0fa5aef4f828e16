"""What the user asked of each action, read and typed. docs/operators.md says what each option means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError


@dataclass(frozen=True, kw_only=True)
class CreateOptions:
    allow_stale: bool | None
    allow_empty: bool
    checks: Mapping[str, str]
    table_properties: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class SetupOptions:
    setup_for: ActionName | None
    merge_keys: Sequence[Sequence[str]]
    table_properties: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class OverwriteOptions:
    allow_stale: bool | None
    allow_empty: bool
    schema_evolution: bool
    checks: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class AppendOptions:
    allow_stale: bool
    renamed_from: str | Literal[False] | None
    full_refresh: bool
    schema_evolution: bool
    checks: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class DeleteOptions:
    merge_key: Sequence[str]
    hard_delete: bool
    allow_stale: bool
    effective_at: datetime | None
    rewrite_history: bool

    def __post_init__(self) -> None:
        _refuse_rewriting_no_date(self.rewrite_history, self.effective_at)


@dataclass(frozen=True, kw_only=True)
class MergeOptions:
    merge_key: Sequence[str]
    merge_compare_columns: Sequence[str] | None
    dedupe_order: Sequence[str] | None
    preserve_target: bool
    effective_at: datetime | None
    rewrite_history: bool
    allow_stale: bool
    schema_evolution: bool
    full_refresh: bool
    sequence_column: str | None
    delete_when: str | None
    delete_missing: bool
    max_missing: float
    checks: Mapping[str, str]

    def __post_init__(self) -> None:
        _refuse_rewriting_no_date(self.rewrite_history, self.effective_at)
        if not self.sequence_column:
            if self.delete_when:
                raise DefinitionError("delete_when needs sequence_column to order the feed. Add it.")
            return
        for name, given, reason in (
            ("delete_missing", self.delete_missing, "a feed holds only changes, so absence means nothing"),
            ("preserve_target", self.preserve_target, "the outcome would depend on the order of arrival"),
            ("effective_at", self.effective_at, "the sequence column gives each version its start"),
        ):
            if given:
                raise DefinitionError(f"{name} cannot go with sequence_column: {reason}. Remove one.")


def _refuse_rewriting_no_date(rewrite_history: bool, effective_at: datetime | None) -> None:
    if rewrite_history and not effective_at:
        raise DefinitionError("rewrite_history needs effective_at, which says what date to rewrite. Add it.")
