"""Keys: matching on them exactly, refusing NULLs, and leaving one row for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from airflow_etl_craft.dialects.base import Dialect
from airflow_etl_craft.dialects.hashing import row_hash
from airflow_etl_craft.dialects.writes import EVERY_ROW
from airflow_etl_craft.errors import DataError, rows_of
from airflow_etl_craft.schema import Column

_KEYS_SHOWN = 5


@dataclass(frozen=True)
class Key:
    db: Dialect
    columns: Sequence[Column]

    def names(self, alias: str) -> list[str]:
        return [f"{alias}.{self.db.values.quote(column.name)}" for column in self.columns]

    def exact(self, alias: str) -> list[str]:
        """Spell the key for grouping."""
        pairs = zip(self.names(alias), self.columns, strict=True)
        return [self.db.values.exact(name, column.type) for name, column in pairs]

    def match(self, left: str, right: str) -> str:
        triples = zip(self.names(left), self.names(right), self.columns, strict=True)
        return " AND ".join(self.db.values.same_key(a, b, column.type) for a, b, column in triples)

    def grouped(self, relation: str, where: str = EVERY_ROW, also: Sequence[str] = ()) -> str:
        """Spell a query with one row for each key, and the aggregates in `also`."""
        groups = dict.fromkeys([*self.exact("s"), *self.names("s")])
        return (
            f"SELECT {', '.join([*self.names('s'), *also])}\nFROM {relation} AS s\n"
            f"WHERE {where}\nGROUP BY {', '.join(groups)}"
        )

    def sample(self, relation: str, where: str = EVERY_ROW, having: str | None = None) -> str:
        """Spell a few matching keys for a message; nothing if there are none."""
        query = self.grouped(relation, where) + (f"\nHAVING {having}" if having else "")
        found = self.db.session.quiet(f"{query}\nORDER BY 1 LIMIT {_KEYS_SHOWN + 1}").rows
        shown = [
            ", ".join(f"{column.name}={_shown(value)}" for column, value in zip(self.columns, row, strict=True))
            for row in found[:_KEYS_SHOWN]
        ]
        return "; ".join(shown + ["..."] * (len(found) > _KEYS_SHOWN))

    def tally(self, relation: str, by: str | None = None, where: str = EVERY_ROW) -> Counter[int]:
        """Count the rows for each value of `by`, and refuse NULL keys in the same pass."""
        counts = ", ".join(f"COUNT({name})" for name in self.names("s"))
        query = f"SELECT {by or 0}, COUNT(*), {counts} FROM {relation} AS s WHERE {where}"
        groups = self.db.session.step("Count rows and NULL keys", f"{query} GROUP BY {by}" if by else query).rows
        nulls = [
            f"{column.name!r} is NULL in {rows_of(count)}"
            for place, column in enumerate(self.columns, start=2)
            if (count := sum(group[1] - group[place] for group in groups))
        ]
        if nulls:
            raise DataError(f"key column {' and '.join(nulls)} of the SELECT. Filter them out, or fill it in.")
        return Counter({group[0]: group[1] for group in groups})

    def count(self, relation: str) -> int:
        """Count the distinct keys. It may come out low, but never high."""
        return self.db.count_keys(relation, self.columns)

    def one_row_each(self, relation: str, identity: Sequence[Column], order: Sequence[str] = ()) -> str:
        """Keep each key's first row in `order`. Rows that tie for it must agree on `identity`."""
        window = f"(PARTITION BY {', '.join(self.exact('s'))} ORDER BY {', '.join(order or self.exact('s')[:1])})"
        ranked = (
            f"SELECT s.*, RANK() OVER w AS _etl_rank, ROW_NUMBER() OVER w AS _etl_place, "
            f"COUNT(*) OVER w AS _etl_tied\nFROM {relation} AS s\nWINDOW w AS {window}"
        )
        content = f"CASE WHEN _etl_tied > 1 THEN {row_hash(self.db.values, identity, 's.')} END"
        leaders, _ = self.db.scratch(
            "Rank each key's rows", f"SELECT s.*, {content} AS _etl_content\nFROM ({ranked}) AS s\nWHERE _etl_rank = 1"
        )
        if ties := self.sample(leaders, "_etl_tied > 1", having="MIN(_etl_content) <> MAX(_etl_content)"):
            remedy = "Add a tie-breaker to dedupe_order" if order else "Pass dedupe_order to pick one"
            raise DataError(f"the SELECT returns differing rows for one key ({ties}). {remedy}, or fix the SELECT.")
        return f"(SELECT * FROM {leaders} WHERE _etl_place = 1)"


def _shown(value: object) -> str:
    return repr(value) if isinstance(value, str) else str(value)
