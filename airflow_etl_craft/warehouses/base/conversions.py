"""Whether a value survives its conversion to a column of another type.

Every conversion is checked, row by row, unless `Values.always_fits` knows it to be exact. The usual check is that the
stored value converts back to the same one. Text has many spellings of one value, so it has rules of its own.
"""

import re
from dataclasses import dataclass

from airflow_etl_craft.schema import NUMBERS, POINTS_IN_TIME, WRITTEN_IN_FULL, Kind, SqlType
from airflow_etl_craft.warehouses.base.values import UTC_SUFFIX, ZONE_SUFFIX, Values

# These patterns mean the same to every warehouse. A number with leading zeros is a code, which would lose them.
_NUMBER = "^ *[-+]?((0|[1-9][0-9]*)([.][0-9]*)?|[.][0-9]+)([eE][-+]?[0-9]+)? *$"
_NOT_FINITE = "^[-+]?(nan|inf|infinity)$"
_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_MIDNIGHT = "00:00(:00([.]0*)?)?"
_JSON_STRING = r'"([^"\\]|\\.)*"'
_TIME_OF_DAY = re.compile(r"(?i)time(\(\d\))?( without time zone)?")
_ZONED = re.compile("(?i)with time zone|timestamptz")


@dataclass(frozen=True)
class Conversion:
    """One value of the SELECT, and the same as the table would store it."""

    values: Values
    value: str
    source: SqlType
    stored: str
    to: SqlType
    is_key: bool = False

    @property
    def is_exact(self) -> str:
        """Spell the condition that nothing is lost."""
        selected, stored = map(self.values.is_filled, (self.value, self.stored))
        return f"(NOT ({selected}) OR {stored} AND {self._same})"

    @property
    def _same(self) -> str:
        kinds = (self.source.kind, self.to.kind)
        if self.to.kind is Kind.TEXT:
            whole = self._same_text(self._stored_text, self._text)  # not cut, padded or taken for another label
            return whole if self.source.kind in WRITTEN_IN_FULL else f"{whole} AND {self._converts_back}"
        if self.source.kind is Kind.TEXT or (self.source.kind is Kind.JSON and self.to.kind in (*NUMBERS, Kind.JSON)):
            return f"({self._same_text(self._stored_text, self._text)} OR {self._is_another_spelling})"
        if Kind.OTHER in kinds and self._is_zoned(self.source) != self._is_zoned(self.to):
            return "1 = 0"  # the warehouse would use the session's zone, where we promise UTC
        if any(_TIME_OF_DAY.fullmatch(of.sql) for of in (self.source, self.to)) and set(kinds) & set(POINTS_IN_TIME):
            return "1 = 0"  # the date would be dropped, or be today's
        if Kind.OTHER in kinds and Kind.INTEGER in kinds:  # a number that wraps around converts back too
            signs = (self.values.matches(text, "^-") for text in (self._text, self._stored_text))
            return f"{self._converts_back} AND {' = '.join(signs)}"
        return self._converts_back

    @property
    def _converts_back(self) -> str:
        back = self.values.convert(self.stored, self.to, self.source)
        return f"NOT ({self.values.differs(back, self.value, self.source)})"

    @property
    def _is_another_spelling(self) -> str:
        """Spell the condition that the text means just the stored value, though the warehouse writes it otherwise."""
        values, to = self.values, self.to
        if to.kind in NUMBERS:
            return self._is_the_same_number
        if to.kind in POINTS_IN_TIME:
            clock = _MIDNIGHT if to.kind is Kind.DATE else self._clock
            zone = ZONE_SUFFIX if to.kind is Kind.INSTANT and values.reads_zones else UTC_SUFFIX
            return values.matches(self._text, f"^{_DATE}([T ]{clock}({zone})?)?$")
        if to.kind is Kind.JSON:
            return self._is_the_same_json
        if _TIME_OF_DAY.fullmatch(to.sql):
            return values.matches(self._text, f"^{self._clock}$")
        if to.sql.lower() == "uuid":
            return self._same_text(*(f"LOWER(REPLACE({text}, '-', ''))" for text in (self._stored_text, self._text)))
        return "1 = 1" if to.kind is Kind.BOOLEAN else "1 = 0"

    @property
    def _is_the_same_number(self) -> str:
        values, texts = self.values, (self._text, self._stored_text)
        if self.is_key:  # '1234.0' and '1234' are two keys of the source, which must not meet in one row
            return self._same_text(values.as_text(values.canonical(self.stored, self.to)), self._text)
        digits = (values.without(values.without(text, "[eE].*|[^0-9]"), "^0+|0+$") for text in texts)
        double = values.type(values.double_type)
        ours, theirs = (values.cast(text, double) for text in texts)
        finite = f"{values.matches(self._text, _NUMBER)} AND {self._same_text(*digits)} AND {ours} = {theirs}"
        return f"({finite} OR {' AND '.join(values.matches(f'LOWER({text})', _NOT_FINITE) for text in texts)})"

    @property
    def _is_the_same_json(self) -> str:
        """A parsed document may drop a repeated key, or round a long number. Both change what these count."""
        values, texts = self.values, (self._text, self._stored_text)

        def as_many(unwanted: str) -> str:
            outside_strings = (values.without(text, f"{_JSON_STRING}|[eE][-+]?[0-9]+|{unwanted}") for text in texts)
            return " = ".join(map(values.length, outside_strings))

        every_digit = " AND ".join(as_many(f"[^{digit}]") for digit in range(1, 10))
        return f"({as_many('[^:1-9]')} AND (NOT {values.matches(self._text, '[0-9.]{16}')} OR {every_digit}))"

    @property
    def _clock(self) -> str:
        return f"([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{{0,{self.values.fraction_digits(self.to)}}}0*)?)?"

    @property
    def _text(self) -> str:
        return self.values.plain_text(self.value, self.source)

    @property
    def _stored_text(self) -> str:
        return self.values.plain_text(self.stored, self.to)

    def _same_text(self, left: str, right: str) -> str:
        return f"NOT ({self.values.differs(left, right, self.values.type(self.values.text_type))})"

    @staticmethod
    def _is_zoned(of: SqlType) -> bool:
        return bool(_ZONED.search(of.sql))
