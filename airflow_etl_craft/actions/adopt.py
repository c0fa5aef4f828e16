"""Adopt: give an existing table the audit columns that an action writes, keeping every row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_etl_craft import audit
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.keys import Key
from airflow_etl_craft.actions.setup import lookups
from airflow_etl_craft.actions.target import Target, audit_columns
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.dialects.hashing import row_hash
from airflow_etl_craft.dialects.writes import Claim
from airflow_etl_craft.errors import DataError, DefinitionError, listed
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
        adopted = Table(table.name, (*table.columns, *lacking), table.locator)
        target = Target(self.job, adopted, audit.COLUMNS_FOR[self.writer])
        key = [pick_column(table.columns, n, argument="--merge-key", among="the table") for n in self.merge_key]
        if self.writer in audit.MERGES:
            self.db.check_hashing()
            self._refuse_bad_keys(table, key)

        self.db.add_columns(table.name, lacking)
        if not table.get(audit.ROW_ID) or not self.db.generates_row_ids(table):
            self.db.add_row_ids(table)
        keys = [self.merge_key] if key else []
        for lookup in lookups(list(adopted.columns), self.writer, self.job.owner, keys, among="the table"):
            self.db.create_index(table.name, lookup)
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
            raise DefinitionError(
                f"the table has its own {listed(clashes)}, which loads would overwrite. Rename that first."
            )

    def _refuse_bad_keys(self, table: Table, key: list[Column]) -> None:
        if not key:
            raise DefinitionError("a merge's table needs its key. Pass --merge-key for each key column.")
        writer = table.get(self.job.owner.column or "")
        has_history = self.writer is ActionName.SCD2_MERGE and table.get("valid_to")
        owned_key = Key(self.db, [*key, *([writer] if writer else [])])
        nulls = " OR ".join(f"COUNT({name}) = 0" for name in Key(self.db, key).names("s"))
        current = "valid_to IS NULL" if has_history else "1 = 1"
        if keys := owned_key.sample(self.db.spell(table.name), current, having=f"COUNT(*) > 1 OR {nulls}"):
            raise DataError(f"some keys are NULL or repeated ({keys}). Complete --merge-key, or fix those rows.")

    def _fill(self, target: Target, wanted: list[Column], key: list[Column]) -> int | None:
        """Fill the gaps only, so that a second run changes nothing and finishes an interrupted one."""
        adopted, user = self.values.literal(audit.ADOPTED), self.values.literal(self.db.user)
        hashed = [column for column in target.business_columns if column not in key]
        fills = {
            **dict.fromkeys(audit.COLUMNS_FOR[ActionName.CREATE_TABLE], adopted),
            **{name: target.moment(target.now, name) for name in audit.TIME_COLUMNS if name in target.audit},
            **{"created_by": user, "updated_by": user, "delete_flag": "'N'"},
            "hash_key": row_hash(self.values, hashed),
        }
        if self.writer is ActionName.SCD2_MERGE:
            # A row that SCD1 had flagged becomes a version that ended when it was flagged.
            flagged_at = "CASE WHEN delete_flag = 'Y' THEN update_date END"
            fills["valid_from"] = f"COALESCE(create_date, {fills['valid_from']})"
            fills["valid_to"] = flagged_at
            fills["active_flag"] = f"CASE WHEN COALESCE(valid_to, {flagged_at}) IS NULL THEN 'Y' ELSE 'N' END"
        fills |= self.job.owner.stamps(self.values)
        current = {column.name: self.values.quote(target.table[column.name].name) for column in wanted}
        if writer := self.job.owner.column:
            # Rows that an earlier adoption left without a writer can still be given one.
            current[writer] = f"NULLIF({current[writer]}, {adopted})" if fills[writer] != adopted else current[writer]
        assignments = {target.table[name].name: f"COALESCE({now}, {fills[name]})" for name, now in current.items()}
        gaps = " OR ".join(f"{now} IS NULL" for name, now in current.items() if name != "valid_to")
        statement = f"UPDATE {self.db.spell(target.table.name)} SET\n  {self.db.assignments(assignments)}\nWHERE {gaps}"
        return self.db.session.write("Fill the audit columns", statement)
