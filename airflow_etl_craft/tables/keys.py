"""Keys: matching on them exactly, and leaving one row for each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft.errors import DataError
from airflow_etl_craft.publishing.scratch import Scratch
from airflow_etl_craft.schema import Column, Kind
from airflow_etl_craft.sqltext import Order
from airflow_etl_craft.warehouses.base import Warehouse
from airflow_etl_craft.warehouses.base.hashing import row_hash
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW

_KEYS_SHOWN = 5


@dataclass(frozen=True)
class Keyed:
    """A relation with no NULL key."""

    relation: str
    rows: int  # before repeated keys were settled
    keys: int  # until they are, this may come out low, but never high
    lacking: Callable[[str], str] | None = None  # a quicker spelling of `Key.lacking_in` for it

    @property
    def may_repeat(self) -> bool:
        return self.keys < self.rows


@dataclass(frozen=True)
class Key:
    db: Warehouse
    columns: Sequence[Column]

    def names(self, alias: str) -> list[str]:
        return [self.db.values.column(column, alias) for column in self.columns]

    def groups(self, alias: str) -> list[str]:
        """Spell the key for GROUP BY and PARTITION BY."""
        pairs = zip(self.names(alias), self.columns, strict=True)
        return [self.db.values.grouping(name, column.type) for name, column in pairs]

    def match(self, left: str, right: str) -> str:
        triples = zip(self.names(left), self.names(right), self.columns, strict=True)
        return " AND ".join(self.db.values.same_key(a, b, column.type) for a, b, column in triples)

    def lacking_in(self, found: Keyed, where: str = EVERY_ROW) -> str:
        """Spell the rest of a FROM clause, to keep the rows of ``t`` that meet `where` and have other keys."""
        if found.lacking:
            return found.lacking(where)
        keys = f"SELECT {', '.join(self.names('s'))} FROM {found.relation} AS s"
        return f"{self.db.tuning.without_a_match(keys, self.match('t', 's'))} AND {where}"

    def grouped(self, relation: str, where: str = EVERY_ROW, also: Sequence[str] = ()) -> str:
        """Spell a query with one row for each key, and the aggregates in `also`."""
        groups = dict.fromkeys([*self.groups("s"), *self.names("s")])
        return (
            f"SELECT {', '.join([*self.names('s'), *also])}\nFROM {relation} AS s\n"
            f"WHERE {where}\nGROUP BY {', '.join(groups)}"
        )

    def sample(self, relation: str, where: str = EVERY_ROW, having: str | None = None) -> str:
        """Spell a few matching keys for a message; nothing if there are none."""
        query = self.grouped(relation, where) + (f"\nHAVING {having}" if having else "")
        found = self.db.session.ask(
            f"{query}\nORDER BY {self.groups('s')[0]} LIMIT {_KEYS_SHOWN + 1}", "Look for keys to report"
        )
        shown = [
            ", ".join(f"{column.name}={_shown(value)}" for column, value in zip(self.columns, row, strict=True))
            for row in found[:_KEYS_SHOWN]
        ]
        return "; ".join(shown + ["..."] * (len(found) > _KEYS_SHOWN))

    def one_row_each(self, scratch: Scratch, found: Keyed, identity: Sequence[Column], order: Order) -> Keyed:
        """Keep each key's first row in `order`. Rows that tie for first must agree on the columns in `identity`."""
        if not found.may_repeat:
            return found
        self._refuse_too_long_to_sort(found.relation, [column for column in identity if order.mentions(column.name)])
        groups = self.groups("s")
        ranked = (
            "SELECT s.*, RANK() OVER w AS _etl_rank, ROW_NUMBER() OVER w AS _etl_place, COUNT(*) OVER w AS _etl_tied\n"
            f"FROM {found.relation} AS s\n"
            f"WINDOW w AS (PARTITION BY {', '.join(groups)} ORDER BY {order.spelled or groups[0]})"
        )
        content = f"CASE WHEN _etl_tied > 1 THEN {row_hash(self.db.values, identity, 's')} END"
        query = f"SELECT s.*, {content} AS _etl_content\nFROM ({ranked}) AS s\nWHERE _etl_rank = 1"
        leaders = scratch.keep("Rank each key's rows", query).name
        if ties := self.sample(leaders, "_etl_tied > 1", having="MIN(_etl_content) <> MAX(_etl_content)"):
            remedy = "Add a tie-breaker to dedupe_order" if order.terms else "Pass dedupe_order to pick one"
            raise DataError(f"the SELECT returns differing rows for one key ({ties}). {remedy}, or fix the SELECT.")
        firsts = f"(SELECT * FROM {leaders} WHERE _etl_place = 1)"
        [(keys,)] = self.db.session.ask(f"SELECT COUNT(*) FROM {firsts} AS s", "Count the keys")
        return replace(found, relation=firsts, keys=keys)

    def _refuse_too_long_to_sort(self, relation: str, columns: Sequence[Column]) -> None:
        """Refuse to rank a key's rows by values that differ only beyond what the warehouse sorts by."""
        values, longest = self.db.values, self.db.values.longest_sorted
        for column in columns:
            if longest and column.type.kind in (Kind.TEXT, Kind.BINARY) and (column.type.size or math.inf) > longest:
                name = values.column(column, "s")
                hidden = f"COUNT(DISTINCT {values.exact(name, column.type)}) > COUNT(DISTINCT LEFT({name}, {longest}))"
                if keys := self.sample(relation, f"{values.length(name)} > {longest}", having=hidden):
                    raise DataError(
                        f"the rows of one key ({keys}) share the first {longest} characters of {column.name!r}, and "
                        "this warehouse sorts by no more. Order by a shorter column, or by a hash of this one."
                    )


def _shown(value: object) -> str:
    return repr(value) if isinstance(value, str) else str(value)
