"""Transactions in PostgreSQL, under advisory locks."""

from collections.abc import Sequence

from airflow_etl_craft.schema import Column
from airflow_etl_craft.warehouses.base import Transactions
from airflow_etl_craft.warehouses.base.names import digest
from airflow_etl_craft.warehouses.postgres import queries

# All local to the transaction. The output styles keep hashes alike between sessions. Raising work_mem gains
# nothing measurable, and a parallel join would then overflow a container's shared memory.
_BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL application_name = {who};
SET LOCAL lock_timeout = {lock_timeout_ms};
SET LOCAL jit = off;
SET LOCAL DateStyle = ISO;
SET LOCAL IntervalStyle = postgres;
SET LOCAL extra_float_digits = 1;
SET LOCAL bytea_output = hex;
DO $$ BEGIN
  -- Ends the statement of a killed worker. Servers on some platforms cannot.
  SET LOCAL client_connection_check_interval = '1s';
EXCEPTION WHEN invalid_parameter_value THEN NULL;
END $$"""


class PostgresTransactions(Transactions):
    def begin(self, who: str) -> None:
        milliseconds = max(1, round(self.session.control.lock_timeout * 1000))
        self.session.ask(_BEGIN.format(who=self.values.literal(who), lock_timeout_ms=milliseconds))

    def lock(self, *name: str, shared: bool = False) -> None:
        key = int(digest(*name)[:15], 16)
        lock = f"advisory_xact_lock{'_shared' if shared else ''}({key})"
        if not self.session.ask(f"SELECT pg_try_{lock}")[0][0]:
            holders = "; ".join(holder for (holder,) in self.session.ask(queries.LOCK_HOLDERS.format(key=key)))
            self.session.control.log_wait(".".join(name[:2]), holders or "a session that has just ended")
            self.session.ask(f"SELECT pg_{lock}", "Wait for the lock")

    def temporary_table(self, name: str, query: str, columns: Sequence[Column], *, lenient: bool) -> str:
        return f"CREATE TEMPORARY TABLE {name} ON COMMIT DROP AS\n{query}"
