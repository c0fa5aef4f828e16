"""Adopt: give an existing table the audit columns that an action writes, keeping every row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_etl_craft import audit
from airflow_etl_craft.actions.base import Action
from airflow_etl_craft.actions.setup import lookups
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DataError, DefinitionError
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import Claim, ExtendTable, Plan
from airflow_etl_craft.publishing.publisher import LedgerUse
from airflow_etl_craft.result import Result
from airflow_etl_craft.schema import ROW_ID, Column, Kind, Table, pick_column
from airflow_etl_craft.tables.audit_columns import define_audit_columns
from airflow_etl_craft.tables.keys import Key
from airflow_etl_craft.tables.target import Target, own_columns_in_the_way
from airflow_etl_craft.warehouses.base.hashing import row_hash
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, NO_ROW


@dataclass(frozen=True)
class Adopt(Action):
    name = "ADOPT"
    ledger_use = LedgerUse.SHARES
    writer: ActionName | None  # None asks only for the ledger
    merge_key: Sequence[str]
    audit_prefix: str | None

    @property
    def claim(self) -> Claim:
        return Claim()

    def plan(self, publisher: Publisher) -> Plan:
        job = self.job
        table = job.db.catalog.describe(job.table)
        if table is None:
            raise DefinitionError("the table does not exist. Check its name, or let SetupTableOperator make it.")
        return self._plan(table, self.writer) if self.writer else Plan.reporting(Result())

    def _plan(self, table: Table, writer: ActionName) -> Plan:
        job = self.job
        table = self._with_its_prefix(table)
        job.owner.check_table(table)
        wanted = define_audit_columns(job.db.values, writer, job.owner.column, table.audit_prefix)
        self._refuse_clashes(table, wanted)
        lacking = [column for column in wanted if not table.get(column.name)]
        adopted = Target.of(job, replace(table, columns=(*table.columns, *lacking)), audit.COLUMNS_FOR[writer])
        key = [pick_column(table.columns, n, argument="--merge-key", among="the table") for n in self.merge_key]
        if writer in audit.MERGES:
            self._refuse_unless_mergeable(table, adopted, key)
        keys = [self.merge_key] if key else []
        searches = lookups(adopted.table, writer, job.owner, keys, among="the table")
        write = ExtendTable(table, lacking, searches, *self._filling(adopted, writer, key))
        return Plan([write], lambda written: Result(updated_rows=written.restamped))

    def _with_its_prefix(self, table: Table) -> Table:
        prefix = table.audit_prefix if self.audit_prefix is None else self.audit_prefix
        if prefix != table.audit_prefix and table.stamp(ROW_ID) and audit.audit_names(table):
            raise DefinitionError(
                f"the table has its audit columns already, such as {table.row_id!r}. Leave out --audit-prefix."
            )
        return replace(table, chosen_prefix=prefix)

    def _refuse_clashes(self, table: Table, wanted: list[Column]) -> None:
        """Refuse to take over a column that holds the user's data."""
        managed = audit.audit_names(table)
        if managed:
            managed |= {ROW_ID}
        if "active_flag" in managed and self.writer is not ActionName.SCD2_MERGE:
            raise DefinitionError("the table keeps SCD2 history. Adopt it for SCD2_MERGE.")
        # History from another tool brings its own intervals, and a writer column its own owners.
        interval = [table.stamp("valid_from"), table.stamp("valid_to")]
        if all(column and column.type.kind in (Kind.TIMESTAMP, Kind.INSTANT) for column in interval):
            managed |= {"valid_from", "valid_to"}
        names = [column.name for column in wanted if column.name != self.job.owner.column]
        ours = {table.audit_prefix + name for name in managed}
        if clashes := [name for name in (*names, table.audit_prefix + ROW_ID) if table.get(name) and name not in ours]:
            raise own_columns_in_the_way(clashes)

    def _refuse_unless_mergeable(self, table: Table, adopted: Target, key: list[Column]) -> None:
        db = self.job.db
        db.catalog.check_hashing()
        if not key:
            raise DefinitionError("a merge's table needs its key. Pass --merge-key for each key column.")
        rows, writer = db.values.table(table.name), table.get(self.job.owner.column or "")
        db.session.ask(f"SELECT {_hash(adopted, key)} FROM {rows} WHERE {NO_ROW}", "Try hashing the columns")
        owned_key = Key(db, [*key, *([writer] if writer else [])])
        has_intervals = self.writer is ActionName.SCD2_MERGE and table.stamp("valid_to")
        current = f"{adopted.audit.valid_to} IS NULL" if has_intervals else EVERY_ROW
        nulls = " OR ".join(f"COUNT({name}) = 0" for name in Key(db, key).names("s"))
        if keys := owned_key.sample(rows, current, having=f"COUNT(*) > 1 OR {nulls}"):
            raise DataError(f"some keys are NULL or repeated ({keys}). Complete --merge-key, or fix those rows.")
        if self.writer is ActionName.SCD2_MERGE:
            adopted.refuse_one_row_per_key(key)
        if has_intervals and not table.stamp("active_flag"):
            _refuse_unsound_intervals(adopted, owned_key)

    def _filling(self, target: Target, action: ActionName, key: list[Column]) -> tuple[dict[str, str], str]:
        """Spell the assignments and the rows that need them.

        Only gaps are filled, so that a second run changes nothing and finishes an interrupted one.
        """
        values, columns = target.values, target.audit
        adopted, user = values.literal(audit.ADOPTED), values.literal(target.db.user)
        fills = {
            **dict.fromkeys(audit.COLUMNS_FOR[ActionName.CREATE_TABLE], adopted),
            **{name: columns.moment(target.now, name) for name in ("create_date", "update_date") if name in columns},
            **{"created_by": user, "updated_by": user, "delete_flag": "'N'", "hash_key": _hash(target, key)},
        }
        if self.writer is ActionName.SCD2_MERGE:
            # A row that SCD1 had flagged becomes a version that ended when it was flagged.
            flagged_at = f"CASE WHEN {columns.delete_flag} = 'Y' THEN {columns.update_date} END"
            fills["valid_from"] = columns.moment(audit.BEGINNING_OF_TIME, "valid_from")
            fills["valid_to"] = flagged_at
            fills["active_flag"] = f"CASE WHEN COALESCE({columns.valid_to}, {flagged_at}) IS NULL THEN 'Y' ELSE 'N' END"
        # run_date stays empty: no run is known to be older than these rows.
        filled = {columns.column(name): fills[name] for name in audit.COLUMNS_FOR[action] if name != "run_date"}
        current = {column: values.column(column) for column in filled}
        for name, writer_id in self.job.owner.stamps(values).items():
            writer = target.table[name]
            # Rows that an earlier adoption left without a writer can still be given one.
            unowned = values.column(writer) if writer_id == adopted else f"NULLIF({values.column(writer)}, {adopted})"
            filled[writer], current[writer] = writer_id, unowned
        assignments = {column.name: f"COALESCE({current[column]}, {fill})" for column, fill in filled.items()}
        gaps = (f"{now} IS NULL" for column, now in current.items() if column != target.table.stamp("valid_to"))
        return assignments, " OR ".join(gaps)


def _hash(target: Target, key: list[Column]) -> str:
    return row_hash(target.values, [c for c in target.business_columns if c not in key and not c.invisible])


def _refuse_unsound_intervals(target: Target, key: Key) -> None:
    """A point-in-time join over history from another tool must meet one version at most."""
    starts, ends = target.audit.of("s").valid_from, target.audit.of("s").valid_to
    in_order = f"PARTITION BY {', '.join(key.groups('s'))} ORDER BY {starts}, {ends} IS NULL, {ends}"
    versions = (
        f"(SELECT {', '.join(key.names('s'))}, {starts}, {ends}, LEAD({starts}) OVER ({in_order}) AS _etl_next\n"
        f"FROM {target.values.table(target.table.name)} AS s)"
    )
    overlaps = f"_etl_next IS NOT NULL AND ({ends} IS NULL OR {ends} > _etl_next)"
    if keys := key.sample(versions, f"{starts} IS NULL OR {ends} < {starts} OR {overlaps}"):
        raise DataError(
            f"some versions have no start, end before they start, or overlap the next ({keys}). "
            "Correct their valid_from and valid_to."
        )
