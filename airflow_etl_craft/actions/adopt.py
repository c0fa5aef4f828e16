"""Adopt: give an existing table the audit columns that an action writes, keeping every row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft import audit
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.keys import Key
from airflow_etl_craft.actions.setup import lookups
from airflow_etl_craft.actions.target import Target, audit_columns, own_columns_in_the_way
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.hashing import row_hash
from airflow_etl_craft.dialects.writes import NO_ROW, Claim
from airflow_etl_craft.errors import DataError, DefinitionError
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import Column, Kind, Table, pick_column


@dataclass(kw_only=True)
class Adopt(Action):
    name = "ADOPT"
    writer: ActionName
    merge_key: Sequence[str] = ()

    @property
    def claim(self) -> Claim:
        return Claim()

    def apply(self) -> Result:
        table = self.db.describe(self.job.table)
        if table is None:
            raise DefinitionError("the table does not exist. Check its name, or let SetupTableOperator make it.")
        self.job.owner.check_table(table)
        wanted = audit_columns(self.values, self.writer, self.job.owner.column)
        self._refuse_clashes(table, wanted)
        lacking = [column for column in wanted if not table.get(column.name)]
        adopted = replace(table, columns=(*table.columns, *lacking))
        target = Target(self.job, adopted, audit.COLUMNS_FOR[self.writer])
        key = [pick_column(table.columns, n, argument="--merge-key", among="the table") for n in self.merge_key]
        if self.writer in audit.MERGES:
            self.db.check_hashing()
            self._refuse_bad_keys(table, key)
            hashed = f"SELECT {self._hash(target, key)} FROM {self.db.spell(table.name)} WHERE {NO_ROW}"
            self.db.session.quiet(hashed, "Try hashing the columns")
        if self.writer is ActionName.SCD2_MERGE:
            target.refuse_one_row_per_key(key)
            self._refuse_bad_intervals(table, key)
        keys = [self.merge_key] if key else []
        searches = lookups(list(adopted.columns), self.writer, self.job.owner, keys, among="the table")

        # Only now does anything change, since some warehouses cannot take it back.
        self.db.extend(table, lacking, searches)
        return Result(updated_rows=self._fill(target, wanted, key))

    def _refuse_clashes(self, table: Table, wanted: list[Column]) -> None:
        """Refuse to take over a column that holds the user's data."""
        managed = audit.audit_names(table)
        if managed:
            managed |= {audit.ROW_ID}
        if "active_flag" in managed and self.writer is not ActionName.SCD2_MERGE:
            raise DefinitionError("the table keeps SCD2 history. Adopt it for SCD2_MERGE.")
        # History from another tool brings its own intervals, and a writer column its own owners.
        interval = [table.get("valid_from"), table.get("valid_to")]
        if all(column and column.type.kind in (Kind.TIMESTAMP, Kind.INSTANT) for column in interval):
            managed |= {"valid_from", "valid_to"}
        names = [column.name for column in wanted if column.name != self.job.owner.column]
        if clashes := [name for name in (*names, audit.ROW_ID) if table.get(name) and name not in managed]:
            raise own_columns_in_the_way(clashes)

    def _refuse_bad_keys(self, table: Table, key: list[Column]) -> None:
        if not key:
            raise DefinitionError("a merge's table needs its key. Pass --merge-key for each key column.")
        has_history = self.writer is ActionName.SCD2_MERGE and table.get("valid_to")
        owned_key = self._owned(table, key)
        nulls = " OR ".join(f"COUNT({name}) = 0" for name in Key(self.db, key).names("s"))
        current = "valid_to IS NULL" if has_history else "1 = 1"
        if keys := owned_key.sample(self.db.spell(table.name), current, having=f"COUNT(*) > 1 OR {nulls}"):
            raise DataError(f"some keys are NULL or repeated ({keys}). Complete --merge-key, or fix those rows.")

    def _owned(self, table: Table, key: list[Column]) -> Key:
        writer = table.get(self.job.owner.column or "")
        return Key(self.db, [*key, *([writer] if writer else [])])

    def _refuse_bad_intervals(self, table: Table, key: list[Column]) -> None:
        """A point-in-time join over history from another tool must meet one version at most."""
        if not table.get("valid_from") or "active_flag" in audit.audit_names(table):
            return
        owned_key = self._owned(table, key)
        in_order = f"PARTITION BY {', '.join(owned_key.groups('s'))} ORDER BY valid_from, valid_to IS NULL, valid_to"
        versions = (
            f"(SELECT {', '.join(owned_key.names('s'))}, valid_from, valid_to,\n"
            f"  LEAD(valid_from) OVER ({in_order}) AS _etl_next FROM {self.db.spell(table.name)} AS s)"
        )
        overlaps = "_etl_next IS NOT NULL AND (valid_to IS NULL OR valid_to > _etl_next)"
        if keys := owned_key.sample(versions, f"valid_from IS NULL OR valid_to < valid_from OR {overlaps}"):
            raise DataError(
                f"some versions have no start, end before they start, or overlap the next ({keys}). "
                "Correct their valid_from and valid_to."
            )

    def _hash(self, target: Target, key: list[Column]) -> str:
        return row_hash(self.values, [c for c in target.business_columns if c not in key and not c.invisible])

    def _fill(self, target: Target, wanted: list[Column], key: list[Column]) -> int | None:
        """Fill the gaps only, so that a second run changes nothing and finishes an interrupted one."""
        adopted, user = self.values.literal(audit.ADOPTED), self.values.literal(self.db.user)
        fills = {
            **dict.fromkeys(audit.COLUMNS_FOR[ActionName.CREATE_TABLE], adopted),
            **{name: target.moment(target.now, name) for name in audit.TIME_COLUMNS if name in target.audit},
            **{"created_by": user, "updated_by": user, "delete_flag": "'N'"},
            "hash_key": self._hash(target, key),
        }
        if self.writer is ActionName.SCD2_MERGE:
            # A row that SCD1 had flagged becomes a version that ended when it was flagged.
            flagged_at = "CASE WHEN delete_flag = 'Y' THEN update_date END"
            fills["valid_from"] = target.moment(audit.BEGINNING_OF_TIME, "valid_from")
            fills["valid_to"] = flagged_at
            fills["active_flag"] = f"CASE WHEN COALESCE(valid_to, {flagged_at}) IS NULL THEN 'Y' ELSE 'N' END"
        fills |= self.job.owner.stamps(self.values)
        # run_date stays empty: no run is known to be older than these rows.
        current = {c.name: self.values.quote(target.table[c.name].name) for c in wanted if c.name != "run_date"}
        if writer := self.job.owner.column:
            # Rows that an earlier adoption left without a writer can still be given one.
            current[writer] = f"NULLIF({current[writer]}, {adopted})" if fills[writer] != adopted else current[writer]
        assignments = {target.table[name].name: f"COALESCE({now}, {fills[name]})" for name, now in current.items()}
        gaps = " OR ".join(f"{now} IS NULL" for name, now in current.items() if name != "valid_to")
        return self.db.restamp("Fill the audit columns", target.table, assignments, gaps)
