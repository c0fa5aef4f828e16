"""What makes Trino faster."""

from airflow_etl_craft.schema import TableName
from airflow_etl_craft.warehouses.base import Tuning


class TrinoTuning(Tuning):
    def for_scratch(self, home: TableName) -> None:
        # Estimating distinct values takes longer than writing them. Access rules may refuse, at no other cost.
        self.session.tidy(f"SET SESSION {self._collect_statistics(home)} = false")

    def for_a_lasting_table(self, table: TableName) -> None:
        self.session.tidy(f"RESET SESSION {self._collect_statistics(table)}")

    def _collect_statistics(self, table: TableName) -> str:
        return f"{self.values.quote(str(table.catalog))}.collect_extended_statistics_on_write"

    def without_a_match(self, query: str, match: str) -> str:
        return self.by_an_outer_join(query, match)
