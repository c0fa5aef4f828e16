"""Ways to go faster. The defaults are right on any warehouse, and an override must not change a result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from airflow_etl_craft.schema import Column, Table, TableName
from airflow_etl_craft.warehouses.base.session import Session
from airflow_etl_craft.warehouses.base.statements import Statements
from airflow_etl_craft.warehouses.base.values import Values
from airflow_etl_craft.warehouses.base.writes import Rows, Statement

_ROWS_WORTH_A_BITMAP = 10_000


@dataclass(frozen=True)
class Bitmap:
    """A way to hold a relation's keys in a few rows, one bit for each."""

    query: str  # for those rows, with _etl_word (NULL for NULL keys), _etl_bits and _etl_rows
    count_bits: str  # of one row
    # Given where those rows are kept, and a condition, spells the rest of a FROM clause as `Key.lacking_in` does
    lacking: Callable[[str, str], str]


@dataclass(frozen=True)
class Tuning:
    compares_from_a_stage: ClassVar[bool] = False  # whether a merge is quicker if it first stages the SELECT
    inserts_from_a_stage: ClassVar[bool] = False  # and whether an insert is
    order_of_writes: ClassVar[str] = ""  # ends a query for rows that will be written by their locators

    statements: Statements

    @property
    def values(self) -> Values:
        """The warehouse's expressions."""
        return self.statements.values

    @property
    def session(self) -> Session:
        """The connection, for reading statistics and changing settings."""
        return self.statements.catalog.session

    def insert(self, table: Table, rows: Rows) -> Iterator[Statement]:
        """Insert rows. A dry run logs the plain statement instead, so this may use up sequence numbers."""
        return self.statements.insert(table, rows)

    def update(self, table: Table, rows: Rows) -> Iterator[Statement]:
        """Update the rows that `rows` locates."""
        return self.statements.update(table, rows)

    def after_insert(self, table: Table, inserted: int) -> Iterator[Statement]:
        """Tell the planner about new rows."""
        return iter(())

    def for_scratch(self, home: TableName) -> None:
        """Prepare the session to write scratch tables beside `home`, where they are not temporary."""

    def for_a_lasting_table(self, table: TableName) -> None:
        """Undo `for_scratch` before a whole table is written."""

    def computed_once(self, query: str) -> str:
        """Spell a subquery whose columns are computed once, however often they are used."""
        return f"({query})"

    def without_a_match(self, query: str, match: str) -> str:
        """Spell the rest of a FROM clause, to keep the rows that match no row of a query, which is known as ``s``."""
        return f"WHERE NOT EXISTS (SELECT 1 FROM ({query}) AS s WHERE {match})"

    def by_an_outer_join(self, query: str, match: str) -> str:
        """Spell `without_a_match` for a planner that may run a subquery once for each row."""
        marked = self.computed_once(f"SELECT s.*, 1 AS _etl_matched FROM ({query}) AS s")
        return f"LEFT JOIN {marked} AS s ON {match}\nWHERE s._etl_matched IS NULL"

    def join_hint(self, table: Table, lookups: int) -> str:
        """Spell what follows a table's alias in a join that looks up so many keys, if the planner needs telling."""
        return ""

    def count_keys(self, relation: str, key: Sequence[Column]) -> str:
        """Spell an aggregate that counts a relation's distinct keys. It may come out low, but never high."""
        return (
            f"COUNT(DISTINCT ROW({self.exact_values(key)}))" if key[1:] else f"COUNT(DISTINCT {self.exact_values(key)})"
        )

    def bitmap(self, relation: str, table: Table, key: Column) -> Bitmap | None:
        """Offer a bitmap of a relation's keys, if the table's are whole numbers that lie close together."""
        return None

    def _dense_range(self, table: Table, key: Column, rows: int) -> range | None:
        """Return the range of a key in a table of about so many rows, if a bitmap of it would pay."""
        if rows < _ROWS_WORTH_A_BITMAP or key.type.sql.lower() not in ("integer", "bigint"):
            return None
        name = self.values.column(key)
        [(low, high)] = self.session.ask(f"SELECT MIN({name}), MAX({name}) FROM {self.values.table(table.name)}")
        return range(low, high + 1) if low is not None and high - low < min(8 * rows, 2**31) else None

    def exact_values(self, columns: Sequence[Column]) -> str:
        """List columns of ``s`` for `count_keys`."""
        return ", ".join(self.values.exact(self.values.column(column, "s"), column.type) for column in columns)

    def pack(self, mostly_null: Mapping[str, str]) -> tuple[Mapping[str, str], str]:
        """Store scratch columns that are NULL in most rows. Return the columns to store, and how to read them back."""
        return mostly_null, ", ".join(mostly_null)
