"""Transactions in MySQL, under named locks that survive the commits of DDL."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_etl_craft.errors import LockTimeoutError
from airflow_etl_craft.schema import Column
from airflow_etl_craft.warehouses.base import Transactions
from airflow_etl_craft.warehouses.base.names import digest
from airflow_etl_craft.warehouses.mysql.server import Server

_MOST_SHARERS = 32  # writers of one table that can run at once; more wait


@dataclass(frozen=True)
class MySQLTransactions(Transactions):
    server: Server

    def begin(self, who: str) -> None:
        """With autocommit off, a transaction is always open. Only an earlier attempt's locks are left to release."""
        self.session.ask("DO RELEASE_ALL_LOCKS()")

    def lock(self, *name: str, shared: bool = False) -> None:
        """GET_LOCK has no shared mode, so build one from a gate and a row of seats.

        A sharer passes the gate, takes one seat and reopens the gate. Anyone else keeps the gate and takes every seat.
        """
        gate = f"'etl-craft {digest(*name)}'"
        seats = [f"'etl-craft {digest(*name)} {seat}'" for seat in range(_MOST_SHARERS)]
        holders = ", ".join(f"IS_USED_LOCK({lock})" for lock in ([gate] if shared else [*seats, gate]))
        [(holder,)] = self.session.ask(f"SELECT COALESCE({holders}, NULL)")
        if holder:
            self.session.control.log_wait(".".join(name[:2]), f"connection {holder}")
        steps = [f"GET_LOCK({lock}, {self.server.lock_seconds})" for lock in (gate, *seats)]
        if shared:
            free_seat = " ".join(f"WHEN GET_LOCK({seat}, 0) THEN 1" for seat in seats)
            steps[1:] = [f"CASE {free_seat} ELSE {steps[1]} END", f"RELEASE_LOCK({gate})"]
        until_one_fails = " ".join(f"WHEN NOT COALESCE({step}, 0) THEN 0" for step in steps)
        if not self.session.ask(f"SELECT CASE {until_one_fails} ELSE 1 END", "Wait for the lock")[0][0]:
            raise LockTimeoutError

    def temporary_table(self, name: str, query: str, columns: Sequence[Column], *, lenient: bool) -> str:
        # Columns that are defined here bring no defaults that the server would refuse.
        listing = self.server.scratch_columns([self.values.definition(column) for column in columns])
        return f"CREATE TEMPORARY TABLE {name} {listing}{'IGNORE ' if lenient else ''}AS\n{query}"
