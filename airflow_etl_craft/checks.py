"""What a value in ``checks=`` may be, besides a SQL condition.

``on_fail`` says what a failure does: "fail" stops the load, "warn" logs it, and "reject" sets the rows aside.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from airflow_etl_craft.errors import DefinitionError, listed

__all__ = ["Check", "RowCount", "Unique"]

type OnFail = Literal["fail", "warn", "reject"]


@dataclass(frozen=True)
class Check:
    """Holds for a row when the SQL condition is true; NULL fails. The condition is templated."""

    condition: str
    _: KW_ONLY
    on_fail: OnFail = "fail"

    def __post_init__(self) -> None:
        if not isinstance(self.condition, str) or not self.condition.strip():
            raise DefinitionError(f"Check is given {self.condition!r}. Give it a SQL condition, such as 'amount >= 0'.")
        _refuse_unless_among(self, "fail", "warn", "reject")


@dataclass(frozen=True, init=False)
class Unique:
    """Holds for a row when no other source row has the same values in these columns, or it has a NULL in one."""

    columns: tuple[str, ...]
    on_fail: OnFail

    def __init__(self, *columns: str, on_fail: OnFail = "fail") -> None:
        vars(self).update(columns=columns, on_fail=on_fail)
        if not columns or not all(isinstance(name, str) and name for name in columns):
            raise DefinitionError(f"Unique is given {columns!r}. Give it column names, as in Unique('a', 'b').")
        _refuse_unless_among(self, "fail", "warn", "reject")


@dataclass(frozen=True)
class RowCount:
    """Holds when the source has from `min` to `max` rows."""

    min: int | None = 1
    max: int | None = None
    _: KW_ONLY
    on_fail: Literal["fail", "warn"] = "fail"

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.min, self.max) if limit is not None]
        if not all(type(limit) is int and limit >= 0 for limit in limits) or limits != sorted(limits):
            raise DefinitionError(
                f"RowCount is given min={self.min!r} and max={self.max!r}. Give it whole numbers, the smaller as min."
            )
        _refuse_unless_among(self, "fail", "warn")

    def holds_for(self, rows: int) -> bool:
        return (self.min or 0) <= rows and (self.max is None or rows <= self.max)


AnyCheck = Check | Unique | RowCount


def _refuse_unless_among(check: AnyCheck, *allowed: str) -> None:
    if check.on_fail not in allowed:
        raise DefinitionError(f"{type(check).__name__}'s on_fail is {check.on_fail!r}. Choose from {listed(allowed)}.")
