"""Sizing text columns and indexes within MySQL's limits."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from airflow_etl_craft.schema import Column, Kind
from airflow_etl_craft.warehouses.mysql.values import HELD_AS_BYTES, MySQLValues, has_labels

_ROW_BYTES = 65_535 - 1_000  # less room for row_id, and for the columns that scratch tables add
_OTHER_COLUMN_BYTES = 32  # no number, time or pointer to a long value takes more
_WIDTHS = (255, 128, 64)  # below 64 characters a column must stay in its page, where there is less room still
_INDEX_CHARACTERS = 700  # InnoDB indexes 3072 bytes, and a character may take four
_MOST_INDEX_PARTS = 16
_CANNOT_BE_INDEXED = re.compile(f"json|{HELD_AS_BYTES.pattern}")


def widened(columns: Sequence[Column], beside: Sequence[Column]) -> list[Column]:
    """Give short text columns as much room as the row has, since a literal 'a' has the type varchar(1)."""
    for width in _WIDTHS:
        wider = [
            _retyped(column, f"varchar({width})") if _is_text(column) and (column.type.size or 0) < width else column
            for column in columns
        ]
        if _bytes([*wider, *beside]) <= _ROW_BYTES:
            return wider
    return within_a_row(columns, beside)


def within_a_row(columns: Sequence[Column], beside: Sequence[Column]) -> list[Column]:
    """Turn the widest columns into TEXT or BLOB, which lie outside the row, until the rest fit."""
    fitted = list(columns)
    while _bytes([*fitted, *beside]) > _ROW_BYTES:
        widest = max(fitted, key=lambda column: _bytes([column]))
        if _bytes([widest]) <= _OTHER_COLUMN_BYTES:
            break
        fitted[fitted.index(widest)] = _retyped(widest, "text" if _is_text(widest) else "blob")
    return fitted


def index_parts(columns: Sequence[Column]) -> list[tuple[Column, int | None]]:
    """Choose the columns that an index can hold, each with the length of its prefix if it needs one."""
    usable = [column for column in columns if not _CANNOT_BE_INDEXED.match(column.type.sql)][:_MOST_INDEX_PARTS]
    long = [c for c in usable if c.type.kind in (Kind.TEXT, Kind.BINARY) and not has_labels(c.type.sql)]
    longest = 63 if any(column.type.sql == "tinytext" for column in long) else 255
    room = min(longest, _INDEX_CHARACTERS // max(1, len(long)))
    return [(c, room if c in long and (c.type.size or math.inf) > room else None) for c in usable]


def _is_text(column: Column) -> bool:
    return column.type.sql.startswith(("varchar", "char"))


def _retyped(column: Column, sql: str) -> Column:
    return replace(column, type=MySQLValues().type(sql, column.type.collation))


def _bytes(columns: Sequence[Column]) -> int:
    def of(column: Column) -> int:
        if _is_text(column) or column.type.sql.startswith(("varbinary", "binary")):
            return 2 + (column.type.size or 0) * (4 if _is_text(column) else 1)
        return _OTHER_COLUMN_BYTES

    return sum(map(of, columns))
