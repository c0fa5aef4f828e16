"""What the one-statement publisher needs from Trino."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.warehouses.base import GuardedStatements
from airflow_etl_craft.warehouses.trino.catalog import in_schema


@dataclass(frozen=True)
class TrinoGuard(GuardedStatements):
    started: int

    def check_target(self, table: TableName) -> None:
        catalog = self.values.literal(str(table.catalog))
        found = self.session.ask(f"SELECT connector_name FROM system.metadata.catalogs WHERE catalog_name = {catalog}")
        if [connector for (connector,) in found] != ["iceberg"]:
            raise DefinitionError(f"{catalog} is not an Iceberg catalog. Write the table as catalog.schema.name.")

    def clock(self) -> int:
        return self.started

    def running_statements(self, prefix: str, before: str) -> list[str]:
        earlier = rf"regexp_extract(query, '/\* ({prefix}\w+)', 1) < '{before}'"
        running = f"SELECT query_id FROM system.runtime.queries WHERE state NOT IN ('FINISHED', 'FAILED') AND {earlier}"
        return [query_id for (query_id,) in self.session.ask(running, "Look for an earlier try's statements")]

    def stop_statement(self, statement_id: str) -> str:
        return f"CALL system.runtime.kill_query('{statement_id}', 'A later try of the task took over')"

    def tables_named(self, prefix: str, beside: TableName) -> list[str]:
        query = in_schema(self.values, "table_name", "tables", beside, f"starts_with(table_name, '{prefix}')")
        return [name for (name,) in self.session.ask(query)]

    def checksum(self, columns: Sequence[str]) -> str:
        return f"COALESCE(to_hex(checksum(ROW({', '.join(columns)}))), '')"

    def true_or_fail(self, condition: str, message: str) -> str:
        return f"IF({condition}, TRUE, fail({self.values.literal(message)}))"
