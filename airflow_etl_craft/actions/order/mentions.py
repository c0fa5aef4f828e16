"""Asking the ledger what some other loads said about a few keys.

A load mentions a key by returning it, changed or not, or by saying that it is gone: a delete names it, or a
delete_missing snapshot lacks it. `sightings` writes what this reads.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from airflow_etl_craft.ledger.book import among
from airflow_etl_craft.ledger.entry import Entry, Mark, Mentions
from airflow_etl_craft.publishing.scratch import Scratch
from airflow_etl_craft.schema import Column, find_column
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.tables.target import Target
from airflow_etl_craft.warehouses.base.hashing import key_digest
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, one_if, with_columns

# A column of the rows that are asked about: when the table first had a row for the key, or NULL if it has none
BORN = "_etl_born"
# Columns of the answer: the times of the mentions, or NULL if there are none
FIRST_AT, LAST_AT = "_etl_first_at", "_etl_last_at"
# Conditions on the answer
IS_MENTIONED = f"{FIRST_AT} IS NOT NULL"
WAS_RETURNED = "_etl_returned = 1"  # by any of the loads
WAS_RETURNED_FIRST = "MOD(_etl_first, 2) = 0"
WAS_ERASED = "_etl_erased = 1"  # by a hard delete or a full refresh

_ASKED = "_etl_asked"  # numbers the rows
# For each column of the answer: its value for one mention, how several combine, and its value for none
_ANSWER = {
    FIRST_AT: ("_etl_when", "MIN", None),
    LAST_AT: ("_etl_when", "MAX", None),
    "_etl_first": ("2 * _etl_turn + 1 - _etl_returned", "MIN", "1"),
    "_etl_returned": ("_etl_returned", "MAX", "0"),
    "_etl_erased": ("_etl_erased", "MAX", "0"),
}


@dataclass(frozen=True)
class Mentioned:
    """What `loads`, which are in date order, said."""

    past: Past
    scratch: Scratch
    loads: Sequence[Entry]

    @cached_property
    def unknown(self) -> list[Entry]:
        """The loads of which the ledger can no longer tell which keys they mentioned."""

        def is_known(load: Entry) -> bool:
            has_its_key = all(map(self._target.table.get, load.details.key))  # unless a column has been renamed
            return has_its_key and not self._is_forgotten(load) and self._scopes[load.load_id] is not None

        return [load for load in self.loads if not is_known(load)]

    def time_of(self, load: Entry) -> datetime:
        return load.history_time if self._target.audit.has_history else load.run_time

    def spell_time(self, load: Entry) -> str:
        return self._target.values.moment(self.time_of(load), self._time_column.type)

    def look_up(self, relation: str, columns: Sequence[Column]) -> str:
        """Spell a relation of rows, which have `columns` and BORN, with the answer for each."""
        asked = self._keep_asked(relation, columns)
        summary = ", ".join(f"{combine}({one}) AS {name}" for name, (one, combine, _) in _ANSWER.items())
        found = [
            self.scratch.keep(step, f"SELECT {_ASKED}, {summary}\nFROM ({query}) AS m\nGROUP BY {_ASKED}").name
            for step, query in self._mentions(asked, columns)
        ]
        no_time = self._target.values.cast("NULL", self._time_column.type)
        nothing = {name: value or no_time for name, (*_, value) in _ANSWER.items()}
        if not found:
            return with_columns(asked, nothing)
        together = ", ".join(f"{combine}({name}) AS {name}" for name, (_, combine, _) in _ANSWER.items())
        union = " UNION ALL ".join(f"SELECT * FROM {name}" for name in found)
        answers = f"(SELECT {_ASKED}, {together}\nFROM ({union}) AS m GROUP BY {_ASKED})"
        answer = ", ".join(f"COALESCE(m.{name}, {value}) AS {name}" for name, value in nothing.items())
        return f"(SELECT s.*, {answer}\nFROM {asked} AS s\nLEFT JOIN {answers} AS m ON m.{_ASKED} = s.{_ASKED})"

    def each(self, relation: str, columns: Sequence[Column]) -> Iterator[str]:
        """Spell relations that hold a row once for each of its mentions, whose time is FIRST_AT."""
        asked, listed = self._keep_asked(relation, columns), self._target.values.columns(columns, "m")
        for step, query in self._mentions(asked, columns):
            yield self.scratch.keep(step, f"SELECT {listed}, _etl_when AS {FIRST_AT} FROM ({query}) AS m").name

    @property
    def _target(self) -> Target:
        return self.past.target

    @property
    def _keys(self) -> str:
        return self._target.values.table(self._target.job.ledger.keys.name)

    @property
    def _time_column(self) -> Column:
        audit = self._target.audit
        name = "valid_from" if audit.has_history else "run_date"
        return audit.column(name) if name in audit else self._target.job.ledger.loads["run_time"]

    @cached_property
    def _scopes(self) -> dict[int, str | None]:
        owner, table = self._target.job.owner, self._target.table
        spelled = {scope: owner.scope_of(scope, table) for scope in {load.details.scope for load in self.loads}}
        return {load.load_id: spelled[load.details.scope] for load in self.loads}

    def _is_forgotten(self, load: Entry) -> bool:
        return load.is_forgotten(self._target.now)

    def _by_key(self, columns: Sequence[Column]) -> dict[tuple[Column, ...], list[Entry]]:
        """Group the loads by the columns that they know a key by. A delete may use others than the merge does."""
        groups: dict[tuple[Column, ...], list[Entry]] = {}
        for load in self.loads:
            key = [find_column(columns, name) for name in load.details.key]
            if all(key) and self._scopes[load.load_id]:
                groups.setdefault(tuple(filter(None, key)), []).append(load)
        return groups

    def _keep_asked(self, relation: str, columns: Sequence[Column]) -> str:
        values = self._target.values
        more = {f"_etl_digest_{n}": key_digest(values, key, "s") for n, key in enumerate(self._by_key(columns))}
        if any(scope != EVERY_ROW for scope in self._scopes.values()):  # which may name any column of the table
            absent = (column for column in self._target.business_columns if not find_column(columns, column.name))
            more |= {values.column(column): values.cast("NULL", column.type) for column in absent}
        rows = with_columns(relation, {_ASKED: "ROW_NUMBER() OVER ()", **more})
        return self.scratch.keep("List the keys to ask the ledger about", f"SELECT * FROM {rows} AS s").name

    def _mentions(self, asked: str, columns: Sequence[Column]) -> Iterator[tuple[str, str]]:
        """Yield steps whose queries return a row for each mention."""
        for number, loads in enumerate(self._by_key(columns).values()):
            digest, known = f"s._etl_digest_{number}", [load for load in loads if not self._is_forgotten(load)]
            if listing := [load for load in known if load.details.mentions == Mentions.LISTED and load.keeps_keys]:
                yield "Look up the keys that other loads listed", self._listed(asked, digest, listing)
            if sweeping := [load for load in loads if _mentions_all(load) or self._met_all_but_some(load)]:
                yield "Look up the keys that other loads met", self._unlisted(asked, digest, sweeping)

    def _met_all_but_some(self, load: Entry) -> bool:
        return load.details.mentions == Mentions.ALL_BUT and not self._is_forgotten(load)

    def _listed(self, asked: str, digest: str, loads: Sequence[Entry]) -> str:
        keys = (
            "SELECT load_id AS _etl_load, key_digest AS _etl_digest\n"
            f"FROM {self._keys}\n"
            f"WHERE {among('load_id', (load.load_id for load in loads))} AND mark = {Mark.LISTED}"
        )
        facts = self._facts_of(loads, lambda load: {"_etl_returned": not load.is_a_delete})
        return (
            f"SELECT s.*, l._etl_turn, l._etl_when, l._etl_returned, l._etl_erased\nFROM {asked} AS s\n"
            f"JOIN ({keys}) AS k ON k._etl_digest = {digest}\nJOIN {facts} AS l ON l._etl_load = k._etl_load\n"
            f"WHERE {self._is_in_scope(loads)}"
        )

    def _unlisted(self, asked: str, digest: str, loads: Sequence[Entry]) -> str:
        def facts(load: Entry) -> Mapping[str, int | datetime]:
            return {
                "_etl_loaded": load.loaded_at,
                "_etl_chain": load.chain or 0,
                "_etl_met_all": self._met_all_but_some(load),
                "_etl_mentions_all": _mentions_all(load),
                # Such a snapshot is taken to have returned every key, so that it still wins.
                "_etl_forgotten": self._is_forgotten(load),
            }

        met, absences = f"l._etl_met_all = 1 AND s.{BORN} <= l._etl_loaded", ""
        if chains := {load.chain for load in loads if load.chain and not self._is_forgotten(load)}:
            met += " AND a._etl_chain IS NULL"
            absences = (
                f"\nLEFT JOIN ({_absences(self._target.job.ledger.marks_of(chains))}) AS a\n"
                f"  ON a._etl_digest = {digest} AND a._etl_chain = l._etl_chain AND a._etl_since <= l._etl_loaded\n"
                "  AND (a._etl_until IS NULL OR a._etl_until > l._etl_loaded)"
            )
        says_gone = "l._etl_mentions_all = 1"
        if sparing := [load.load_id for load in loads if load.details.spared]:
            says_gone += " AND r._etl_load IS NULL"
            absences += (
                f"\nLEFT JOIN (SELECT load_id AS _etl_load, key_digest AS _etl_digest FROM {self._keys}\n"
                f"  WHERE {among('load_id', sparing)} AND mark = {Mark.REJECTED}) AS r\n"
                f"  ON r._etl_digest = {digest} AND r._etl_load = l._etl_load"
            )
        returned = f"(l._etl_forgotten = 1 OR {met})"
        return (
            f"SELECT s.*, l._etl_turn, l._etl_when, {one_if(returned)} AS _etl_returned, l._etl_erased\n"
            f"FROM {asked} AS s\nCROSS JOIN {self._facts_of(loads, facts)} AS l{absences}\n"
            f"WHERE ({returned} OR {says_gone}) AND {self._is_in_scope(loads)}"
        )

    def _facts_of(self, loads: Sequence[Entry], more: Callable[[Entry], Mapping[str, int | datetime]]) -> str:
        """Spell a relation with a row for each load."""
        values, spell = self._target.values, self._target.job.ledger.spell
        ranks = {load.load_id: rank for rank, load in enumerate(self.loads)}

        def row(load: Entry) -> dict[str, str]:
            facts = {"_etl_load": load.load_id, "_etl_turn": ranks[load.load_id], "_etl_erased": _erases(load)}
            when = self.spell_time(load)
            return {name: spell(fact) for name, fact in {**facts, **more(load)}.items()} | {"_etl_when": when}

        return values.inline([row(load) for load in loads])

    def _is_in_scope(self, loads: Sequence[Entry]) -> str:
        """Spell the condition that the load, ``l``, took the row in at all."""
        narrower = {load.load_id: scope for load in loads if (scope := self._scopes[load.load_id]) != EVERY_ROW}
        whens = "".join(f"\n  WHEN {load_id} THEN {scope}" for load_id, scope in narrower.items())
        return f"CASE l._etl_load{whens}\n  ELSE {EVERY_ROW} END" if whens else EVERY_ROW


def _erases(load: Entry) -> bool:
    return load.details.erases or load.is_a_build


def _mentions_all(load: Entry) -> bool:
    return load.details.deletes_missing or load.is_a_refresh or load.is_a_build


def _absences(marks: str) -> str:
    """Spell a query for the spans of loading time in which the loads of a chain did not see a key."""
    spans = (
        "SELECT key_digest AS _etl_digest, chain AS _etl_chain, loaded_at AS _etl_since, mark AS _etl_mark,\n"
        "  LEAD(loaded_at) OVER (PARTITION BY chain, key_digest ORDER BY loaded_at) AS _etl_until\n"
        f"FROM {marks} AS m"
    )
    return f"SELECT * FROM ({spans}) AS m WHERE _etl_mark = {Mark.LEFT}"
