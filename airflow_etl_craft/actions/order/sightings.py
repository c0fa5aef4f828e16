"""Recording which keys a merge or a delete mentioned, in as few rows of the ledger as will do.

A snapshot that met every key needs none. One that did not records how its leavers differ from the last snapshot's. A
small load lists its keys.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.ledger.entry import Details, Entry, Mark, Mentions
from airflow_etl_craft.publishing.plan import Record
from airflow_etl_craft.publishing.scratch import Kept, Scratch
from airflow_etl_craft.tables.keys import Key, Keyed
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.warehouses.base.hashing import key_digest
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, Rows

# A chain's keys are pruned together, so a new one starts this often.
_LONGEST_CHAIN = timedelta(days=30)
_DIGEST = "_etl_digest"


@dataclass(frozen=True)
class Sighting:
    """A load's keys, ready for the ledger."""

    details: Details
    rows: Sequence[Rows] = ()
    follows: Entry | None = None  # the load whose list of leavers it carries on
    unmet: Kept | None = None  # the locators of the stored rows that it did not meet, if it had to find them

    @classmethod
    def of_every_key(cls, key: Key) -> Sighting:
        return cls(Details(key=_names(key), mentions=Mentions.ALL_BUT))

    @classmethod
    def of_a_feed(cls, key: Key) -> Sighting:
        """A feed's rows carry their own order, so nothing of them needs recording."""
        return cls(Details(key=_names(key)))

    @classmethod
    def listing(cls, key: Key, found: Keyed) -> Sighting:
        values = {"key_digest": key_digest(key.db.values, key.columns, "s"), "mark": str(Mark.LISTED)}
        rows = Rows("Record the keys", found.relation, found.keys, values=values)
        return cls(Details(key=_names(key), mentions=Mentions.LISTED, exceptions=found.keys), [rows])

    def record(self, past: Past, action: ActionName, undoing: Sequence[Entry] = (), **details: Any) -> Record:
        if self.details.mentions == Mentions.ALL_BUT and self.details.exceptions:
            details["chain_started"] = (
                self.follows.details.chain_started if self.follows else past.target.now.isoformat()
            )
        record = past.record(action, replace(self.details, **details), self.rows, undoing=undoing)
        if "chain_started" not in details:
            return record
        chain = self.follows.chain if self.follows else record.entry.load_id
        return replace(record, entry=replace(record.entry, chain=chain))


def sight(past: Past, scratch: Scratch, key: Key, source: Keyed, met: int | None, *, finds_unmet: bool) -> Sighting:
    """Work out what to record of a merge's source, before its writes.

    `met` is how many of its keys have a current row, if that is known.
    """
    target, stamps = past.target, past.target.audit
    # Every key of an SCD2 table has a live version or a flagged one.
    flagged = f"{stamps.delete_flag} = 'Y'"
    last_rows = f"({stamps.is_live} OR {flagged})" if stamps.has_history else EVERY_ROW
    current = stamps.is_live if stamps.has_history else EVERY_ROW
    rows, current_rows = target.survey(last_rows, current, at_most=None if finds_unmet else 2 * source.keys + 1)
    if rows == met or not rows:
        sighting = Sighting.of_every_key(key)
    elif rows > 2 * source.keys and not finds_unmet:
        sighting = Sighting.listing(key, source)
    else:
        only_flagged_are_unmet = current_rows == met and rows <= 2 * source.keys
        unmet = _unmet(past, scratch, key, source, flagged if only_flagged_are_unmet else last_rows)
        sighting = Sighting.listing(key, source) if unmet.count > source.keys else _leavers(past, scratch, key, unmet)
        sighting = replace(sighting, unmet=unmet)
    # Which keys had a row at the time is told by create_date.
    tells_the_time = stamps.column("create_date").type.sql == target.values.time_type
    return sighting if tells_the_time else replace(Sighting.listing(key, source), unmet=sighting.unmet)


def _unmet(past: Past, scratch: Scratch, key: Key, source: Keyed, candidates: str) -> Kept:
    target = past.target
    return scratch.keep(
        "Find the keys that the SELECT lacks",
        f"SELECT t.{LOCATOR}, {key_digest(target.values, key.columns, 't')} AS {_DIGEST}\n"
        f"FROM {target.view(candidates)} AS t\n{key.lacking_in(source.relation)}",
    )


def _leavers(past: Past, scratch: Scratch, key: Key, unmet: Kept) -> Sighting:
    details = Details(key=_names(key), mentions=Mentions.ALL_BUT, exceptions=unmet.count)
    if not unmet.count:
        return Sighting(details)
    # In SCD2, a key that was deleted twice has two rows here.
    distinct = "DISTINCT " * past.target.audit.has_history
    leavers = f"SELECT {distinct}{_DIGEST}, {Mark.LEFT} AS _etl_mark FROM {unmet.name}"
    follows = next((entry for entry in reversed(past.entries) if _can_be_followed(past, entry, details)), None)
    if follows:
        leavers = _changes_since(past, follows, leavers)
    values = {"key_digest": f"s.{_DIGEST}", "mark": "s._etl_mark"}
    return Sighting(
        details, [Rows("Record the keys that left or came back", f"({leavers})", None, values=values)], follows
    )


def _can_be_followed(past: Past, entry: Entry, details: Details) -> bool:
    started = entry.details.chain_started
    is_recent = started is not None and past.target.now - datetime.fromisoformat(started) < _LONGEST_CHAIN
    return is_recent and entry.keeps_keys and past.is_own(entry) and list(entry.details.key) == details.key


def _changes_since(past: Past, last: Entry, leavers: str) -> str:
    """A key's marks alternate, so their sum shows whether it was absent from the chain's last load."""
    marks = past.target.job.ledger.marks_of([last.chain or 0])
    both = (
        f"SELECT {_DIGEST}, 1 AS _etl_step FROM ({leavers}) AS s\nUNION ALL\n"
        f"SELECT key_digest, CASE mark WHEN {Mark.LEFT} THEN -1 ELSE 1 END FROM {marks} AS m"
    )
    return (
        f"SELECT {_DIGEST}, CASE WHEN SUM(_etl_step) > 0 THEN {Mark.LEFT} ELSE {Mark.BACK} END AS _etl_mark\n"
        f"FROM ({both}) AS s\nGROUP BY {_DIGEST} HAVING SUM(_etl_step) <> 0"
    )


def _names(key: Key) -> list[str]:
    return sorted(column.name for column in key.columns)
