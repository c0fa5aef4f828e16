"""A driver's error, retold without the rows, parameters or secrets that it may quote."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from airflow_etl_craft.errors import StatementError, WarehouseError

_STRING_LITERAL = re.compile(r"'(?:[^']|'')*'")
# Whatever may bring in a value: something in quotes, a stray quote, a colon, a bracket or a number.
_OPENING = re.compile(r"""(?<!\w)(["'`])(?P<quoted>.*?)\1(?!\w)|(?<!\w)["'`\d-]|[:(\[{=\n]""")
_SHORTEST_SECRET = 4  # hiding shorter text would garble the message, and give the text away by the gaps


class Subject(Enum):
    """What an error is about, which says how much of it is safe to show."""

    STATEMENT = auto()  # its syntax, its names or the user's rights. A retry cannot help.
    SERVER = auto()  # the connection, the resources, or a table that is not there yet
    RAISED = auto()  # text that the user's own SQL, trigger or function made up
    DATA = auto()  # a value, or anything that is not known to be one of the others


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    subject: Subject
    names: Collection[str] = ()  # of the table, column or constraint, where the driver gives them apart

    def as_error(self, step: str, statement: str, hidden: Any) -> WarehouseError:
        """Make the error to raise. `hidden` holds the parameters and the password."""
        reason = f"{self._safe_message(statement, hidden)} ({self.code})"
        kind = StatementError if self.subject is Subject.STATEMENT else WarehouseError
        error = kind(f"the step {step!r} failed. Fix what the warehouse reports, then run the task again: {reason}")
        error.code, error.reason = self.code, reason
        return error

    def _safe_message(self, statement: str, hidden: Any) -> str:
        message = self.message.strip()
        if self.subject is Subject.RAISED and message not in statement:
            return "a trigger or function raised an error, whose text is left out because it may hold data"
        if self.subject is Subject.DATA:
            message = _up_to_the_first_value(message, f"{_STRING_LITERAL.sub('', statement)} {' '.join(self.names)}")
        for secret in _texts_in(hidden):
            if len(secret) >= _SHORTEST_SECRET:
                message = message.replace(secret, "...")
        return message


def _up_to_the_first_value(message: str, known: str) -> str:
    """Cut a message where it may start to quote data. Names that occur in `known` are no data."""
    words = set(re.findall(r"\w+", known.casefold()))

    def only_names(text: str) -> bool:
        found = re.findall(r"\w+", text.casefold())
        return bool(found) and all(word in words and not word.isdigit() for word in found)

    for opening in _OPENING.finditer(message):
        if not only_names(opening["quoted"] or message[opening.start() :]):
            return f"{message[: opening.start()].rstrip()} ..."
    return message


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(item)
    elif value is not None:
        yield str(value)
