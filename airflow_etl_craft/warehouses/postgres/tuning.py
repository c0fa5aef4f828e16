"""What makes PostgreSQL faster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from airflow_etl_craft.schema import Column, Kind, Table
from airflow_etl_craft.warehouses.base import Tuning
from airflow_etl_craft.warehouses.base.writes import LOCATOR, Statement
from airflow_etl_craft.warehouses.postgres import queries
from airflow_etl_craft.warehouses.postgres.catalog import look_up

_ROWS_WORTH_ANALYZING = 10_000


class PostgresTuning(Tuning):
    order_of_writes = f"\nORDER BY {LOCATOR}"  # so that each page is visited once

    def after_insert(self, table: Table, inserted: int) -> Iterator[Statement]:
        """Until autovacuum comes by, the next small load would scan the table instead of using its index."""
        catalog = self.statements.catalog
        if inserted >= _ROWS_WORTH_ANALYZING and inserted > look_up(catalog, queries.KNOWN_ROWS, table.name)[0][0]:
            indexed = {name for index in catalog.indexes(table.name) for name in index.columns}
            if columns := self.values.columns([column for column in table.columns if column.name in indexed]):
                yield Statement("Analyze", f"ANALYZE (SKIP_LOCKED) {self.values.table(table.name)} ({columns})")

    def computed_once(self, query: str) -> str:
        # The planner will not flatten a subquery that looks volatile. OFFSET 0 would cost the parallel plan.
        return f"(SELECT CASE WHEN FALSE THEN clock_timestamp() END AS _etl_volatile,{query.removeprefix('SELECT')})"

    def count_keys(self, relation: str, key: Sequence[Column]) -> str:
        if len(key) == 1 and key[0].type.kind is not Kind.TEXT:
            return super().count_keys(relation, key)
        # Sorting numbers is much quicker than sorting or grouping text.
        return f"COUNT(DISTINCT hash_record_extended(ROW({self.exact_values(key)}), 0))"
