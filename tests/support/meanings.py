"""What a value means, worked out in Python from its text, so that tests need not trust a warehouse's comparison."""

import json
import re
import struct
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

_NUMBER = re.compile(r"(?i)[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)?[T ]?(?:(\d\d:\d\d:\d\d)(\.\d+)?)? ?([-+]\d\d(?::\d\d)?|UTC)?")
_WORDS = {"true": 1, "false": 0, "nan": "NaN", "inf": "Infinity", "infinity": "Infinity"}


def is_text(type_):
    return bool(re.match(r"(?i)\"?(character|\w*char|\w*text|name|enum|set|mood|short_code)\b(?!.*\[)", type_))


def meanings(text, type_):
    """Return a value's family, and the values that it may stand for. The family is None if it is not known."""
    if re.match("(?i)bit|interval|reg|.*(blob|binary|bytea)", type_):
        return None, {text}
    if "zerofill" in type_:
        text = text.lstrip("0")
    if text.lower() in _WORDS:
        return "number", {_WORDS[text.lower()]}
    if _NUMBER.fullmatch(text):
        return "number", {Decimal(text), *_floats(text, type_)}
    if text and (time := _TIME.fullmatch(text)):
        with suppress(ValueError):
            return "time", {_in_utc(*time.groups())}
    if text[:1] in ("{", "[") and (is_text(type_) or "json" in type_.lower()):
        with suppress(ValueError):
            return "json", {repr(json.loads(text, parse_float=Decimal, object_pairs_hook=list))}
    return ("code" if text.isdigit() else None), {text}


def _floats(text, type_):
    """A float stands both for its shortest text and for its exact binary value."""
    if not re.fullmatch(r"(?i)real|float(\(.*\))?|double( precision)?", type_):
        return ()
    number = float(text)
    if type_.lower().startswith("double"):
        return Decimal(number), Decimal(repr(number))
    single = struct.pack("f", number)
    [number] = struct.unpack("f", single)
    shortest = next(short for n in range(2, 10) if struct.pack("f", float(short := f"{number:.{n}g}")) == single)
    return Decimal(number), Decimal(repr(number)), Decimal(shortest)


def _in_utc(day, clock, fraction, zone):
    zone = "+00:00" if zone in (None, "UTC") else zone
    moment = datetime.fromisoformat(f"{day or date(2000, 1, 1)} {clock or '00:00:00'}{zone}")
    return bool(day), moment.astimezone(UTC), Decimal(fraction or 0)
