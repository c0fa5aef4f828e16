"""Widening the columns that cannot hold a value of the SELECT, where that loses nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from airflow_etl_craft.errors import ConflictError
from airflow_etl_craft.publishing import Publisher
from airflow_etl_craft.publishing.plan import WidenColumn
from airflow_etl_craft.schema import Column, Kind, SqlType
from airflow_etl_craft.tables.fit import Fit
from airflow_etl_craft.warehouses.base.widening import overflows

_MOST_NEW_LABELS = 100  # more suggest that the column is no list of choices


def find_widenings(fit: Fit) -> tuple[Fit, list[WidenColumn]]:
    """Finding out may stage the SELECT."""
    db = fit.target.db
    stored = ((s, c) for s, c in fit.pairs.items() if not (s.computed or s in fit.added))
    tight = {s: c for s, c in stored if not db.values.always_fits(c.type, s.type)}
    wider = {s: to for s, c in tight.items() if (to := db.statements.wider(s.type, c.type))}
    labelled = {s: labels for s in tight if (labels := db.statements.labels(s.type)) is not None}
    fit = fit.staged() if wider or labelled else fit
    return fit, [*_retypings(fit, wider), *_new_labels(fit, labelled)]


def widened(publisher: Publisher, fit: Fit, writes: Sequence[WidenColumn]) -> Fit:
    """They land before the load is planned, since they may move the rows."""
    db, table = fit.target.db, fit.target.table
    if not writes:
        return fit
    publisher.reserve(table.name)
    if db.catalog.describe(table.name) != table:
        raise ConflictError("another writer has changed the table's columns.")
    for write in writes:
        publisher.prepare(write)
    expected = {write.column: replace(write.column, type=write.type) for write in writes}
    described = None if publisher.dry_run else db.catalog.describe(table.name)
    table = described or replace(table, columns=tuple(expected.get(column, column) for column in table.columns))
    pairs = {table.get(stored.name) or stored: selected for stored, selected in fit.pairs.items()}
    return replace(fit, target=fit.target.having(table), pairs=pairs)


def _retypings(fit: Fit, wider: dict[Column, SqlType]) -> Iterator[WidenColumn]:
    if not wider:
        return
    values = fit.target.values
    tests = (overflows(values, values.column(fit.pairs[s], "s"), fit.pairs[s].type, s.type) for s in wider)
    counted = ", ".join(f"COUNT(CASE WHEN {test} THEN 1 END)" for test in tests)
    [counts] = fit.target.db.session.step(
        "Look for values that need more room", f"SELECT {counted} FROM {fit.source.relation} AS s"
    ).rows
    for (stored, to), count in zip(wider.items(), counts, strict=True):
        if count:
            yield WidenColumn(fit.target.table, stored, to)


def _new_labels(fit: Fit, labelled: dict[Column, list[str]]) -> Iterator[WidenColumn]:
    db, values = fit.target.db, fit.target.values
    for stored, labels in labelled.items():
        selected = fit.pairs[stored]
        if selected.type.kind is not Kind.TEXT and db.statements.labels(selected.type) is None:
            continue
        text, most = values.plain_text(values.column(selected, "s"), selected.type), len(labels) + _MOST_NEW_LABELS
        query = f"SELECT DISTINCT {text} FROM {fit.source.relation} AS s WHERE {text} IS NOT NULL LIMIT {most + 1}"
        new = sorted({label for (label,) in db.session.ask(query, "Look for new labels")} - set(labels))
        if 0 < len(new) <= _MOST_NEW_LABELS:
            yield WidenColumn(fit.target.table, stored, values.type(values.text_type), new)
