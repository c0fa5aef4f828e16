"""The SQL that cuts and joins a key's versions around a date that arrives late.

What the date says of a key holds from its time until the next load that mentioned the key. So there are three pieces:
the version on the left, which it cuts short; its own, in the middle; and the one on the right, which the next load
saw, and which may be what remains of the left one. Equal neighbours join.
"""

from enum import Enum, IntEnum, auto

from airflow_etl_craft.actions.verdicts import VERDICT, Verdict, first_match
from airflow_etl_craft.warehouses.base import Values
from airflow_etl_craft.warehouses.base.writes import LOCATOR, NO_ROW, one_if, with_columns

ID = "_etl_id"  # numbers the keys
SAYS = "_etl_says"
_PER_KEY = f"OVER (PARTITION BY {ID})"
KEYS_ORIGIN = f"MAX(_etl_origin) {_PER_KEY}"  # the first_valid_from that a key's stored versions show


class Says(IntEnum):
    GONE = 0
    VALUES = 1
    NOTHING = 2  # though it said something when it was loaded before


class Next(IntEnum):
    """What happened to the key next."""

    GONE = 0
    RETURNED = 1
    CHANGED = 2  # by the table's own evidence


class Mode(Enum):
    """What becomes of the versions that started by the date."""

    KEEP = auto()
    REWRITE = auto()  # those that the date itself started are removed
    ERASE = auto()  # all are


def lay_out(values: Values, rows: str, mode: Mode, origin: str | None) -> str:
    """Spell a query for the writes.

    `rows` has one row for each stored version of each key, or one with no version. It holds the key's ID, SAYS,
    _etl_said (a hash), _etl_at, _etl_until and _etl_next (a `Next`), and the version's locator, _etl_place, _etl_from,
    _etl_to, _etl_flag, _etl_created, _etl_content (a hash), _etl_origin and _etl_foreign.
    The first version starts at `origin`.
    """
    for columns in (_sides(mode), _SIDES_CONTENT, _JOINS, _MIDDLES_END, _roles(mode), _BIRTHS):
        rows = with_columns(rows, columns)
    parts = "(SELECT 0 AS _etl_part UNION ALL SELECT 1 UNION ALL SELECT 2)"
    laid_out = with_columns(f"(SELECT * FROM {rows} AS s CROSS JOIN {parts} AS p)", _INTERVALS)
    laid_out = with_columns(laid_out, {"_etl_new_origin": _if_first(origin) if origin else "_etl_origin"})
    return f"SELECT * FROM ({_writes(values, laid_out)}) AS s WHERE {VERDICT} <> {Verdict.UNCHANGED.sql}"


def _sides(mode: Mode) -> dict[str, str]:
    holds = "_etl_from <= _etl_at AND (_etl_to IS NULL OR _etl_to > _etl_at)"
    left = {
        # A delete that no longer names a key gives back the version that it ended.
        Mode.KEEP: f"CASE WHEN {SAYS} = {Says.NOTHING} THEN _etl_to = _etl_at AND _etl_flag = 'Y' ELSE {holds} END",
        Mode.REWRITE: "_etl_from < _etl_at AND (_etl_to IS NULL OR _etl_to >= _etl_at)",
        Mode.ERASE: NO_ROW,
    }[mode]
    starts_next = f"_etl_next <> {Next.GONE} AND _etl_from = _etl_until"
    lasts = f"_etl_next = {Next.RETURNED} AND {holds}"
    return {
        "_etl_left": f"MAX(CASE WHEN {left} THEN _etl_place END) {_PER_KEY}",
        "_etl_right": (
            f"COALESCE(MIN(CASE WHEN {starts_next} THEN _etl_place END) {_PER_KEY},\n"
            f"    MAX(CASE WHEN {lasts} THEN _etl_place END) {_PER_KEY})"
        ),
    }


def _of(side: str, column: str) -> str:
    return f"MAX(CASE WHEN _etl_place = _etl_{side} THEN {column} END) {_PER_KEY}"


_SIDES_CONTENT = {
    # NULL if the key has no version from the date on
    "_etl_middle": (
        f"CASE {SAYS} WHEN {Says.VALUES} THEN _etl_said\n    WHEN {Says.NOTHING} THEN {_of('left', '_etl_content')} END"
    ),
    "_etl_left_content": _of("left", "_etl_content"),
    "_etl_right_content": _of("right", "_etl_content"),
    "_etl_right_to": _of("right", "_etl_to"),
    "_etl_right_flag": _of("right", "_etl_flag"),
}
_JOINS = {
    "_etl_joins_left": one_if("_etl_middle = _etl_left_content"),
    "_etl_joins_right": one_if("_etl_middle = _etl_right_content"),
    "_etl_is_left": one_if("_etl_place = _etl_left"),
    "_etl_is_right": one_if("_etl_place = _etl_right"),
}
_MIDDLES_END = {
    "_etl_middle_to": "CASE WHEN _etl_joins_right = 1 THEN _etl_right_to ELSE _etl_until END",
    "_etl_middle_flag": (
        "CASE WHEN _etl_joins_right = 1 THEN _etl_right_flag\n"
        "    WHEN _etl_until IS NOT NULL AND _etl_right IS NULL THEN 'Y' ELSE 'N' END"
    ),
}


def _roles(mode: Mode) -> dict[str, str]:
    dropped = {Mode.KEEP: NO_ROW, Mode.REWRITE: "_etl_from = _etl_at", Mode.ERASE: "_etl_from <= _etl_at"}[mode]
    absorbed = "_etl_joins_left = 1 AND _etl_joins_right = 1"
    removed = f"_etl_is_left = 0 AND CASE WHEN _etl_is_right = 1 THEN {absorbed} ELSE {dropped} END"
    return {"_etl_removed": one_if(removed), "_etl_is_first": one_if("COALESCE(_etl_place, 1) = 1")}


# The ledger tells by the earliest create_date which loads can have seen a key, so that must outlive its row.
_BIRTHS = {
    "_etl_first_created": f"MIN(_etl_created) {_PER_KEY}",
    "_etl_first_kept": f"MIN(CASE WHEN _etl_removed = 0 THEN _etl_created END) {_PER_KEY}",
}
# Part 0 is the stored version, 1 a new one for the middle, and 2 a new one for what remains of the left one.
_IS_THE_MIDDLE = "(_etl_part = 1 OR _etl_part = 0 AND _etl_is_left = 0 AND _etl_is_right = 1 AND _etl_joins_right = 1)"
_IS_THE_LEFT = "_etl_part = 0 AND _etl_is_left = 1"
_ENDS_AS_THE_MIDDLE = f"{_IS_THE_MIDDLE} OR {_IS_THE_LEFT} AND _etl_joins_left = 1"
_INTERVALS = {
    "_etl_new_from": (
        f"CASE WHEN {_IS_THE_MIDDLE} THEN _etl_at WHEN {_IS_THE_LEFT} THEN _etl_from\n"
        "    WHEN _etl_is_right = 1 THEN _etl_until ELSE _etl_from END"
    ),
    "_etl_new_to": (
        f"CASE WHEN {_ENDS_AS_THE_MIDDLE} THEN _etl_middle_to\n    WHEN {_IS_THE_LEFT} THEN _etl_at ELSE _etl_to END"
    ),
    "_etl_new_flag": (
        f"CASE WHEN {_ENDS_AS_THE_MIDDLE} THEN _etl_middle_flag\n"
        f"    WHEN {_IS_THE_LEFT} THEN CASE WHEN _etl_middle IS NULL THEN 'Y' ELSE 'N' END ELSE _etl_flag END"
    ),
    "_etl_new_created": "CASE WHEN _etl_created = _etl_first_kept THEN _etl_first_created ELSE _etl_created END",
}


_IS_A_NEW_MIDDLE = (
    "_etl_part = 1 AND _etl_is_first = 1 AND _etl_middle IS NOT NULL AND _etl_joins_left + _etl_joins_right = 0"
)
_IS_A_REMAINDER = "_etl_part = 2 AND _etl_is_left + _etl_is_right = 2 AND _etl_joins_right = 0"


def _if_first(origin: str) -> str:
    remains = (
        f"_etl_part = 0 AND _etl_place IS NOT NULL AND _etl_removed = 0 OR {_IS_A_NEW_MIDDLE} OR {_IS_A_REMAINDER}"
    )
    in_order = f"{one_if(remains)} DESC, _etl_new_from, _etl_new_to IS NULL, _etl_new_to"
    is_first = f"ROW_NUMBER() OVER (PARTITION BY {ID} ORDER BY {in_order}) = 1"
    return f"CASE WHEN {is_first} AND {origin} < _etl_new_from THEN {origin} END"


def _writes(values: Values, rows: str) -> str:
    time = values.type(values.time_type)
    moves = [values.differs(f"_etl_new_{name}", f"_etl_{name}", time) for name in ("from", "to", "created", "origin")]
    stays = f"NOT ({' OR '.join(moves)}) AND _etl_new_flag = _etl_flag"
    verdict = first_match(
        [
            (_IS_A_NEW_MIDDLE, Verdict.NEW),
            (_IS_A_REMAINDER, Verdict.REMAINDER),
            (f"_etl_part > 0 OR _etl_place IS NULL OR _etl_removed = 0 AND {stays}", Verdict.UNCHANGED),
            ("_etl_foreign = 1", Verdict.ANOTHER_WRITERS),
            ("_etl_removed = 1", Verdict.REMOVED),
            (f"{_IS_THE_MIDDLE} AND {SAYS} = {Says.VALUES}", Verdict.CHANGED),
            (f"{_IS_THE_LEFT} AND _etl_middle IS NULL", Verdict.DELETED),
        ],
        Verdict.NEIGHBOUR,
    )
    kept = f"{ID}, {LOCATOR}, _etl_place, _etl_new_from, _etl_new_to, _etl_new_flag, _etl_new_created, _etl_new_origin"
    return f"SELECT {kept}, {verdict} AS {VERDICT}\nFROM {rows} AS s"
