"""``SELECT *`` from a managed table: its stamps are left out, and so are its flags if the target has its own."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from airflow_etl_craft import audit
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.schema import ROW_ID, RUN_COLUMNS, Column, Table, find_column
from airflow_etl_craft.tables.job import Job
from airflow_etl_craft.tables.origins import stamped_by
from airflow_etl_craft.tables.source import Source

_WHEN_LIVE = {"active_flag": "Y", "delete_flag": "N"}
_MEANING = (*_WHEN_LIVE, "valid_from", "valid_to")


def without_stamps(
    source: Source,
    job: Job,
    target_audit: Collection[str],
    *,
    own: Sequence[Column] | None = None,
    named_in: Iterable[str] = (),
    watermark: str | None = None,
) -> Source:
    """Leave out what belongs to the table that the SELECT reads.

    `target_audit` names the target's audit columns, and `own` lists its others if it exists. Any that an option's text
    in `named_in` may name stays at hand.
    """
    found = _audit_columns(Table(job.table, source.columns), source.select.text)
    # A listed stamp could not be loaded, since the target has its own, but it can serve as the watermark.
    listed = watermark in target_audit and find_column(source.columns, str(watermark))
    if listed and not found and stamped_by(job, source.select, listed):
        found = {str(watermark): listed}
    meaning = {name: column for name, column in found.items() if name in _MEANING}
    found = {name: column for name, column in found.items() if name not in meaning}
    live: list[tuple[Column, str]] = []
    if any(name in target_audit and not find_column(own or (), column.name) for name, column in meaning.items()):
        found |= {name: column for name, column in meaning.items() if name in target_audit or own is not None}
        live = [(meaning[name], value) for name, value in _WHEN_LIVE.items() if name in meaning]
    found = {name: column for name, column in found.items() if not find_column(own or (), column.name)}
    texts = " ".join([*named_in, watermark or "", *(flag.name for flag, _ in live)]).lower()
    return replace(
        source,
        columns=tuple(column for column in source.columns if column not in found.values()),
        unloaded=tuple(column for column in found.values() if column.name.lower() in texts),
        live=tuple(live),
    )


def _audit_columns(selected: Table, sql: str) -> Mapping[str, Column]:
    """Find them among a SELECT's columns, by the order in which a table has them. Listed ones are the user's."""
    sql, names = sql.lower(), audit.unprefixed_names(selected)
    if not audit.audit_names(selected) or all(selected.stamp_name(name).lower() in sql for name in RUN_COLUMNS):
        return {}
    columns = dict(zip(names, selected.columns, strict=True))
    block = list(takewhile(audit.ALL_COLUMNS.__contains__, names[names.index(RUN_COLUMNS[0]) :]))
    if set(audit.COLUMNS_FOR[ActionName.SCD1_MERGE]) <= set(names):  # adopt may have added some after row_id
        block = list(audit.audit_names(selected))
    elif ROW_ID in block:  # what follows it comes from elsewhere
        block = block[: block.index(ROW_ID)]
    # A table that create made from another has that one's flags among its own columns.
    flags = [*_WHEN_LIVE, *audit.HISTORY] if "active_flag" in names else list(_WHEN_LIVE)
    found = {name: columns[name] for name in (*block, ROW_ID, *flags) if name in columns}
    private = [selected.get(name) for name in (audit.writer_column(selected), audit.FIRST_SEEN) if name]
    return found | {column.name: column for column in private if column}
