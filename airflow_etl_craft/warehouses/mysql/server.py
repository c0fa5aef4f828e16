"""A session's settings, and what is known of its server."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from airflow_etl_craft.schema import TableName
from airflow_etl_craft.warehouses.base import Session

SCRATCH_KEY = "_etl_craft_key"

_DEMANDS_FOR_A_KEY = "'sql_generate_invisible_primary_key', 'sql_require_primary_key', 'innodb_force_primary_key'"
_GRANT = re.compile(r"GRANT (.*?) ON (\S+|`.*`) TO .*")


@dataclass(frozen=True)
class Server:
    user: str
    database: str | None
    is_mariadb: bool
    version: tuple[int, ...]
    folds_names: bool
    sql_mode: str
    has_fixed_zone: bool
    lock_seconds: int
    demands_keys: bool  # whether every table, even a temporary one, must have a primary key
    grants: Sequence[str]

    @classmethod
    def prepare(cls, session: Session) -> Server:
        lock_seconds = max(1, math.ceil(session.control.lock_timeout))
        # Under REPEATABLE READ, writers of different rows lock each other's gaps and deadlock.
        session.ask("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        session.ask(
            "SET SESSION sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'), "
            "sql_safe_updates = 0, sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_auto_is_null = 0, "
            f"sql_quote_show_create = 1, lock_wait_timeout = {lock_seconds}, innodb_lock_wait_timeout = {lock_seconds}"
        )
        [(user, database, folds_names, sql_mode, version, zone)] = session.ask(
            "SELECT CURRENT_USER(), DATABASE(), @@lower_case_table_names, @@sql_mode, VERSION(), "
            "IF(@@session.time_zone = 'SYSTEM', @@system_time_zone, @@session.time_zone)"
        )
        demands = session.ask(f"SHOW VARIABLES WHERE variable_name IN ({_DEMANDS_FOR_A_KEY}) AND value = 'ON'")
        return cls(
            user=user,
            database=database,
            is_mariadb="MariaDB" in version,
            version=tuple(map(int, re.findall(r"\d+", version)[:3])),
            folds_names=bool(folds_names),
            sql_mode=sql_mode,
            has_fixed_zone=bool(re.fullmatch(r"(Etc/)?UTC|[-+]\d+:\d+", zone)),
            lock_seconds=lock_seconds,
            demands_keys=bool(demands),
            grants=[grant for (grant,) in session.ask("SHOW GRANTS")],
        )

    def scratch_columns(self, definitions: Sequence[str]) -> str:
        """Spell the column list of a temporary table that a query fills."""
        key = [f"{SCRATCH_KEY} bigint AUTO_INCREMENT PRIMARY KEY INVISIBLE"] if self.demands_keys else []
        return f"({', '.join([*definitions, *key])}) " if definitions or key else ""

    def shows_triggers(self, table: TableName) -> bool:
        # MariaDB lists a table's triggers to anyone who may write to it.
        return (self.is_mariadb and self.version >= (10, 11)) or self._is_granted("TRIGGER", table)

    @property
    def shows_foreign_keys(self) -> bool:
        """A foreign key shows only to users with a right on the table that holds it, which may be anywhere."""
        return self._is_granted("SELECT", None)

    def _is_granted(self, privilege: str, on: TableName | None) -> bool:
        """Tell whether SHOW GRANTS proves a privilege on a table, or on every table."""
        places = {f"`{on.schema}`.*", f"`{on.schema}`.`{on.name}`"} if on else set()
        if not any(grant.startswith("REVOKE") for grant in self.grants):  # which takes back part of a global grant
            places.add("*.*")
        return any(
            grant[2].replace("\\", "") in places and {privilege, "ALL PRIVILEGES"} & set(re.split(", ?", grant[1]))
            for line in self.grants
            if (grant := _GRANT.fullmatch(line))
        )
