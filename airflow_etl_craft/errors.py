"""The ways a load fails. Every message gives the cause, then the remedy."""

from collections.abc import Iterable

from airflow.sdk.exceptions import AirflowException, AirflowFailException


class LoadError(AirflowException):
    """A load failed and wrote nothing. Airflow retries it."""


class DefinitionError(LoadError, AirflowFailException):
    """The task, or its fit with the table, is wrong. A retry cannot help, so Airflow makes none."""


class DataError(LoadError):
    """The rows break a rule: a NULL or repeated key, a value that does not fit, a failed check."""


class WarehouseError(LoadError):
    """The warehouse refused a statement, or the connection broke."""

    code = ""  # the warehouse's own
    reason = ""  # its words, without any data


class StatementError(WarehouseError, DefinitionError):
    """The warehouse refused a statement for its syntax, its names or the user's rights. Airflow makes no retry."""


class ConflictError(LoadError):
    """Another writer got there first. The action starts again a few times before this reaches Airflow."""


class LockTimeoutError(LoadError):
    """Another load held the table for longer than ``lock_timeout``."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "gave up waiting for a lock that another session holds. "
            "Retry when that session has finished, or raise lock_timeout."
        )


class StoppedError(LoadError):
    """The task was killed, cleared or marked while it ran."""


class naming:
    """Put the action and the table at the front of any `LoadError` raised inside."""

    # Not a generator, whose cost would show in the parsing of a large DAG.
    def __init__(self, action: str, table: object) -> None:
        self.action, self.table = action, table

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, LoadError):
            error.args = (f"{self.action} {self.table}: {error}",)


def refuse_empty(count: int | None, allow_empty: bool) -> None:
    if count == 0 and not allow_empty:
        raise DataError("the SELECT returned no rows. Check the source, or pass allow_empty=True.")


def intercepted(what: str) -> DefinitionError:
    return DefinitionError(
        f"a trigger, rule or row security policy {what}. Exempt this user from it, or let it pass these writes."
    )


def listed(names: Iterable[object]) -> str:
    """Spell names for a message."""
    return ", ".join(repr(name) for name in names)


def rows_of(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
