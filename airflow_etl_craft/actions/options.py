"""What the user asked of each action, read and typed. docs/operators.md says what each option means."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.tables.fit import Drift
from airflow_etl_craft.tables.screening import Screening


@dataclass(frozen=True, kw_only=True)
class CreateOptions:
    allow_stale: bool | None
    allow_empty: bool
    keep_loaded: bool
    screening: Screening
    audit_prefix: str | None
    table_properties: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class SetupOptions:
    setup_for: ActionName | None
    merge_keys: Sequence[Sequence[str]]
    audit_prefix: str | None
    table_properties: Mapping[str, Any]
    watermark: str | None = None


@dataclass(frozen=True, kw_only=True)
class WatermarkOptions:
    column: str
    lookback: timedelta | Decimal | None


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """What overwrite, append and the merges have in common."""

    schema_evolution: Set[Drift]
    screening: Screening
    create_if_missing: SetupOptions | None
    watermark: WatermarkOptions | None = None
    full_refresh: bool = False


@dataclass(frozen=True, kw_only=True)
class OverwriteOptions(LoadOptions):
    allow_stale: bool | None
    allow_empty: bool


@dataclass(frozen=True, kw_only=True)
class AppendOptions(LoadOptions):
    allow_stale: bool
    renamed_from: str | Literal[False] | None
    identified_by: Sequence[str] | None

    def __post_init__(self) -> None:
        if self.identified_by and not self.watermark:
            raise DefinitionError("identified_by needs watermark, whose overlap it is for. Add it, or use a merge.")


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
class MergeOptions(LoadOptions):
    merge_key: Sequence[str]
    merge_compare_columns: Sequence[str] | None
    dedupe_order: Sequence[str] | None
    preserve_target: bool
    effective_at: datetime | None
    first_valid_from: datetime | None
    rewrite_history: bool
    allow_stale: bool
    sequence_columns: Sequence[str] | None
    delete_when: str | None
    delete_missing: bool
    max_missing: float

    def __post_init__(self) -> None:
        _refuse_rewriting_no_date(self.rewrite_history, self.effective_at)
        if self.delete_when and not self.sequence_columns:
            raise DefinitionError("delete_when needs sequence_column to order the feed. Add it.")
        feed = self.sequence_columns
        for names, both_given, reason in (
            (
                "delete_missing cannot go with watermark",
                self.delete_missing and self.watermark,
                "it reads only some keys",
            ),
            (
                "delete_missing cannot go with sequence_column",
                self.delete_missing and feed,
                "a feed holds only changes",
            ),
            ("effective_at cannot go with sequence_column", self.effective_at and feed, "that starts each version"),
        ):
            if both_given:
                raise DefinitionError(f"{names}: {reason}. Remove one.")


def _refuse_rewriting_no_date(rewrite_history: bool, effective_at: datetime | None) -> None:
    if rewrite_history and not effective_at:
        raise DefinitionError("rewrite_history needs effective_at, which says what date to rewrite. Add it.")
