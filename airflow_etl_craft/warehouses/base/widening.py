"""Which type holds all the values of two others, and which values need it."""

import re

from airflow_etl_craft.schema import EXACT_NUMBERS, Kind, SqlType
from airflow_etl_craft.warehouses.base.values import Values

_VARCHAR = re.compile(r"(?i)(varchar|character varying)\(\d+\)")
_INTEGER = re.compile(r"(?i)(u?)(tiny|small|medium|big|huge|)int(?:eger)?( unsigned)?")
_BITS = {"tiny": 8, "small": 16, "medium": 24, "": 32, "big": 64, "huge": 128}
# MySQL measures these in bytes.
_TEXT_BYTES = {"tinytext": 2**8 - 1, "text": 2**16 - 1, "mediumtext": 2**24 - 1}


def wider_type(values: Values, stored: SqlType, selected: SqlType, most_digits: int) -> SqlType | None:
    """Return a type of the stored one's family that holds the values of both, if there is one."""
    kinds = {stored.kind, selected.kind}
    if kinds == {Kind.TEXT}:
        if _VARCHAR.fullmatch(stored.sql):
            sql = f"varchar({selected.size})" if selected.size else values.text_type
            return values.type(sql, stored.collation) if (selected.size or 2**32) > (stored.size or 0) else None
        is_limited = stored.sql in _TEXT_BYTES and stored.sql != values.text_type
        return values.type(values.text_type, stored.collation) if is_limited else None
    if kinds <= set(EXACT_NUMBERS):
        return _wider_number(values, stored, selected, most_digits)
    if kinds == {Kind.FLOAT}:
        double = values.type(values.double_type)
        return (
            double
            if selected.sql.lower().startswith("double") and not stored.sql.lower().startswith("double")
            else None
        )
    if kinds in ({Kind.TIMESTAMP}, {Kind.INSTANT}) and values.fraction_digits(selected) > values.fraction_digits(
        stored
    ):
        return selected
    return None


def _wider_number(values: Values, stored: SqlType, selected: SqlType, most_digits: int) -> SqlType | None:
    old, new = _range(stored), _range(selected)
    if old and new:
        for to in (selected, values.type("bigint")):
            if (held := _range(to)) and all(held[0] <= low and high <= held[1] for low, high in (old, new)):
                return to
    sizes = [len(str(limits[1])) if limits else of.size for of, limits in ((stored, old), (selected, new))]
    if None in sizes:  # a number of any size
        return selected if sizes[0] is not None else None
    digits, scale = max(filter(None, sizes), default=0), max(stored.scale or 0, selected.scale or 0)
    # With too many digits for one type, the stored values' come first. The conversion check has the last word.
    digits = min(digits, most_digits - scale)
    return values.type(f"decimal({digits + scale},{scale})") if digits >= (sizes[0] or 0) else None


def overflows(values: Values, value: str, selected: SqlType, stored: SqlType) -> str:
    """Spell the condition that a value needs a wider type than the stored one. Unlike a cast, it never fails."""
    if stored.kind is Kind.TEXT:
        if stored.size:
            return f"{values.length(value)} > {stored.size}"
        return f"OCTET_LENGTH({value}) > {_TEXT_BYTES[stored.sql]}"
    if stored.kind in EXACT_NUMBERS:
        is_finer = f" OR ROUND({value}, {stored.scale or 0}) <> {value}" if selected.kind is Kind.DECIMAL else ""
        if limits := _range(stored):
            return f"{value} NOT BETWEEN {limits[0]} AND {limits[1]}{is_finer}"
        return f"ABS({values.cast(value, values.type(values.double_type))}) >= 1e{stored.size}{is_finer}"
    changes = values.differs(values.cast(values.cast(value, stored), selected), value, selected)
    if stored.kind is Kind.FLOAT:
        return f"CASE WHEN ABS({value}) BETWEEN 1e-37 AND 1e38 THEN {changes} ELSE {value} <> 0 END"
    return changes


def _range(of: SqlType) -> tuple[int, int] | None:
    if not (integer := _INTEGER.match(of.sql)):
        return None
    bits = _BITS[integer[2].lower()]
    return (0, 2**bits - 1) if integer[1] or integer[3] else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
