"""Asking the ledger what some other loads said about a few keys.

A load mentions a key by returning it, changed or not, or by saying that it is gone: a delete names it, or a
delete_missing snapshot lacks it.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from airflow_etl_craft.ledger.book import IS_SETTLED, among
from airflow_etl_craft.ledger.entry import Entry, Mark, Mentions
from airflow_etl_craft.publishing.scratch import Scratch
from airflow_etl_craft.schema import Column, find_column
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.warehouses.base.hashing import key_digest
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, with_columns

# A column of the rows that are asked about: when the table first had a row for the key, or NULL if it has none
BORN = "_etl_born"
# Columns of the answer
ASKED = "_etl_asked"  # numbers the rows
FIRST_AT, LAST_AT = "_etl_first_at", "_etl_last_at"  # the times of the mentions, NULL if there are none
# Conditions on the answer
IS_MENTIONED = f"{FIRST_AT} IS NOT NULL"
WAS_RETURNED = "_etl_returned = 1"  # by any of the loads
WAS_RETURNED_FIRST = "MOD(_etl_first, 2) = 0"
WAS_ERASED = "_etl_erased = 1"  # by a hard delete or a full refresh


@dataclass(frozen=True)
class Mentioned:
    """What `loads`, which are in date order, said."""

    past: Past
    scratch: Scratch
    loads: Sequence[Entry]

    @cached_property
    def unknown(self) -> list[Entry]:
        """The loads of which the ledger can no longer tell which keys they mentioned."""
        now = self.past.target.now
        return [load for load in self.loads if load.is_forgotten(now) or self._scopes[load.load_id] is None]

    @cached_property
    def _scopes(self) -> dict[int, str | None]:
        target = self.past.target
        scopes = {load.details.scope for load in self.loads}
        spelled = {scope: target.job.owner.scope_of(scope, target.table) for scope in scopes}
        return {load.load_id: spelled[load.details.scope] for load in self.loads}

    def time_of(self, load: Entry) -> datetime:
        return load.history_time if self._dates_versions else load.run_time

    @property
    def _dates_versions(self) -> bool:
        return self.past.target.audit.has_history

    def look_up(self, relation: str, columns: Sequence[Column]) -> str:
        """Spell a relation of rows, which have `columns` and BORN, with the answer for each."""
        asked = self._keep_asked(relation, columns)
        summary = (
            f"SELECT {ASKED}, MIN(2 * _etl_rank + 1 - _etl_returned) AS _etl_first, MIN(_etl_when) AS {FIRST_AT},\n"
            f"  MAX(_etl_when) AS {LAST_AT}, MAX(_etl_returned) AS _etl_returned, MAX(_etl_erased) AS _etl_erased"
        )
        no_time = self.past.target.values.cast("NULL", self._time_column.type)
        found = [
            self.scratch.keep(step, f"{summary}\nFROM ({query}) AS m\nGROUP BY {ASKED}").name
            for step, query in self._mentions(asked, columns)
        ]
        if not found:
            nothing = {FIRST_AT: no_time, LAST_AT: no_time, "_etl_first": "1"}
            return with_columns(asked, nothing | {"_etl_returned": "0", "_etl_erased": "0"})
        together = (
            f"SELECT {ASKED}, MIN(_etl_first) AS _etl_first, MIN({FIRST_AT}) AS {FIRST_AT}, MAX({LAST_AT}) AS {LAST_AT},\n"
            "  MAX(_etl_returned) AS _etl_returned, MAX(_etl_erased) AS _etl_erased\n"
            f"FROM ({' UNION ALL '.join(f'SELECT * FROM {name}' for name in found)}) AS m GROUP BY {ASKED}"
        )
        return (
            f"(SELECT s.*, m.{FIRST_AT}, m.{LAST_AT}, COALESCE(m._etl_first, 1) AS _etl_first,\n"
            "  COALESCE(m._etl_returned, 0) AS _etl_returned, COALESCE(m._etl_erased, 0) AS _etl_erased\n"
            f"FROM {asked} AS s\nLEFT JOIN ({together}) AS m ON m.{ASKED} = s.{ASKED})"
        )

    def each(self, relation: str, columns: Sequence[Column]) -> Iterator[str]:
        """Spell relations that hold a row once for each of its mentions, whose time is FIRST_AT."""
        asked = self._keep_asked(relation, columns)
        listed = self.past.target.values.columns(columns, "m")
        for step, query in self._mentions(asked, columns):
            yield self.scratch.keep(step, f"SELECT {listed}, _etl_when AS {FIRST_AT} FROM ({query}) AS m").name

    @property
    def _time_column(self) -> Column:
        audit, ledger = self.past.target.audit, self.past.target.job.ledger
        name = "valid_from" if self._dates_versions else "run_date"
        return audit.column(name) if name in audit else ledger.loads["run_time"]

    def _by_key(self, columns: Sequence[Column]) -> dict[tuple[Column, ...], list[Entry]]:
        """Group the loads by the columns that they know a key by. A delete may use others than the merge does."""
        groups: dict[tuple[Column, ...], list[Entry]] = {}
        for load in self.loads:
            key = [find_column(columns, name) for name in load.details.key]
            if all(key) and self._scopes[load.load_id]:
                groups.setdefault(tuple(filter(None, key)), []).append(load)
        return groups

    def _keep_asked(self, relation: str, columns: Sequence[Column]) -> str:
        target = self.past.target
        more = {f"_etl_digest_{n}": key_digest(target.values, key, "s") for n, key in enumerate(self._by_key(columns))}
        if any(scope != EVERY_ROW for scope in self._scopes.values()):  # which may name any column of the table
            names = {column.name for column in columns}
            absent = (column for column in target.business_columns if column.name not in names)
            more |= {target.values.column(column): target.values.cast("NULL", column.type) for column in absent}
        rows = with_columns(relation, {ASKED: "ROW_NUMBER() OVER ()", **more})
        return self.scratch.keep("List the keys to ask the ledger about", f"SELECT * FROM {rows} AS s").name

    def _mentions(self, asked: str, columns: Sequence[Column]) -> Iterator[tuple[str, str]]:
        """Yield steps whose queries return a row for each mention."""
        forgotten = {load.load_id for load in self.unknown}
        for number, loads in enumerate(self._by_key(columns).values()):
            digest = f"s._etl_digest_{number}"
            listing = [
                load
                for load in loads
                if load.details.mentions == Mentions.LISTED
                and load.details.exceptions
                and load.load_id not in forgotten
            ]
            if listing:
                yield "Look up the keys that other loads listed", self._listed(asked, digest, listing)
            if sweeping := [load for load in loads if _mentions_all(load) or self._met_all_but_some(load, forgotten)]:
                yield "Look up the keys that other loads met", self._unlisted(asked, digest, sweeping, forgotten)

    def _met_all_but_some(self, load: Entry, forgotten: Collection[int]) -> bool:
        return load.details.mentions == Mentions.ALL_BUT and load.load_id not in forgotten

    def _listed(self, asked: str, digest: str, loads: Sequence[Entry]) -> str:
        target = self.past.target
        keys = (
            f"SELECT load_id AS _etl_load, key_digest AS _etl_digest FROM {target.values.table(target.job.ledger.keys.name)}"
            f"\nWHERE {among('load_id', (load.load_id for load in loads))}"
        )
        returned = {load.load_id: {"_etl_returned": str(int(not load.is_a_delete))} for load in loads}
        return (
            f"SELECT s.*, l._etl_rank, l._etl_when, l._etl_returned, l._etl_erased\nFROM {asked} AS s\n"
            f"JOIN ({keys}) AS k ON k._etl_digest = {digest}\n"
            f"JOIN {self._relation_of(loads, returned)} AS l ON l._etl_load = k._etl_load\n"
            f"WHERE {self._is_in_scope(loads)}"
        )

    def _unlisted(self, asked: str, digest: str, loads: Sequence[Entry], forgotten: Collection[int]) -> str:
        spell = self.past.target.job.ledger.spell
        facts = {
            load.load_id: {
                "_etl_loaded": spell(load.loaded_at),
                "_etl_chain": str(load.chain or 0),
                # With its exceptions forgotten, a snapshot is taken to have returned every key, so that it still wins.
                "_etl_met_all": "2" if load.load_id in forgotten else str(int(self._met_all_but_some(load, forgotten))),
                "_etl_mentions_all": str(int(_mentions_all(load))),
            }
            for load in loads
        }
        met, gaps = f"s.{BORN} <= l._etl_loaded", ""
        if chains := {load.chain for load in loads if load.chain and load.load_id not in forgotten}:
            met += " AND g._etl_chain IS NULL"
            gaps = (
                f"\nLEFT JOIN ({absences(self.past, chains)}) AS g ON g._etl_digest = {digest} AND g._etl_chain = l._etl_chain"
                "\n  AND g._etl_since <= l._etl_loaded AND (g._etl_until IS NULL OR g._etl_until > l._etl_loaded)"
            )
        returned = f"(l._etl_met_all = 2 OR l._etl_met_all = 1 AND {met})"
        return (
            f"SELECT s.*, l._etl_rank, l._etl_when, CASE WHEN {returned} THEN 1 ELSE 0 END AS _etl_returned, l._etl_erased\n"
            f"FROM {asked} AS s\nCROSS JOIN {self._relation_of(loads, facts)} AS l{gaps}\n"
            f"WHERE ({returned} OR l._etl_mentions_all = 1) AND {self._is_in_scope(loads)}"
        )

    def _relation_of(self, loads: Sequence[Entry], more: Mapping[int, Mapping[str, str]]) -> str:
        values, ranks = self.past.target.values, dict(zip((load.load_id for load in self.loads), itertools.count()))
        rows = [
            {
                "_etl_load": str(load.load_id),
                "_etl_rank": str(ranks[load.load_id]),
                "_etl_when": values.moment(self.time_of(load), self._time_column.type),
                "_etl_erased": str(int(load.details.erases)),
                **more[load.load_id],
            }
            for load in loads
        ]
        return values.inline(rows)

    def _is_in_scope(self, loads: Sequence[Entry]) -> str:
        """Spell the condition that the load, ``l``, took the row in at all."""
        narrower = {load.load_id: scope for load in loads if (scope := self._scopes[load.load_id]) != EVERY_ROW}
        whens = "".join(f"\n  WHEN {load_id} THEN {scope}" for load_id, scope in narrower.items())
        return f"CASE l._etl_load{whens}\n  ELSE {EVERY_ROW} END" if whens else EVERY_ROW


def _mentions_all(load: Entry) -> bool:
    return load.details.deletes_missing or load.is_a_refresh or load.is_a_build


def absences(past: Past, chains: Collection[int]) -> str:
    """Spell a query for the spans of loading time in which the loads of some chains did not see a key."""
    values, ledger = past.target.values, past.target.job.ledger
    members = (
        f"SELECT load_id, chain, loaded_at FROM {values.table(ledger.loads.name)}\n"
        f"WHERE {ledger.of_the_table} AND {among('chain', chains)} AND {IS_SETTLED}"
    )
    marks = (
        "SELECT k.key_digest AS _etl_digest, l.chain AS _etl_chain, l.loaded_at AS _etl_since, k.mark AS _etl_mark,\n"
        "  LEAD(l.loaded_at) OVER (PARTITION BY l.chain, k.key_digest ORDER BY l.loaded_at) AS _etl_until\n"
        f"FROM {values.table(ledger.keys.name)} AS k JOIN ({members}) AS l ON l.load_id = k.load_id"
    )
    return f"SELECT * FROM ({marks}) AS marks WHERE _etl_mark = {Mark.LEFT}"
