"""Reading the operators' arguments, when the DAG is parsed and again once they are rendered."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, cast

import pendulum

from airflow_etl_craft import audit
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.checks import AnyCheck, Check, RowCount, Unique
from airflow_etl_craft.errors import DefinitionError, listed
from airflow_etl_craft.shared import SharedOptions
from airflow_etl_craft.sqltext import table_name
from airflow_etl_craft.tables.fit import Drift

type Columns = str | Sequence[str]
type Parameters = Mapping[str, Any] | Sequence[Any] | None
type Shared = bool | Mapping[str, Any] | SharedOptions | None
type Checks = Mapping[str, str | AnyCheck | Mapping[str, Any]] | None
type Evolution = bool | str | Collection[str]
type Lookback = timedelta | float | Decimal | None


_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_PREFIX = re.compile(r"(?!\d|_etl_)[a-z0-9_]{0,30}")
_STARTS_LIKE_SQL = re.compile(r"(?i)\s*(\(|--|/\*|(select|with|from|values|table)\s)")


def is_settled(value: Any) -> bool:
    """Tell whether a value is final: free of templates, and of other tasks' results."""
    if value is None or isinstance(value, bool):  # most are, and a large DAG is parsed often
        return True
    if isinstance(value, str):
        return "{{" not in value and "{%" not in value
    if isinstance(value, SharedOptions):
        return is_settled(value.serialize())
    if isinstance(value, Check):
        return is_settled(value.condition)
    if isinstance(value, Mapping):
        return all(map(is_settled, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_settled, value))
    return not (callable(value) or hasattr(value, "resolve"))


def is_sql_file(sql: Any) -> bool:
    return isinstance(sql, str) and sql.lower().endswith(".sql") and not _STARTS_LIKE_SQL.match(sql)


def text(value: Any, argument: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise DefinitionError(f"{argument} is {value!r}. Give it some text.")
    return value


def flag(value: Any, argument: str) -> bool:
    """Read a boolean, which a template turns into text."""
    if isinstance(value, bool):
        return value
    word = str(value).strip().lower()
    if word not in _WORDS:
        raise DefinitionError(f"{argument} is {value!r}. Make it True or False.")
    return _WORDS[word]


def columns(value: Any, argument: str) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not names or not all(isinstance(n, str) and n for n in names):
        raise DefinitionError(f"{argument} is {value!r}. Give it a column name, or a list of them.")
    return list(names)


def moment(value: Any, argument: str) -> datetime:
    """Read a time. One without a zone is in UTC."""
    try:
        parsed = pendulum.parse(value.isoformat() if isinstance(value, date) else value.strip(), exact=True)
    except ValueError, AttributeError:
        parsed = None
    if isinstance(parsed, datetime):
        return parsed
    if isinstance(parsed, date):
        return pendulum.datetime(parsed.year, parsed.month, parsed.day)
    raise DefinitionError(f"{argument} is {value!r}. Give it a date or a time, such as '2027-01-04T06:00:00Z'.")


def seconds(value: Any, argument: str) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not number >= 0:
        raise DefinitionError(f"{argument} is {value!r}. Give it a timedelta, or a number of seconds.")
    return min(float(number), timedelta(days=24).total_seconds())


def fraction(value: Any, argument: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise DefinitionError(f"{argument} is {value!r}. Give it a number from 0 to 1.")
    return float(value)


def checks(value: Any, argument: str) -> dict[str, AnyCheck]:
    if not isinstance(value or {}, Mapping):
        raise DefinitionError(f"{argument} is {value!r}. Give it a dict of names and SQL conditions.")
    return {str(name): _check(check, f"check {name!r}") for name, check in (value or {}).items()}


def _check(value: Any, argument: str) -> AnyCheck:
    """Read a check, a condition, or the dict that stands for a check in YAML or in an XCom."""
    if isinstance(value, AnyCheck):
        return value
    if not isinstance(value, Mapping):
        return Check(text(value, argument))
    given = dict(value)
    on_fail = given.pop("on_fail", "fail")
    match list(given.items()):
        case [("check", condition)]:
            return Check(condition, on_fail=on_fail)
        case [("unique", names)]:
            return Unique(*columns(names, argument), on_fail=on_fail)
        case [("row_count", Mapping() as limits)] if set(limits) <= {"min", "max"}:
            return RowCount(**limits, on_fail=on_fail)
    raise DefinitionError(
        f"{argument} is {value!r}. Beside on_fail, give it one of check (a condition), unique (columns) and "
        "row_count (min and max)."
    )


def evolution(value: Any, argument: str) -> frozenset[Drift]:
    if isinstance(value, bool):
        return frozenset((Drift.ADD, Drift.WIDEN) if value else ())
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list | tuple | set | frozenset) and all(name in list(Drift) for name in names):
        return frozenset(map(Drift, names))
    if str(value).strip().lower() in _WORDS:
        return evolution(flag(value, argument), argument)
    raise DefinitionError(f"{argument} is {value!r}. Make it True, False, or a set out of {listed(map(str, Drift))}.")


def lookback(value: Any, argument: str) -> timedelta | Decimal:
    if isinstance(value, timedelta) and value >= timedelta():
        return value
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool) and 0 <= float(value) < math.inf:
        return Decimal(str(value))
    raise DefinitionError(f"{argument} is {value!r}. Give it a timedelta or a number that is not negative.")


def prefix(value: Any, argument: str) -> str:
    if not (isinstance(value, str) and _PREFIX.fullmatch(value.lower())):
        raise DefinitionError(
            f"{argument} is {value!r}. Give it up to 30 letters, digits and underscores, such as '_' or 'dw_', that "
            "start with neither a digit nor '_etl_'."
        )
    return value.lower()


def parameters(value: Any, argument: str) -> Parameters:
    if value is not None and not isinstance(value, Mapping | list | tuple):
        raise DefinitionError(f"{argument} is a {type(value).__name__}. Give it a dict or a list.")
    return value


def properties(value: Any, argument: str) -> dict[str, Any]:
    if not isinstance(value or {}, Mapping):
        raise DefinitionError(f"{argument} is {value!r}. Give it a dict, such as {{'format': 'PARQUET'}}.")
    return dict(value or {})


def announcement(value: Any, argument: str) -> str:
    if value not in ("always", "changes", "never"):
        raise DefinitionError(f"{argument} is {value!r}. Choose from 'always', 'changes' and 'never'.")
    return str(value)


def loader(value: Any, argument: str) -> ActionName:
    if str(value).upper() not in audit.LOADERS:
        raise DefinitionError(f"{argument} is {value!r}. Choose from {', '.join(audit.LOADERS)}.")
    return ActionName(str(value).upper())


def shared(value: Any, argument: str = "shared") -> SharedOptions | bool | None:
    """Read ``shared=``: the options, False for "owns the whole table", or None for "not declared"."""
    if value is None:
        return None
    if not isinstance(value, Mapping | SharedOptions):
        return flag(value, argument) and SharedOptions()
    given = value.serialize() if isinstance(value, SharedOptions) else dict(value)
    if unknown := [name for name in given if name not in SharedOptions.template_fields]:
        raise DefinitionError(f"{argument} has no option {unknown[0]!r}. It takes column, writer_id and where.")
    try:
        options = SharedOptions(**{name: None if v is None else str(v) for name, v in given.items()})  # type: ignore[arg-type]
    except ValueError as error:
        raise DefinitionError(str(error)) from None
    if options.column.lower() in audit.ALL_COLUMNS:
        raise DefinitionError(f"{argument} names the audit column {options.column!r}. Choose another column.")
    if len(options.writer_id or "") > audit.WRITER_ID_WIDTH:
        raise DefinitionError(f"writer_id is longer than {audit.WRITER_ID_WIDTH} characters. Shorten it.")
    return options


def table(value: Any, argument: str) -> str:
    return table_name(text(value, argument))


def optional[T](read: Callable[[Any, str], T]) -> Callable[[Any, str], T | None]:
    return lambda value, argument: None if value is None else read(value, argument)


def _method[T](read: Callable[[Any, str], T], until_rendered: T) -> Callable[[Reader, Any, str], T]:
    def method(self: Reader, value: Any, argument: str) -> T:
        return until_rendered if argument in self.unrendered and not is_settled(value) else read(value, argument)

    return method


class Reader:
    """Reads arguments by their kind, as in ``read.flag(self.dry_run, "dry_run")``.

    When the DAG is parsed, an argument in `unrendered` may still be a template. It then reads as a harmless value, so
    that the same code checks all the others.
    """

    def __init__(self, unrendered: Collection[str] = ()) -> None:
        self.unrendered = unrendered

    optional_columns = _method(optional(columns), None)
    optional_flag = _method(optional(flag), None)
    optional_loader = _method(optional(loader), None)
    optional_lookback = _method(optional(lookback), None)
    optional_prefix = _method(optional(prefix), None)
    optional_table = _method(optional(table), None)
    optional_moment = _method(optional(moment), cast(datetime | None, audit.BEGINNING_OF_TIME))
    optional_text = _method(optional(text), None)
    announcement = _method(announcement, "always")
    columns = _method(columns, ["column"])
    checks = _method(checks, dict[str, AnyCheck]())
    evolution = _method(evolution, frozenset[Drift]())
    flag = _method(flag, False)
    fraction = _method(fraction, 0.0)
    parameters = _method(parameters, None)
    properties = _method(properties, dict[str, Any]())
    seconds = _method(seconds, 0.0)
    shared = _method(shared, None)
    table = _method(table, "table")
    text = _method(text, "text")


RENDERED = Reader()
