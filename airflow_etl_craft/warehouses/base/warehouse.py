"""An open connection to a warehouse, made of parts that each have one job."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from airflow_etl_craft.warehouses.base.catalog import Catalog
from airflow_etl_craft.warehouses.base.driver import Control, Driver
from airflow_etl_craft.warehouses.base.protection import GuardedStatements, Transactions
from airflow_etl_craft.warehouses.base.session import Session
from airflow_etl_craft.warehouses.base.statements import Statements
from airflow_etl_craft.warehouses.base.tuning import Tuning
from airflow_etl_craft.warehouses.base.values import Values


@dataclass(frozen=True)
class Warehouse(ABC):
    driver: ClassVar[type[Driver]]
    sqlglot_dialect: ClassVar[str]
    takes_database_argument: ClassVar[bool] = False

    user: str
    statements: Statements
    # Its kind decides which publisher lands the loads. There is no default, since each promises something.
    protection: Transactions | GuardedStatements
    tuning: Tuning

    @classmethod
    @abstractmethod
    def start(cls, session: Session) -> Self:
        """Check the server, learn the user and the defaults, and put the parts together."""

    @classmethod
    @contextmanager
    def connect(cls, hook: Any, control: Control) -> Iterator[Self]:
        """Open a session through an Airflow hook."""
        session = Session(cls.driver(hook), control)
        try:
            session.open()
            yield cls.start(session)
        finally:
            session.close()

    @property
    def catalog(self) -> Catalog:
        return self.statements.catalog

    @property
    def values(self) -> Values:
        return self.catalog.values

    @property
    def session(self) -> Session:
        return self.catalog.session
