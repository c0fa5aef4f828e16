"""What makes PostgreSQL faster."""

from collections.abc import Iterator, Sequence

from airflow_etl_craft.schema import Column, Kind, Table
from airflow_etl_craft.warehouses.base import Tuning
from airflow_etl_craft.warehouses.base.tuning import Bitmap
from airflow_etl_craft.warehouses.base.writes import LOCATOR, Statement, one_if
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

    def bitmap(self, relation: str, table: Table, key: Column) -> Bitmap | None:
        catalog = self.statements.catalog
        if key.type.kind is not Kind.INTEGER or not any(index.serves([key]) for index in catalog.indexes(table.name)):
            return None
        if not (keys := self._dense_range(table, key, look_up(catalog, queries.KNOWN_ROWS, table.name)[0][0])):
            return None
        selected, stored = (f"CAST({self.values.column(key, alias)} AS bigint)" for alias in "st")
        first, last = keys[0] >> 6, keys[-1] >> 6

        def lacking(words: str, where: str) -> str:
            # Workers can be handed an array, but cannot read a temporary table.
            every_word = f"generate_series({first}, {last}) AS place LEFT JOIN {words} ON _etl_word = place"
            array = f"(SELECT array_agg(COALESCE(_etl_bits, 0) ORDER BY place) FROM {every_word})"
            word = f"{array}[CAST(({stored} >> 6) - ({first}) + 1 AS integer)]"
            is_lacking = f"COALESCE({word} >> CAST({stored} & 63 AS integer) & 1, 0) = 0"
            # The key comes first, since reading an audit column takes the whole row apart. The planner expects
            # few rows of an equality, and so uses workers.
            return f"WHERE CASE WHEN {is_lacking} THEN {one_if(where)} END = 1"

        bits = f"bit_or(CAST(1 AS bigint) << CAST({selected} & 63 AS integer))"
        query = f"SELECT {selected} >> 6 AS _etl_word, {bits} AS _etl_bits, COUNT(*) AS _etl_rows"
        return Bitmap(f"{query}\nFROM {relation} AS s GROUP BY 1", "bit_count(CAST(_etl_bits AS bit(64)))", lacking)
