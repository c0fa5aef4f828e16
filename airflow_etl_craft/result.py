"""What an action reports."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Result:
    """The counts of one load. A count that the action cannot know is None."""

    action: str = ""
    table: str = ""
    source_rows: int | None = None
    target_rows: int | None = None
    inserted_rows: int | None = 0
    updated_rows: int | None = 0
    deleted_rows: int | None = 0
    unchanged_rows: int | None = None
    duplicate_rows: int | None = None
    stale_rows: int | None = None
    dry_run: bool = False

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "dry_run" or value}

    @property
    def changed_rows(self) -> bool:
        """Whether any row changed, or may have."""
        return (self.inserted_rows, self.updated_rows, self.deleted_rows) != (0, 0, 0)

    def __str__(self) -> str:
        counts = (
            f"{key.removesuffix('_rows')} {value:,}"
            for key, value in asdict(self).items()
            if key.endswith("_rows") and value is not None
        )
        return f"{self.action} {self.table}{' (dry run)' if self.dry_run else ''}: {', '.join(counts)}"
