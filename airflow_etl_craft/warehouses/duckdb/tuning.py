"""What makes DuckDB faster."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from airflow_etl_craft.schema import Column, Kind, Table
from airflow_etl_craft.warehouses.base import Tuning
from airflow_etl_craft.warehouses.base.tuning import Bitmap
from airflow_etl_craft.warehouses.base.writes import Rows, Statement
from airflow_etl_craft.warehouses.duckdb.catalog import DuckDBCatalog
from airflow_etl_craft.warehouses.duckdb.statements import SEQUENCE_PREFIX

_SHARE_WORTH_MOVING = 0.05


class DuckDBTuning(Tuning):
    inserts_from_a_stage = True  # numbering any rows but a bare table's holds the whole statement to one thread

    def insert(self, table: Table, rows: Rows) -> Iterator[Statement]:
        """nextval() holds an insert to one thread, so number the rows here and then advance the sequence."""
        next_id = table[table.row_id].default or ""
        if SEQUENCE_PREFIX not in next_id:
            yield from super().insert(table, rows)
            return
        [(first, span)] = self.session.ask(f"SELECT {next_id}, (SELECT COUNT(*) FROM {rows.relation} AS s)")
        numbered = f"(SELECT *, ROW_NUMBER() OVER () AS _etl_number FROM {rows.relation} AS s)"
        values = {**rows.values, table.row_id: f"{first - 1} + s._etl_number"}
        yield from super().insert(table, replace(rows, relation=numbered, values=values))
        yield Statement("Advance the sequence", f"SELECT MAX({next_id}) FROM range({span} - 1)", quiet=True)

    def update(self, table: Table, rows: Rows) -> Iterator[Statement]:
        """An UPDATE rewrites every block of each column that it sets. Moving a few rows writes only them."""
        if table.constrained or not table.quick_locator:
            yield from super().update(table, rows)
            return
        joined = f"{self.values.table(table.name)} AS t, {rows.relation}"
        matched = replace(rows, relation=joined, where=self.statements.located(table, rows))
        if (rows.count or 0) > self._size(table) * _SHARE_WORTH_MOVING:
            yield from super().update(table, replace(rows, values=self._without_unchanged_text(table, matched)))
            return
        kept = {column.name: self.values.column(column, "t") for column in table.columns if not column.computed}
        for copy in self.statements.insert(table, replace(matched, values=kept | dict(rows.values))):
            yield replace(copy, counted=False)
        yield from self.statements.delete(table, replace(rows, step="Remove their old copies"))

    def _without_unchanged_text(self, table: Table, matched: Rows) -> dict[str, str]:
        """Setting text to what it is already costs several times as much as finding that out."""
        texts = [c for c in table.columns if c.type.kind is Kind.TEXT and c.name in matched.values]
        differ = ", ".join(
            f"bool_or({self.values.differs(self.values.column(c, 't'), matched.values[c.name], c.type)})" for c in texts
        )
        [changed] = self.session.ask(f"SELECT {differ} FROM {matched.relation} AS s WHERE {matched.where}")
        unchanged = {column.name for column, differs in zip(texts, changed, strict=True) if not differs}
        return {name: value for name, value in matched.values.items() if name not in unchanged}

    def count_keys(self, relation: str, key: Sequence[Column]) -> str:
        values = self.exact_values(key)
        if len(key) == 1 and key[0].type.sql in ("INTEGER", "BIGINT"):
            # Ids are usually dense, and a bitmap of them is ten times as quick as a hash table.
            extent = f"SELECT MIN({values}), MAX({values}), COUNT({values}) FROM {relation} AS s"
            [(low, high, count)] = self.session.ask(extent)
            if count and high - low < min(64 * count, 2**29):
                return f"bit_count(bitstring_agg(CAST({values} AS BIGINT) - CAST({low} AS BIGINT), 0, {high - low}))"
        return f"COUNT(DISTINCT hash({values}))"

    def bitmap(self, relation: str, table: Table, key: Column) -> Bitmap | None:
        if key.type.kind is not Kind.INTEGER or not self._dense_range(table, key, self._size(table)):
            return None
        selected, stored = (self.values.column(key, alias) for alias in "st")

        def lacking(words: str, where: str) -> str:
            bit = f"(_etl_bits >> CAST({stored} & 63 AS UBIGINT)) & 1"
            return f"LEFT JOIN {words} ON _etl_word = {stored} >> 6\nWHERE COALESCE({bit}, 0) = 0 AND {where}"

        bits = f"bit_or(CAST(1 AS UBIGINT) << CAST({selected} & 63 AS UBIGINT))"
        query = f"SELECT {selected} >> 6 AS _etl_word, {bits} AS _etl_bits, COUNT(*) AS _etl_rows"
        return Bitmap(f"{query}\nFROM {relation} AS s GROUP BY 1", "bit_count(_etl_bits)", lacking)

    def _size(self, table: Table) -> int:
        catalog = self.statements.catalog
        assert isinstance(catalog, DuckDBCatalog)
        return int(catalog.look_up("estimated_size", "duckdb_tables()", table.name)[0][0])

    def pack(self, mostly_null: Mapping[str, str]) -> tuple[Mapping[str, str], str]:
        # A NULL takes as much room as a value here, but a list that is NULL takes none for its items.
        fields = ",\n    ".join(f"{name} := {value}" for name, value in mostly_null.items())
        return {"_etl_packed": f"[struct_pack(\n    {fields}\n  )]"}, "UNNEST(_etl_packed[1])"
