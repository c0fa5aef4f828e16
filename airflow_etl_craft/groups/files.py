"""Finding and reading a folder's ``<schema>/<table>.sql`` files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow.sdk.exceptions import AirflowException

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.groups import header

_NAME = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True)
class SqlFile:
    path: Path
    name: str  # schema.table
    arguments: dict[str, Any]
    sql: str


@contextmanager
def naming_the_file(path: Path) -> Iterator[None]:
    """An operator's constructor may also raise Python's own errors, as for an argument that is missing."""
    try:
        yield
    except (AirflowException, TypeError, ValueError) as error:
        raise DefinitionError(f"{path}: {error}") from None


def read_folder(folder: Path) -> list[SqlFile]:
    files: dict[str, SqlFile] = {}
    for path in sorted(_sql_files(folder)) if folder.is_dir() else ():
        with naming_the_file(path):
            file = _read(path, path.relative_to(folder))
            if twin := files.get(file.name.lower()):
                raise DefinitionError(f"{twin.path} is for the same table. Remove or rename one.")
        files[file.name.lower()] = file
    if not files:
        raise DefinitionError(f"{folder} holds no <schema>/<table>.sql. Give the folder's path from the DAG's file.")
    return list(files.values())


def _sql_files(folder: Path) -> Iterator[Path]:
    """Editors and operating systems leave hidden files beside the real ones."""
    for path in folder.iterdir():
        if path.name.startswith((".", "__")):
            continue
        if path.is_dir():
            yield from _sql_files(path)
        elif path.suffix.lower() == ".sql":
            yield path


def _read(path: Path, within: Path) -> SqlFile:
    parts = within.with_suffix("").parts
    if len(parts) != 2 or not all(map(_NAME.fullmatch, parts)):
        raise DefinitionError(
            "a file must be <schema>/<table>.sql, with only letters, digits and underscores in each name, and no "
            "digit first. Move or rename it."
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DefinitionError(f"it is not UTF-8 ({error.reason}). Save it as UTF-8.") from None
    if "\0" in text:
        raise DefinitionError("it holds a NUL character. Remove that, and save it as UTF-8.")
    arguments, sql = header.split(text)
    if not sql:
        raise DefinitionError("it holds no SELECT. Write one, or remove the file.")
    return SqlFile(path, ".".join(parts), arguments, sql)
