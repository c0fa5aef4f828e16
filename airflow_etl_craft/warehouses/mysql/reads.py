"""Whether a SELECT reads a table. MySQL's plans do not say, so follow its views and stored functions."""

from __future__ import annotations

import re
from collections.abc import Iterator

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.sqltext import name_parts, tables_in
from airflow_etl_craft.warehouses.base import Session
from airflow_etl_craft.warehouses.base.values import Values

_NAME = r'(?:`((?:[^`]|``)+)`|"?([\w$]+)"?)'
_DOTTED_NAME = re.compile(rf"(?:{_NAME}\s*\.\s*)?{_NAME}(\s*\()?")


def reads(session: Session, values: Values, sql: str, schema: str, table: TableName) -> bool:
    """`schema` is where the bare names in `sql` lie. Refuse to answer if a definition on the way is hidden."""
    waiting, followed, hidden = [(sql, schema)], set(), []
    while waiting:
        text, schema = waiting.pop()
        tables, functions = set(_tables(text, schema)), set(_names(text, schema, called=True))
        if any((a.lower(), b.lower()) == (table.schema.lower(), table.name.lower()) for a, b in tables):
            return True
        for kind, prefix, names in (("view", "table", tables), ("routine", "routine", functions)):
            if not names:
                continue
            listing = ", ".join(f"({values.literal(a)}, {values.literal(b)})" for a, b in sorted(names))
            found = session.ask(
                f"SELECT {prefix}_schema, {prefix}_name, {kind}_definition FROM information_schema.{kind}s "
                f"WHERE ({prefix}_schema, {prefix}_name) IN ({listing})"
            )
            for home, name, definition in found:
                if not definition:
                    hidden.append(f"{kind} {home}.{name}")
                elif (kind, home, name) not in followed:
                    followed.add((kind, home, name))
                    waiting.append((definition, home))
    if hidden:
        raise DefinitionError(
            f"this user may not see the definition of {', '.join(hidden)}, so it is unknown whether the SELECT reads "
            "the rows that it would replace. Grant SHOW VIEW on a view, or the right to see a routine."
        )
    return False


def _tables(text: str, schema: str) -> Iterator[tuple[str, str]]:
    """Yield the tables that a query reads. In text that does not parse, any name may be one."""
    written = tables_in(text, "mysql")
    if written is None:
        yield from _names(text, schema, called=False)
    for name in written or ():
        *homes, last = (part for part, _ in name_parts(name))
        yield (homes[-1] if homes else schema), last


def _names(text: str, schema: str, *, called: bool) -> Iterator[tuple[str, str]]:
    for quoted_home, home, quoted, name, bracket in _DOTTED_NAME.findall(text):
        if bool(bracket) == called:
            yield (quoted_home.replace("``", "`") or home or schema), (quoted.replace("``", "`") or name)
