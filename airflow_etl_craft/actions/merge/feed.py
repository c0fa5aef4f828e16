"""Change feeds: how a source row ranks against the stored row of its key."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from airflow_etl_craft.schema import Column
from airflow_etl_craft.sqltext import Condition, Order, SortTerm
from airflow_etl_craft.tables.audit_columns import AuditColumns

# A column of the stored rows: whether a delete task flagged the row, and not the feed itself.
DELETED_BY_TASK = "_etl_deleted_by_task"


@dataclass(frozen=True)
class Feed:
    """In its conditions, ``s`` is the source row and ``t`` the stored one."""

    audit: AuditColumns
    sequences: Sequence[Column]  # compared in this order
    tie_breaker: Order
    deletes: Condition | None
    unloaded: Sequence[Column]  # stamps that only source rows have

    @property
    def sequence(self) -> Column:
        """The first, which may be a time."""
        return self.sequences[0]

    @property
    def delete_when(self) -> str | None:
        return self.deletes.sql if self.deletes else None

    @property
    def delete_words(self) -> set[str]:
        return {word.lower() for word in self.deletes.words} if self.deletes else set()

    @property
    def _latest_first(self) -> tuple[SortTerm, ...]:
        values = self.audit.values
        keys = (key for column in self.sequences for key in values.sort_keys(values.column(column), column.type))
        return tuple(SortTerm(key, descending=True) for key in keys)

    @property
    def order(self) -> Order:
        """Put a key's winning row first."""
        return Order((*self._latest_first, *self.tie_breaker.terms))

    @property
    def ranking(self) -> tuple[SortTerm, ...]:
        """As much of `order` as a stored row can be ranked by."""
        is_stored = (not any(Order((t,)).mentions(c.name) for c in self.unloaded) for t in self.tie_breaker.terms)
        return self.order.terms[: len(self._latest_first) + sum(takewhile(bool, is_stored))]

    @property
    def ranking_columns(self) -> dict[str, str]:
        """Spell what both sides need for `stored_row_wins`."""
        return {f"_etl_order_{place}": term.sql for place, term in enumerate(self.ranking)}

    @property
    def stored_row_wins(self) -> str:
        """Spell the condition that the stored row would have won, had both come in one batch."""
        return self._precedes("t", "s", self.ranking)

    @property
    def is_newer(self) -> str:
        """Spell the condition that the source row's sequence values are past the stored ones."""
        return self._precedes("s", "t", self._latest_first)

    def _precedes(self, one: str, other: str, terms: Sequence[SortTerm]) -> str:
        wins = "1 = 0"
        for name, term in reversed([*zip(self.ranking_columns, terms, strict=False)]):
            ours, theirs = f"{one}.{name}", f"{other}.{name}"
            wins = (
                f"CASE WHEN {term.precedes(ours, theirs)} THEN 1 = 1 "
                f"WHEN {term.precedes(theirs, ours)} THEN 1 = 0 ELSE {wins} END"
            )
        return wins

    @property
    def flagged_by_task(self) -> str:
        """Spell the condition for a flagged row that is not one of the feed's own deletes."""
        return f"({self.audit.delete_flag} = 'Y' AND NOT COALESCE({self.delete_when or '1 = 0'}, FALSE))"
