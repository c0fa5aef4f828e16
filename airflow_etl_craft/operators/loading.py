"""The arguments that overwrite, append and the merges have in common."""

from collections.abc import Mapping
from typing import Any

from airflow_etl_craft.actions.options import LoadOptions, SetupOptions, WatermarkOptions
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.operators.arguments import RENDERED, Checks, Columns, Evolution, Lookback, Reader
from airflow_etl_craft.operators.base import SELECT_FIELDS, SqlActionOperator
from airflow_etl_craft.operators.peers import Peers
from airflow_etl_craft.operators.sharing import ownership_of, refuse_one_watermark_for_several
from airflow_etl_craft.tables.ownership import Ownership
from airflow_etl_craft.tables.screening import Screening

LOAD_FIELDS = (*SELECT_FIELDS, "shared", "checks", "reject_table", "table_properties")


class LoadOperator(SqlActionOperator):
    """Each constructor assigns the arguments that it takes."""

    create_if_missing: bool
    audit_prefix: str | None
    table_properties: Mapping[str, Any] | None
    schema_evolution: Evolution
    checks: Checks
    reject_table: str | None
    max_rejected: float
    watermark: str | None = None
    lookback: Lookback = None
    full_refresh: bool | str = False

    def load_options(self, read: Reader, merge_key: Columns | None = None) -> LoadOptions:
        watermark, lookback = (
            read.optional_text(self.watermark, "watermark"),
            read.optional_lookback(self.lookback, "lookback"),
        )
        if lookback is not None and not watermark:
            raise DefinitionError("lookback needs watermark, which it reaches back from. Add it.")
        setup = SetupOptions(
            setup_for=self.action,
            merge_keys=[read.columns(merge_key, "merge_key")] if merge_key else [],
            audit_prefix=read.optional_prefix(self.audit_prefix, "audit_prefix"),
            table_properties=read.properties(self.table_properties, "table_properties"),
            watermark=watermark,
        )
        return LoadOptions(
            schema_evolution=read.evolution(self.schema_evolution, "schema_evolution"),
            screening=read_screening(read, self.checks, self.reject_table, self.max_rejected),
            create_if_missing=setup if read.flag(self.create_if_missing, "create_if_missing") else None,
            watermark=WatermarkOptions(column=watermark, lookback=lookback) if watermark else None,
            full_refresh=read.flag(self.full_refresh, "full_refresh"),
        )

    def ownership(self, peers: Peers) -> Ownership:
        ownership = ownership_of(peers, clears=RENDERED.flag(self.full_refresh, "full_refresh"))
        if self.watermark:
            refuse_one_watermark_for_several(peers)
        return ownership


def read_screening(read: Reader, checks: Checks, reject_table: str | None, max_rejected: float) -> Screening:
    return Screening(
        checks=read.checks(checks, "checks"),
        reject_table=read.optional_table(reject_table, "reject_table"),
        max_rejected=read.fraction(max_rejected, "max_rejected"),
    )
