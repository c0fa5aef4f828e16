"""A watermark column's values: in Python, in SQL, in the ledger and in the result."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import MAX_PREC, Context, Decimal
from typing import Any

from airflow_etl_craft.errors import DataError, DefinitionError, rows_of
from airflow_etl_craft.result import Bound
from airflow_etl_craft.schema import NUMBERS, POINTS_IN_TIME, Column, Kind
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.warehouses.base import Values
from airflow_etl_craft.warehouses.base.values import in_utc

type Point = Any  # a Decimal, a date, or a datetime in UTC

_EXACT = Context(prec=MAX_PREC)  # Python's default would round to 28 digits


@dataclass(frozen=True)
class Scale:
    values: Values
    column: Column  # of the SELECT

    def __post_init__(self) -> None:
        if self.column.type.kind not in (*NUMBERS, *POINTS_IN_TIME):
            raise DefinitionError(
                f"watermark {self.column.name!r} is {self.column.type.sql}. Use a number, a date or a timestamp."
            )

    @property
    def name(self) -> str:
        """Tell this watermark from one whose values mean something else."""
        kind = self.column.type.kind
        return f"{self.column.name.lower()} {'number' if kind in NUMBERS else 'date' if kind is Kind.DATE else 'time'}"

    @property
    def spelled(self) -> str:
        return self.values.column(self.column, "s")

    def read(self, text: str | None) -> Point | None:
        if text is None or self.column.type.kind in NUMBERS:
            return text and Decimal(text)
        return date.fromisoformat(text) if self.column.type.kind is Kind.DATE else datetime.fromisoformat(text)

    def write(self, point: Point | None) -> str | None:
        return None if point is None else point.isoformat() if isinstance(point, date) else f"{point:f}"

    def report(self, point: Point | None) -> Bound:
        """A decimal goes as text, which keeps its digits. So does a whole number too long for Airflow's messages."""
        if isinstance(point, Decimal) and self.column.type.kind is Kind.FLOAT:
            return float(point)
        is_a_bigint = isinstance(point, Decimal) and point == point.to_integral() and abs(point) < 2**63
        return int(point) if point is not None and is_a_bigint else self.write(point)

    def spell(self, point: Point) -> str:
        """Spell a constant, which the warehouse can take to an index or a partition."""
        if isinstance(point, datetime):
            return self.values.moment(point, self.column.type)
        if isinstance(point, date):
            return f"DATE '{point.isoformat()}'"
        if self.column.type.kind is Kind.FLOAT:
            return self.values.cast(f"'{point}'", self.values.type(self.values.double_type))
        # Without a point, some warehouses take a long number for a bigint that overflows.
        needs_a_point = self.column.type.kind is Kind.DECIMAL and "." not in f"{point:f}"
        return f"{point:f}{'.' * needs_a_point}"

    def check(self, lookback: timedelta | Decimal | None) -> None:
        is_a_number = self.column.type.kind in NUMBERS
        if lookback and is_a_number != isinstance(lookback, Decimal):
            raise DefinitionError(
                f"watermark {self.column.name!r} is {self.column.type.sql}, which lookback={lookback} does not fit. "
                f"Make lookback a {'number' if is_a_number else 'timedelta'}."
            )

    def back(self, point: Point, lookback: timedelta | Decimal | None) -> Point:
        if not isinstance(lookback, timedelta):
            return _EXACT.subtract(point, lookback) if lookback else point
        if isinstance(point, datetime):
            return point - min(lookback, point - datetime.min.replace(tzinfo=UTC))
        return date.fromordinal(max(1, point.toordinal() - math.ceil(lookback / timedelta(days=1))))

    def highest(self, source: Source) -> Point | None:
        """Find the greatest value among staged rows, and refuse any that has no place in the order."""
        values, of = self.values, self.column.type
        top = f"MAX({self.spelled})"
        if of.kind is Kind.FLOAT:
            top = values.cast(top, values.type(values.double_type))
        query = f"SELECT {values.in_utc(top, of)}, COUNT(*) - COUNT({self.spelled}) FROM {source.relation} AS s"
        [(highest, nulls)] = source.scratch.db.session.ask(query, "Find the watermark")
        if nulls:
            raise DataError(
                f"watermark {self.column.name!r} is NULL in {rows_of(nulls)}, which no run would know to be its own. "
                "Fill it in, or filter them out."
            )
        if highest is None:
            return None
        point = Decimal(str(highest)) if of.kind in NUMBERS else highest
        if not point.is_finite() if isinstance(point, Decimal) else point.year == date.max.year:
            raise DataError(
                f"watermark {self.column.name!r} is endless in some rows, which no row could follow. Filter them out."
            )
        return in_utc(point) if isinstance(point, datetime) else point
