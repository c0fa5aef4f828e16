"""Everything that source rows must meet, as one list of conditions with one evaluator."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import groupby

from airflow_etl_craft.errors import DataError, DefinitionError, StatementError, WarehouseError, rows_of
from airflow_etl_craft.schema import Column
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.source import Source
from airflow_etl_craft.warehouses.base import Warehouse
from airflow_etl_craft.warehouses.base.conversions import Conversion

_TRIED = "_etl_stored"  # a value as the table's type has really stored it


class Subject(Enum):
    """What a check is about: its step in the log, and the refusal that its findings go into."""

    USER = "Run the checks", "; ", "checks failed: {}. Fix the source rows, or the check."
    READING = "Check that the values can be read", "; ", "{}."
    CONVERSION = "Check the conversion", "; ", "{}. Widen the column, or cast it in the SELECT."
    COMPUTED = "Check the computed columns", "; ", "the table computes {}. Leave the column out of the SELECT."
    OWNER = "Check who owns the rows", " and ", "the SELECT returns {}. Filter the SELECT, or correct shared's where."
    KEY = "Check the keys", " and ", "key column {} of the SELECT. Filter them out, or fill it in."

    def __init__(self, step: str, joiner: str, refusal: str) -> None:
        self.step, self.joiner, self.refusal = step, joiner, refusal


@dataclass(frozen=True)
class RowCheck:
    subject: Subject
    holds: str  # a condition on ``s`` that every row must meet. NULL fails.
    # The finding is these two, with the number of rows between them.
    before: str
    after: str = ""
    conversion: tuple[Column, Column] | None = None  # the SELECT's column and the table's


@dataclass(frozen=True)
class Failed:
    check: RowCheck
    count: int
    rows: str  # a relation of the rows that fail it


def reading_checks(db: Warehouse, selected: Iterable[Column]) -> Iterator[RowCheck]:
    """Check that the session can copy each value exactly."""
    for column in selected:
        if danger := db.values.may_be_misread(db.values.column(column, "s"), column.type):
            misread, why = danger
            holds = f"NOT COALESCE({misread}, FALSE)"
            yield RowCheck(Subject.READING, holds, f"column {column.name!r} may be misread in ", f": {why}")


def conversion_checks(db: Warehouse, selected: Column, stored: Column, *, is_key: bool = False) -> Iterator[RowCheck]:
    """Check that a column of the table can hold each value of one of the SELECT's."""
    values = db.values
    if values.always_fits(selected.type, stored.type):
        return
    value = values.column(selected, "s")
    if (as_stored := values.as_stored(value, selected.type, stored.type)) is None:
        # The next merge will compare the converted value with the stored one, so those must agree as well.
        differs = values.differs(values.convert(value, selected.type, stored.type), f"s.{_TRIED}", stored.type)
        as_stored = f"CASE WHEN NOT ({differs}) THEN s.{_TRIED} END"
    yield RowCheck(
        Subject.CONVERSION,
        Conversion(values, value, selected.type, as_stored, stored.type, is_key).is_exact,
        f"column {stored.name!r} is {stored.type.sql} in the table, but {selected.type.sql} in the SELECT, and ",
        " would be cut or rounded, or not read back",
        (selected, stored),
    )


def fit_checks(fit: Fit, key: Sequence[Column] = ()) -> Iterator[RowCheck]:
    """Check that the table would hold every value exactly."""
    values = fit.target.values
    yield from reading_checks(fit.target.db, fit.pairs.values())
    for stored, selected in fit.pairs.items():
        yield from conversion_checks(fit.target.db, selected, stored, is_key=stored in key)
    for column in fit.columns:
        if column.computed:  # the SELECT's values for it are not written
            differs = values.differs(values.cast(str(column.default), column.type), values.column(column), column.type)
            yield RowCheck(
                Subject.COMPUTED, f"NOT ({differs})", f"{column.name!r} itself, and the SELECT has another value in "
            )


def owner_checks(fit: Fit) -> list[RowCheck]:
    rules = fit.target.job.owner.source_rules()
    return [RowCheck(Subject.OWNER, holds, "", f" {broken}") for broken, holds in rules.items()]


def key_checks(db: Warehouse, columns: Sequence[Column]) -> list[RowCheck]:
    return [
        RowCheck(Subject.KEY, db.values.is_filled(db.values.column(column, "s")), f"{column.name!r} is NULL in ")
        for column in dict.fromkeys(columns)
    ]


def evaluate(
    db: Warehouse, step: str, checks: Sequence[RowCheck], relation: str, also: Sequence[str] = ()
) -> tuple[list[Failed], list[int]]:
    """Find the checks that fail, and work out the aggregates in `also`, in one pass."""
    aggregates = ",\n  ".join([*also, *(f"COUNT(CASE WHEN {check.holds} THEN NULL ELSE 1 END)" for check in checks)])
    [row] = db.session.step(step, f"SELECT\n  {aggregates}\nFROM {relation} AS s").rows
    failed = [
        Failed(check, count, f"(SELECT * FROM {relation} AS s WHERE NOT COALESCE({check.holds}, FALSE))")
        for check, count in zip(checks, row[len(also) :], strict=True)
        if count
    ]
    return failed, list(row[: len(also)])


def findings(failed: Sequence[Failed], key: Key | None) -> list[str]:
    return [
        f"{one.check.before}{rows_of(one.count)}{one.check.after}" + (f" (keys {key.sample(one.rows)})" if key else "")
        for one in failed
    ]


@dataclass(frozen=True)
class RowChecks:
    db: Warehouse
    checks: Sequence[RowCheck]

    @property
    def need_a_stage(self) -> bool:
        """Keys are checked wherever they are counted. Any other check reads the rows once more."""
        return any(check.subject is not Subject.KEY for check in self.checks)

    def enforce(self, source: Source, fit: Fit | None = None, key: Key | None = None) -> None:
        """Refuse staged rows that fail any check but the keys'. With `key`, name a few of them."""
        # A conversion may raise an error, so each has a pass of its own, which tells whose error it is.
        for (subject, conversion), group in groupby(self.checks, lambda check: (check.subject, check.conversion)):
            checks = list(group)
            if conversion:
                self._refuse(self._evaluate_conversion(checks[0], source, *conversion))
            elif subject is Subject.READING:
                self._refuse(evaluate(self.db, subject.step, checks, source.relation)[0], key)
            elif fit and subject is not Subject.KEY:
                self._refuse(evaluate(self.db, subject.step, checks, fit.whole_rows())[0])

    def count_keys(self, key: Key, relation: str) -> tuple[int, int]:
        """Refuse NULL keys. Return the number of rows, and one for their keys that may be low but is never high."""
        checks = [check for check in self.checks if check.subject is Subject.KEY]
        counts = ["COUNT(*)", self.db.tuning.count_keys(relation, key.columns)]
        failed, (rows, keys) = evaluate(self.db, Subject.KEY.step, checks, relation, counts)
        self._refuse(failed)
        return rows, keys

    def _evaluate_conversion(self, check: RowCheck, source: Source, selected: Column, stored: Column) -> list[Failed]:
        values, relation = self.db.values, source.relation
        value = values.column(selected, "s")
        try:
            if values.as_stored(value, selected.type, stored.type) is None:
                tried = {selected.name: value, _TRIED: values.convert(value, selected.type, stored.type)}
                query, typed = values.select(tried, relation, values.is_filled(value)), [Column(_TRIED, stored.type)]
                relation = source.scratch.keep(f"Try storing {stored.name}", query, None, typed, lenient=True).name
            return evaluate(self.db, f"{check.subject.step} of {stored.name}", [check], relation)[0]
        except WarehouseError as error:
            kind = DefinitionError if isinstance(error, StatementError) else DataError
            raise kind(check.subject.refusal.format(f"{check.before}does not convert: {error.reason}")) from error

    def _refuse(self, failed: Sequence[Failed], key: Key | None = None) -> None:
        if failed:
            subject = failed[0].check.subject
            raise DataError(subject.refusal.format(subject.joiner.join(findings(failed, key))))
