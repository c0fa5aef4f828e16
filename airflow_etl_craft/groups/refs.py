"""``{{ ref('schema.table') }}``, which is replaced by the table's name when the DAG is parsed."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from airflow_etl_craft.errors import DefinitionError, listed
from airflow_etl_craft.operators.arguments import is_settled


@dataclass(frozen=True)
class Referent:
    table: str  # as an operator takes it
    file: Path  # that makes it


@dataclass
class Refs:
    """Resolves one file's references, and remembers the files that they lead to."""

    environment: jinja2.Environment
    known: Mapping[str, Referent]  # by schema.table, in lower case
    files: set[Path] = field(default_factory=set)

    def resolve(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.resolve(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.resolve(item) for item in value]
        return self._resolve_text(value) if isinstance(value, str) and not is_settled(value) else value

    def _resolve_text(self, template: str) -> str:
        try:
            self.environment.parse(template)
        except jinja2.TemplateSyntaxError as error:
            raise DefinitionError(f"the template is broken: {error.message}. Correct it.") from None
        tokens = [(kind, text) for _, kind, text in self.environment.lex(template)]
        texts = [text for _, text in tokens]
        # Whitespace is stepped over, and the padding lets a look ahead pass the end.
        places = [place for place, (kind, _) in enumerate(tokens) if kind != "whitespace"]
        words = [*(tokens[place] for place in places), *[("", "")] * 4]
        for n in range(len(places)):
            before, (word, opening, argument, closing, after) = words[n - 1], words[n : n + 5]
            if word != ("name", "ref") or opening[1] != "(" or before[1] == ".":
                continue
            if argument[0] != "string" or closing[1] != ")":
                raise DefinitionError("ref takes one name in quotes, as in {{ ref('dw.customer') }}. Write it so.")
            table = self._table(argument[1][1:-1])
            stands_alone = (before[0], after[0]) == ("variable_begin", "variable_end")
            if not (stands_alone or is_settled(table)):
                raise DefinitionError(
                    f"{table!r} is a template, so its ref must stand alone in {{{{ }}}}. Write it so."
                )
            first, last = places[n - stands_alone], places[n + 3 + stands_alone]
            texts[first : last + 1] = [table if stands_alone else repr(table), *[""] * (last - first)]
            if stands_alone:  # a dash would have taken the spaces around the name
                texts[first] = " " * ("-" in before[1]) + table + " " * ("-" in after[1])
        return "".join(texts)

    def _table(self, name: str) -> str:
        wanted = name.lower()
        found = [wanted] if wanted in self.known else [one for one in self.known if one.endswith(f".{wanted}")]
        if len(found) > 1:
            raise DefinitionError(f"ref({name!r}) may mean any of {listed(found)}. Give its schema.")
        if not found:
            nearest = difflib.get_close_matches(wanted, self.known, n=1)
            remedy = f"Did you mean {nearest[0]!r}?" if nearest else "Name a table from elsewhere without ref."
            raise DefinitionError(f"ref({name!r}) names no file of the folder. {remedy}")
        self.files.add(self.known[found[0]].file)
        return self.known[found[0]].table
