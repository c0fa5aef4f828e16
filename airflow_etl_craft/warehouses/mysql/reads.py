"""Whether a SELECT reads a table. MySQL's plans do not say, so follow its views and stored functions."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.sqltext import name_parts, tables_in
from airflow_etl_craft.warehouses.base import Catalog

type Name = tuple[str, str]  # with its schema

_NAME = r'(?:`((?:[^`]|``)+)`|"?([\w$]+)"?)'
_DOTTED_NAME = re.compile(rf"(?:{_NAME}\s*\.\s*)?{_NAME}(\s*\()?")


@dataclass(frozen=True)
class _Mentions:
    """The names in some SQL that may be tables or stored functions."""

    tables: set[Name]
    functions: set[Name]
    written_in_full: set[Name]  # in a view's definition, each of these is certain to exist

    @classmethod
    def read(cls, text: str, schema: str) -> _Mentions:
        """In text that does not parse as a query, such as a function's body, any name may be a table."""
        found = cls(set(), set(), set())
        parsed = tables_in(text, "mysql")
        for quoted_home, home, quoted, bare, bracket in _DOTTED_NAME.findall(text):
            name = (quoted_home.replace("``", "`") or home or schema), (quoted.replace("``", "`") or bare)
            if bracket:
                found.functions.add(name)
                found.written_in_full.update([name] if quoted_home else [])
            elif parsed is None:
                found.tables.add(name)
        for written in parsed or ():
            *homes, last = (part for part, _ in name_parts(written))
            found.tables.add((homes[-1] if homes else schema, last))
            found.written_in_full.update([(homes[-1], last)] if homes else [])
        return found


def reads(catalog: Catalog, sql: str, schema: str, table: TableName) -> bool:
    """`schema` is where the bare names in `sql` lie. Refuse to answer if a definition on the way is hidden."""
    waiting, followed, hidden = [(sql, schema)], set[tuple[str, str]](), set[Name]()
    while waiting:
        followed.add(text_and_schema := waiting.pop())
        mentions = _Mentions.read(*text_and_schema)
        if _folded((table.schema, table.name)) in map(_folded, mentions.tables):
            return True
        definitions = [
            *_look_up(catalog, "views", "table", "view_definition", mentions.tables).items(),
            *_look_up(catalog, "routines", "routine", "routine_definition", mentions.functions).items(),
        ]
        hidden |= {name for name, definition in definitions if not definition}
        waiting += {(definition, name[0]) for name, definition in definitions if definition} - followed
        # A view may read what its user has no right on. That is not even listed, so it may be another view.
        listed = [*_look_up(catalog, "tables", "table", "''", mentions.written_in_full), *dict(definitions)]
        hidden |= {name for name in mentions.written_in_full if _folded(name) not in map(_folded, listed)}
    if hidden:
        raise DefinitionError(
            f"this user may not see the definition of {', '.join(sorted(map('.'.join, hidden)))}, so it is unknown "
            "whether the SELECT reads the rows that it would replace. Grant SELECT and SHOW VIEW on a table or "
            "view, or the right to see a function's body."
        )
    return False


def _look_up(catalog: Catalog, view: str, prefix: str, what: str, names: Collection[Name]) -> dict[Name, str]:
    if not names:
        return {}
    listing = ", ".join(f"({catalog.values.literal(home)}, {catalog.values.literal(name)})" for home, name in names)
    key = f"{prefix}_schema, {prefix}_name"
    found = catalog.session.ask(f"SELECT {key}, {what} FROM information_schema.{view} WHERE ({key}) IN ({listing})")
    return {(home, name): text for home, name, text in found}


def _folded(name: Name) -> Name:
    return name[0].lower(), name[1].lower()
