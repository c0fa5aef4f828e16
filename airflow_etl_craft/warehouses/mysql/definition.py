"""Reading the text of SHOW CREATE TABLE."""

import re
from collections.abc import Iterator

from airflow_etl_craft.schema import Dependent

_NAME = r"`((?:[^`]|``)+)`"
_TEXT = r"'(?:[^'\\]|''|\\.)*'"
_COLUMN = re.compile(rf"{_NAME} (.*)")
_TYPE = rf"\w+(\(({_TEXT}|[^')])*\))?( unsigned)?( zerofill)?"
_PLAIN_TYPE = re.compile(
    rf"{_TYPE}( CHARACTER SET \w+)?( COLLATE \w+)?"
    rf"( NULL)?( DEFAULT NULL)?( COMMENT {_TEXT})?"
)
_INDEX = re.compile(rf"(?:\w+ )?KEY {_NAME}.*")
_OPTION_OF_ANY_TABLE = re.compile(rf" (ENGINE|AUTO_INCREMENT|DEFAULT CHARSET|COLLATE)=\w+| COMMENT={_TEXT}")
_SIMPLE_OPTIONS = re.compile(rf"( (/\*!\d+ )?`?\w+`?=(\w+|{_TEXT})( \*/)?)+")
_FORMULA = re.compile(r".*? GENERATED ALWAYS AS (\(.*\)) (VIRTUAL|STORED)\b.*")


def dependents_in(definition: str, new_table: str, row_id: str) -> Iterator[Dependent]:
    """List everything in SHOW CREATE TABLE's text that goes beyond plain columns."""
    lines, options = _parts(definition)
    for line in lines:
        if column := _COLUMN.fullmatch(line):
            if column[1] != row_id and not _PLAIN_TYPE.fullmatch(column[2]):
                yield Dependent(f"the settings of column {column[1]}")
        elif line.startswith("PRIMARY KEY"):
            if line != f"PRIMARY KEY (`{row_id}`)":
                yield Dependent("its primary key")
        elif index := _INDEX.fullmatch(line):
            yield Dependent(f"index {index[1]}", f"ALTER TABLE {new_table} ADD {line}")
        else:
            named = re.match(f"CONSTRAINT {_NAME}", line)
            yield Dependent(f"constraint {named[1]}" if named else line)
    if options := _OPTION_OF_ANY_TABLE.sub("", options):
        label = f"its {' '.join(options.split()[:6])}"
        yield Dependent(label, f"ALTER TABLE {new_table}{options}" if _SIMPLE_OPTIONS.fullmatch(options) else None)


def formulas_in(definition: str) -> dict[str, str]:
    """Return the expression of each generated column."""
    columns = (column for line in _parts(definition)[0] if (column := _COLUMN.fullmatch(line)))
    return {c[1].replace("``", "`"): formula[1] for c in columns if (formula := _FORMULA.fullmatch(c[2]))}


def settings_of(definition: str, name: str) -> str:
    """Return what follows a column's type: its collation, its default, its comment and so on."""
    columns = (column for line in _parts(definition)[0] if (column := _COLUMN.fullmatch(line)))
    return next(re.sub(f"^{_TYPE}", "", column[2]) for column in columns if column[1].replace("``", "`") == name)


def _parts(definition: str) -> tuple[list[str], str]:
    body, _, options = definition.partition("\n)")
    return [line.strip().removesuffix(",") for line in body.split("\n")[1:]], options
