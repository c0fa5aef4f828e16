"""What makes MySQL and MariaDB faster."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_etl_craft.schema import Column, Table
from airflow_etl_craft.warehouses.base import Tuning
from airflow_etl_craft.warehouses.mysql.server import Server

_ROWS_WORTH_HASHING = 1000
_JOIN_BYTES = 32 * 2**20
_SUBQUERY_BYTES = 256 * 2**20  # held in memory, within the server's own limit for all sessions


@dataclass(frozen=True)
class MySQLTuning(Tuning):
    compares_from_a_stage = True  # `computed_once` would copy the rows anyway

    server: Server

    def prepare(self) -> None:
        settings = [f"tmp_table_size = CAST(GREATEST(@@tmp_table_size, {_SUBQUERY_BYTES}) AS UNSIGNED)"]
        if self.server.is_mariadb:  # or a join with no index to use compares every row with every other
            settings.append("join_cache_level = GREATEST(@@join_cache_level, 4)")
        self.session.ask(f"SET SESSION {', '.join(settings)}")

    def computed_once(self, query: str) -> str:
        return f"({query}\nLIMIT 18446744073709551615)"  # the planner cannot merge a subquery that has a limit

    def join_hint(self, table: Table, lookups: int) -> str:
        """The planner takes an index whenever there is one, though a hash join of a snapshot is quicker.

        It is far quicker for a feed, where the index finds every version of a key for each row.
        """
        if lookups < _ROWS_WORTH_HASHING or self.server.version < (8, 0, 20):
            return ""
        row_id = self.values.quote(table.row_id)
        [(most_rows,)] = self.session.ask(f"SELECT MAX({row_id}) - MIN({row_id}) FROM {self.values.table(table.name)}")
        if (most_rows or 0) > 2 * lookups:
            return ""
        mariadb = self.server.is_mariadb
        allowed = f"join_buffer_space_limit = {_JOIN_BYTES}" if mariadb else "optimizer_switch = 'block_nested_loop=on'"
        self.session.ask(f"SET SESSION {allowed}, join_buffer_size = {_JOIN_BYTES}")
        return " USE INDEX ()"

    def count_keys(self, relation: str, key: Sequence[Column]) -> str:
        return f"COUNT(DISTINCT {self.exact_values(key)})"

    def without_a_match(self, query: str, match: str) -> str:
        return self.by_an_outer_join(query, match)
