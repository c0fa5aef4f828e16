"""What an action reports."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

# One end of a watermark's range, as JSON can hold it. None is no limit, or no row so far.
type Bound = str | int | float | None
BOUNDS = ("watermark_from", "watermark_to")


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
    rejected_rows: int | None = None
    watermark_from: Bound = None
    watermark_to: Bound = None
    dry_run: bool = False
    superseded: bool = False  # whether the whole load gave way to a later run

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not False}

    @property
    def counts(self) -> dict[str, int | None]:
        return {name: getattr(self, name) for name in COUNTS}

    def plus(self, **more: int) -> Result:
        added: dict[str, Any] = {name: (getattr(self, name) or 0) + count for name, count in more.items()}
        return replace(self, **added)

    @property
    def changed_rows(self) -> bool:
        """Whether any row changed, or may have."""
        return (self.inserted_rows, self.updated_rows, self.deleted_rows) != (0, 0, 0)

    def __str__(self) -> str:
        counts = (f"{name.removesuffix('_rows')} {count:,}" for name, count in self.counts.items() if count is not None)
        notes = " (dry run)" * self.dry_run + " (superseded)" * self.superseded
        start = "start" if self.watermark_from is None else self.watermark_from
        covered = f"; watermark {start} to {self.watermark_to}" * (self.watermark_to is not None)
        return f"{self.action} {self.table}{notes}: {', '.join(counts)}{covered}"


COUNTS = tuple(field.name for field in fields(Result) if field.name.endswith("_rows"))
