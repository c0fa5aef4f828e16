"""The comment at the top of a SQL file that gives its operator's arguments, in YAML."""

import re
import textwrap
from datetime import timedelta
from typing import Any

import yaml

from airflow_etl_craft.errors import DefinitionError

_LONGEST = 64_000  # characters
_OPENING = r"etl[-_ ]?craft\b:?"
_HEADER = re.compile(
    rf"/\*+\s*{_OPENING}(?P<block>.*?)\*+/|--[ \t]*{_OPENING}(?P<lines>[^\n]*(?:\n[ \t]*--[^\n]*)*)", re.I | re.S
)
_COMMENTS = re.compile(r"(?:\s+|--[^\n]*|/\*.*?\*/|\{#.*?#\})*+", re.S)
_STRAY_HEADER = re.compile(rf"^[ \t]*(/\*+\s*|--[ \t]*){_OPENING}\s*(--\s*)?\w+:", re.I | re.M)
_DURATIONS = ("lookback", "lock_timeout", "retry_delay", "max_retry_delay", "execution_timeout")
_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) *(second|minute|hour|day|week)s?")


class _Loader(yaml.SafeLoader):
    """Also refuses a repeated key, of which one would be ignored, and aliases, which can make a small text huge."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="a * starts an alias, which is not supported")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a name is given twice")
        return mapping


def split(text: str) -> tuple[dict[str, Any], str]:
    """Return a file's arguments, and its SELECT."""
    comments = _COMMENTS.match(text)
    header = _HEADER.search(text, 0, comments.end()) if comments else None
    sql = text[: header.start()] + text[header.end() :] if header else text
    if _STRAY_HEADER.search(sql):
        raise DefinitionError("an etl-craft comment is unclosed, or is not the only one. Put one before the SELECT.")
    if not header:
        return {}, sql.strip()
    written = header["block"] or re.sub(r"\n[ \t]*--", "\n", header["lines"] or "")
    return {name: _value(name, value) for name, value in _arguments(written).items()}, sql.strip()


def _arguments(written: str) -> dict[str, Any]:
    if len(written) > _LONGEST:
        raise DefinitionError(f"the etl-craft comment is longer than {_LONGEST:,} characters. Shorten it.")
    first_line, _, rest = written.partition("\n")
    try:
        arguments = yaml.load(f"{first_line.strip()}\n{textwrap.dedent(rest)}", _Loader) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" in its line {mark.line + 1}" if mark else ""
        raise DefinitionError(
            f"the etl-craft comment is not YAML{where}: {getattr(error, 'problem', error)}. "
            "Write 'name: value' on each line, indent with spaces, and put quotes around a template."
        ) from None
    if not (isinstance(arguments, dict) and all(isinstance(name, str) for name in arguments)):
        raise DefinitionError("the etl-craft comment does not name arguments. Write 'name: value' on each line.")
    return arguments


def _value(name: str, value: Any) -> Any:
    """YAML has no way to write a timedelta."""
    if name == "execution_timeout" and isinstance(value, int):
        return timedelta(seconds=value)
    if not (name in _DURATIONS and isinstance(value, str)):
        return value
    if duration := _DURATION.fullmatch(value.strip().lower()):
        return timedelta(**{f"{duration[2]}s": float(duration[1])})
    raise DefinitionError(f"{name} is {value!r}. Give it a number and a unit, such as '90 minutes' or '3 days'.")
