"""The two ways in which a warehouse can keep loads whole and apart. Each has its publisher."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from airflow_etl_craft.schema import Column, TableName
from airflow_etl_craft.warehouses.base.session import Session
from airflow_etl_craft.warehouses.base.values import Values

# The text with which a guard fails its statement. The driver must classify that failure as a ConflictError.
ROWS_CHANGED = "the rows changed after they were compared"


@dataclass(frozen=True)
class Transactions(ABC):
    """A load is one transaction under locks, and its scratch is temporary tables."""

    session: Session
    values: Values

    @abstractmethod
    def begin(self, who: str) -> None:
        """Start a transaction that sees others' commits once it has their lock. `who` names the task to them."""

    @abstractmethod
    def lock(self, *name: str, shared: bool = False) -> None:
        """Hold a named lock until the attempt ends. The name starts with the schema and the table."""

    def temporary_table(self, name: str, query: str, columns: Sequence[Column], *, lenient: bool) -> str:
        """Spell the statement that keeps a query's rows.

        `columns` gives the types of any that need them. With `lenient`, store what does not fit as well as can be.
        """
        return f"CREATE TEMPORARY TABLE {name} AS\n{query}"


@dataclass(frozen=True)
class GuardedStatements(ABC):
    """A load is one statement, which fails if the rows that it was planned on have changed.

    Scratch is ordinary tables beside the target, and a statement may outlive the worker that sent it.
    """

    session: Session
    values: Values

    @abstractmethod
    def check_target(self, table: TableName) -> None:
        """Refuse a table whose format does not commit a statement whole, or does not detect conflicts."""

    @abstractmethod
    def clock(self) -> int:
        """Return the server's time when this session started, in milliseconds."""

    @abstractmethod
    def running_statements(self, prefix: str, before: str) -> list[str]:
        """Return the ids of running statements whose opening comment starts with `prefix` and sorts before `before`."""

    @abstractmethod
    def stop_statement(self, statement_id: str) -> str:
        """Spell the statement that stops another."""

    @abstractmethod
    def tables_named(self, prefix: str, beside: TableName) -> list[str]:
        """Return the names in a table's schema that start with `prefix`."""

    @abstractmethod
    def checksum(self, columns: Sequence[str]) -> str:
        """Spell an aggregate, as text that is never NULL, that changes with any of these values in any row."""

    @abstractmethod
    def true_or_fail(self, condition: str, message: str) -> str:
        """Spell a value that is TRUE if the condition holds, and otherwise fails the statement."""
