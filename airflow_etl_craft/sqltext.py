"""Reading the SQL that users write. It is checked and cut at its ends, never rewritten."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from airflow_etl_craft.errors import DefinitionError

# sqlglot is imported where it is used, so that parsing a DAG does not pay for it.
if TYPE_CHECKING:
    from sqlglot import exp
    from sqlglot.tokenizer_core import Token

_COMMAND = re.compile(
    "ALTER|ATTACH|BEGIN|CALL|COMMIT|COPY|CREATE|DELETE|DO|DROP|GRANT|INSERT|MERGE|REPLACE|REVOKE|SET"
    "|TRUNCATE|UPDATE|USE|VACUUM"
)
_WRITING_TOKENS = {"INSERT", "UPDATE", "DELETE", "MERGE", "INTO"}
_NAME_PART = re.compile(r'"(?:[^"\0]|"")+"|`(?:[^`\0]|``)+`|[\w$]+')
_TABLE_NAME = re.compile(rf"\s*(?:(?:{_NAME_PART.pattern})\s*\.\s*){{0,2}}(?:{_NAME_PART.pattern})\s*")
_DIRECTION = re.compile(r"(?is)(.*?)(?:\s+(ASC|DESC))?(?:\s+NULLS\s+(FIRST|LAST))?")
_HARMLESS = re.compile(r"(?i)[-+(),]|[<>=!]+|[\d.]+|and|or|not|in|is|null|between|date|timestamp")
_EQUALITY = r"(VAR|IDENTIFIER|DATE|YEAR) EQ (DATE |DASH )?(STRING|NUMBER)"


@dataclass(frozen=True)
class Select:
    """One read-only statement, ready to stand in parentheses."""

    text: str
    parameters: Any
    dialect: str

    @classmethod
    def read(cls, sql: str, parameters: Any, dialect: str) -> Select:
        text = sql.removeprefix("\ufeff")
        tokens = _tokens(text, dialect, "sql")
        if tokens is None:
            return cls(text.rstrip().rstrip(";"), parameters, dialect)
        start, end = 0, len(text)
        while tokens and _is(tokens[-1], "SEMICOLON"):
            end = tokens.pop().start
        while tokens and _is(tokens[0], "SEMICOLON"):
            start = tokens.pop(0).end + 1
        if not tokens:
            raise DefinitionError("sql is empty. Give it a SELECT, or the name of a .sql file.")
        _refuse_escape(tokens, "sql")
        select = cls(text[start:end], parameters, dialect)
        if select._writes(tokens):
            raise DefinitionError("sql must only read. Give it a SELECT: the operator does the writing.")
        return select

    def tables(self) -> list[str]:
        return tables_in(self.text, self.dialect) or []

    def sole_table(self) -> str | None:
        """Return the table that it draws its rows from, if it has no join and no subquery."""
        from sqlglot import exp

        tree = _parse(self.text, self.dialect)
        is_simple = isinstance(tree, exp.Select) and len([*tree.find_all(exp.Query, exp.Join, exp.Table)]) == 2
        return next(iter(self.tables()), None) if is_simple else None

    def columns_from_no_row(self) -> list[str]:
        """Name the columns that read no other, such as the time of the load. They may differ from run to run."""
        from sqlglot import exp

        tree = _parse(self.text, self.dialect)
        if not (isinstance(tree, exp.Select) and tree.find(exp.From)):
            return []
        return [column.alias for column in tree.selects if column.alias and not column.find(exp.Column, exp.Star)]

    def _writes(self, tokens: list[Token]) -> bool:
        from sqlglot import exp

        if _COMMAND.fullmatch(tokens[0].text.upper()):
            return True
        if not any(token.token_type.name in _WRITING_TOKENS for token in tokens):
            return False
        tree = _parse(self.text, self.dialect)
        return bool(tree and tree.find(exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Into))


@dataclass(frozen=True)
class Condition:
    """A user's SQL condition, in parentheses that it cannot leave."""

    text: str
    sql: str
    words: tuple[str, ...]  # every word that might name a column
    only_equalities: bool  # such as "day = '2027-01-04' AND client = 7"
    uncommented: str
    dialect: str

    @classmethod
    def read(cls, text: str, dialect: str, argument: str) -> Condition:
        sql = f"({text}\n)" if "--" in text or "#" in text else f"({text})"
        tokens = (_tokens(sql, dialect, argument) or [])[1:-1]
        if not tokens:
            raise DefinitionError(f"{argument} is not a SQL condition: {text!r}. Write it as after WHERE.")
        _refuse_escape(tokens, argument)
        shape = " ".join(token.token_type.name for token in tokens)
        return cls(
            text=" ".join(sql[token.start : token.end + 1] for token in tokens),
            sql=sql,
            words=tuple(token.text for token in tokens if not _is(token, "STRING")),
            only_equalities=bool(re.fullmatch(rf"{_EQUALITY}( AND {_EQUALITY})*", shape)),
            uncommented="".join(
                " " * (token.start > before.end + 1) + sql[token.start : token.end + 1]
                for before, token in zip([tokens[0], *tokens], tokens, strict=False)
            ),
            dialect=dialect,
        )

    def is_made_of(self, words: Collection[str]) -> bool:
        """Tell whether it holds only these words, plain literals and comparisons."""
        known = {word.lower() for word in words}
        are_known = (word.lower() in known or _HARMLESS.fullmatch(word) for word in self.words)
        return all(are_known) and "\\" not in self.uncommented


@dataclass(frozen=True)
class SortTerm:
    sql: str
    descending: bool = False
    nulls_first: bool = False

    @property
    def spelled(self) -> str:
        """Spell it for ORDER BY, in a way that places NULLs alike on every warehouse."""
        direction = {False: "ASC", True: "DESC"}
        return f"({self.sql}) IS NULL {direction[self.nulls_first]}, {self.sql} {direction[self.descending]}"

    def precedes(self, first: str, second: str) -> str:
        """Spell the condition that one of its values sorts before another."""
        null, filled = (first, second) if self.nulls_first else (second, first)
        return f"({first} {'>' if self.descending else '<'} {second} OR {null} IS NULL AND {filled} IS NOT NULL)"


@dataclass(frozen=True)
class Order:
    """An ORDER BY list in which NULLs come last, unless it says otherwise."""

    terms: tuple[SortTerm, ...] = ()

    @property
    def spelled(self) -> str:
        return ", ".join(term.spelled for term in self.terms)

    @property
    def backwards(self) -> Order:
        return Order(tuple(SortTerm(term.sql, not term.descending, not term.nulls_first) for term in self.terms))

    @classmethod
    def read(cls, text: str, dialect: str) -> Order:
        sql = Condition.read(text, dialect, "dedupe_order").sql
        tokens = (_tokens(sql, dialect, "dedupe_order") or [])[1:-1]
        groups: list[list[Token]] = [[]]
        for token, depth in zip(tokens, _depths(tokens), strict=True):
            if _is(token, "COMMA") and depth == 0:
                groups.append([])
            else:
                groups[-1].append(token)
        terms = []
        for group in groups:
            term = _DIRECTION.fullmatch(sql[group[0].start : group[-1].end + 1]) if group else None
            if not term or term[1].isdigit():
                raise DefinitionError(f"dedupe_order is {text!r}. Name columns, as in 'updated_at DESC'.")
            terms.append(SortTerm(term[1], (term[2] or "").upper() == "DESC", (term[3] or "").upper() == "FIRST"))
        return cls(tuple(terms))

    def mentions(self, column: str) -> bool:
        """Tell whether it may read a column, however the name is quoted."""
        text = " ".join(term.sql for term in self.terms).casefold()
        return bool(text) and all(word in text for word in re.findall(r"\w+", column.casefold()))


def table_name(table: str) -> str:
    if not _TABLE_NAME.fullmatch(table):
        raise DefinitionError(
            f"table {table!r} is not a name. Write name, schema.name or catalog.schema.name, "
            "with quotes around any part that holds spaces or punctuation."
        )
    return table


def name_parts(table: str) -> list[tuple[str, bool]]:
    """Split a table name into one to three parts, each with whether it was quoted."""
    return [
        (part[1:-1].replace(part[0] * 2, part[0]), True) if part[0] in '"`' else (part, False)
        for part in _NAME_PART.findall(table_name(table))
    ]


def tables_in(sql: str, dialect: str) -> list[str] | None:
    """Return the tables that a query or a view reads, as written, or None if sqlglot cannot tell."""
    from sqlglot import exp

    tree = _parse(sql, dialect)
    if not isinstance(tree, exp.Query | exp.Values | exp.Create):
        return None
    ctes = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    names = (
        ".".join(part.sql(dialect, comments=False) for part in table.parts)
        for table in tree.find_all(exp.Table)
        if isinstance(table.this, exp.Identifier) and (table.db or table.name.lower() not in ctes)
    )
    return [name for name in dict.fromkeys(names) if _TABLE_NAME.fullmatch(name)]


def renamed_in(sql: str, dialect: str) -> set[str]:
    """Return the columns that a query or a view gives out under another name, or builds one from."""
    from sqlglot import exp

    if not isinstance(tree := _parse(sql, dialect), exp.Query | exp.Create):
        return set(re.findall(r"\w+", sql.lower()))
    pairs = ((alias.alias, column.name) for alias in tree.find_all(exp.Alias) for column in alias.find_all(exp.Column))
    return {name.lower() for alias, name in pairs if name.lower() != alias.lower()}


def selects_a_star(sql: str, dialect: str) -> bool:
    """Tell whether a query may return every column of a table, whichever that has."""
    from sqlglot import exp

    tree = _parse(sql, dialect)
    return tree is None or (isinstance(tree, exp.Query) and tree.is_star)


def _tokens(text: str, dialect: str, argument: str) -> list[Token] | None:
    import sqlglot

    if "\0" in text:
        raise DefinitionError(f"{argument} holds a NUL character. Remove it; save any file as UTF-8.")
    try:
        return sqlglot.tokenize(text, dialect)
    except sqlglot.TokenError:
        return None


def _parse(text: str, dialect: str) -> exp.Expr | None:
    import sqlglot

    try:
        return sqlglot.parse_one(text, dialect=dialect)
    except sqlglot.errors.SqlglotError, RecursionError:
        return None


def _refuse_escape(tokens: list[Token], argument: str) -> None:
    if any(_is(token, "SEMICOLON") for token in tokens):
        raise DefinitionError(
            f"{argument} holds more than one statement. Keep one, and give the others their own tasks."
        )
    depths = _depths(tokens)
    if min(depths) < 0 or depths[-1] != 0:
        raise DefinitionError(f"{argument} has unbalanced brackets. Close each one that it opens.")


def _depths(tokens: list[Token]) -> list[int]:
    steps = {"L_PAREN": 1, "R_PAREN": -1}
    return list(accumulate(steps.get(token.token_type.name, 0) for token in tokens))


def _is(token: Token, kind: str) -> bool:
    return token.token_type.name == kind
