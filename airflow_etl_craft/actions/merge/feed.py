"""Change feeds: how a source row ranks against the stored row of its key."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_etl_craft.schema import Column
from airflow_etl_craft.sqltext import Order, SortTerm
from airflow_etl_craft.tables.audit_columns import AuditColumns

# A column of the stored rows: whether a delete task flagged the row, and not the feed itself.
DELETED_BY_TASK = "_etl_deleted_by_task"


@dataclass(frozen=True)
class Feed:
    """In its conditions, ``s`` is the source row and ``t`` the stored one."""

    audit: AuditColumns
    sequence: Column
    tie_breaker: Order
    delete_when: str | None

    @property
    def order(self) -> Order:
        """Put a key's winning row first."""
        latest = self.audit.values.sort_keys(self.audit.values.column(self.sequence), self.sequence.type)
        return Order((*(SortTerm(key, descending=True) for key in latest), *self.tie_breaker.terms))

    @property
    def ranking_columns(self) -> dict[str, str]:
        """Spell what both sides need for `stored_row_wins`."""
        return {f"_etl_order_{place}": term.sql for place, term in enumerate(self.order.terms)}

    @property
    def stored_row_wins(self) -> str:
        """Spell the condition that the stored row would have won, had both come in one batch."""
        wins = "1 = 0"
        for name, term in reversed([*zip(self.ranking_columns, self.order.terms, strict=True)]):
            stored, incoming = f"t.{name}", f"s.{name}"
            wins = (
                f"CASE WHEN {term.precedes(stored, incoming)} THEN 1 = 1 "
                f"WHEN {term.precedes(incoming, stored)} THEN 1 = 0 ELSE {wins} END"
            )
        return wins

    @property
    def is_newer(self) -> str:
        """Spell the condition that the source row's sequence value is past the stored one."""
        name = next(iter(self.ranking_columns))
        return f"(s.{name} > t.{name} OR t.{name} IS NULL)"

    @property
    def flagged_by_task(self) -> str:
        """Spell the condition for a flagged row that is not one of the feed's own deletes."""
        return f"({self.audit.delete_flag} = 'Y' AND NOT COALESCE({self.delete_when or '1 = 0'}, FALSE))"
