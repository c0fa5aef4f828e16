"""Landing a plan: in a transaction, or in one guarded statement."""

from airflow_etl_craft.publishing.guarded import GuardedPublisher
from airflow_etl_craft.publishing.publisher import Publisher
from airflow_etl_craft.publishing.transaction import TransactionPublisher
from airflow_etl_craft.warehouses.base import GuardedStatements, Transactions, Warehouse

__all__ = ["Publisher", "publisher_for"]

_PUBLISHERS: dict[type, type[Publisher]] = {Transactions: TransactionPublisher, GuardedStatements: GuardedPublisher}


def publisher_for(db: Warehouse) -> type[Publisher]:
    for protection, publisher in _PUBLISHERS.items():
        if isinstance(db.protection, protection):
            return publisher
    raise TypeError(f"{type(db).__name__} must be protected by Transactions or GuardedStatements.")
