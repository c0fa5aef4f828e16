"""Tables that hold a load's working rows. The publisher removes them."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from airflow_etl_craft.schema import Column, TableName
from airflow_etl_craft.sqltext import Select
from airflow_etl_craft.warehouses.base import Transactions, Warehouse


@dataclass(frozen=True)
class Kept:
    name: str
    count: int


class Scratch(ABC):
    def __init__(self, db: Warehouse) -> None:
        self.db = db
        self._numbers = itertools.count(1)

    @abstractmethod
    def keep(
        self,
        step: str,
        query: str,
        select: Select | None = None,
        columns: Sequence[Column] = (),
        *,
        lenient: bool = False,
    ) -> Kept:
        """Keep a query's rows. `Transactions.temporary_table` describes `columns` and `lenient`."""

    def stage(self, query: str, select: Select, columns: Sequence[Column]) -> Kept:
        """Keep the rows of the user's SELECT."""
        return self.keep("Run the SELECT", query, select, columns)


class TemporaryTables(Scratch):
    """They go when the transaction or the session ends."""

    def __init__(self, db: Warehouse, transactions: Transactions) -> None:
        super().__init__(db)
        self._transactions = transactions

    def keep(
        self,
        step: str,
        query: str,
        select: Select | None = None,
        columns: Sequence[Column] = (),
        *,
        lenient: bool = False,
    ) -> Kept:
        name = f"_etl_craft_{next(self._numbers)}"
        statement = self._transactions.temporary_table(name, query, columns, lenient=lenient)
        return Kept(name, self.db.session.step(step, statement, select).count or 0)


class OrdinaryTables(Scratch):
    """They outlive an attempt, so the next one need not run the SELECT again."""

    def __init__(self, db: Warehouse, target: TableName, prefix: str) -> None:
        super().__init__(db)
        self._target, self._prefix = target, prefix
        self._made: list[str] = []
        self._stages: dict[str, tuple[Select, Kept]] = {}

    def keep(
        self,
        step: str,
        query: str,
        select: Select | None = None,
        columns: Sequence[Column] = (),
        *,
        lenient: bool = False,
    ) -> Kept:
        if not self._made:
            for statement in self.db.statements.create_schema(self.home):
                self.db.session.run(statement)
            self.db.tuning.for_scratch(self.home)
        name = self.db.values.table(replace(self.home, name=f"{self._prefix}_{next(self._numbers)}"))
        self._made.append(name)
        return Kept(name, self.db.session.step(step, f"CREATE TABLE {name} AS\n{query}", select).count or 0)

    @cached_property
    def home(self) -> TableName:
        """A name in the target's schema. A dry run may not create that, and falls back on the connection's."""
        if self.db.session.control.dry_run and not self.db.catalog.has_schema(self._target):
            return self.db.catalog.resolve(self._prefix)
        return self._target

    def stage(self, query: str, select: Select, columns: Sequence[Column]) -> Kept:
        if query not in self._stages:
            self._stages[query] = select, super().stage(query, select, columns)
        return self._stages[query][1]

    def forget_stages_read_from_the_target(self) -> None:
        for query, (select, _) in list(self._stages.items()):
            if self.db.catalog.reads(select, [self._target], self._target):
                del self._stages[query]

    def remove(self) -> None:
        while self._made:
            self.db.session.tidy(f"DROP TABLE IF EXISTS {self._made.pop()}")
