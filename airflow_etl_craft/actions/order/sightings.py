"""Recording which keys a merge or a delete mentioned, in as few rows of the ledger as will do.

A snapshot that met every key needs none. One that did not records how its leavers differ from the last snapshot's. A
small load lists its keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from airflow_etl_craft.ledger.entry import Details, Entry, Mark, Mentions
from airflow_etl_craft.publishing.plan import Record
from airflow_etl_craft.publishing.scratch import Kept, Scratch
from airflow_etl_craft.tables.keys import Key, Keyed
from airflow_etl_craft.tables.past import Past
from airflow_etl_craft.warehouses.base.hashing import key_digest
from airflow_etl_craft.warehouses.base.writes import EVERY_ROW, LOCATOR, Rows, one_if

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

    def noted_in(self, record: Record) -> Record:
        entry, facts = record.entry, {name: getattr(self.details, name) for name in ("key", "mentions", "exceptions")}
        entry = replace(entry, keeps_keys=self.details.exceptions > 0)
        if self.follows:
            entry, facts["chain_started"] = replace(entry, chain=self.follows.chain), self.follows.details.chain_started
        elif self.details.mentions == Mentions.ALL_BUT and self.details.exceptions:
            entry, facts["chain_started"] = replace(entry, chain=entry.load_id), entry.loaded_at.isoformat()
        return replace(record, entry=entry, keys=self.rows).with_details(**facts)


def sparing(record: Record, rejected: Kept | None) -> Record:
    """Add the keys that a delete_missing load rejected, and so says nothing of."""
    if not rejected:
        return record
    values = {"key_digest": f"s.{_DIGEST}", "mark": str(Mark.REJECTED)}
    keys = [*record.keys, Rows("Record the rejected keys", rejected.name, rejected.count, values=values)]
    return replace(record, entry=replace(record.entry, keeps_keys=True), keys=keys).with_details(spared=rejected.count)


def sight(past: Past, scratch: Scratch, key: Key, source: Keyed, met: int | None, *, finds_unmet: bool) -> Sighting:
    """Work out what to record of a merge's source, before its writes.

    `met` is how many of its keys have a current row, if that is known.
    """
    sighting = _compactly(past, scratch, key, source, met, finds_unmet=finds_unmet)
    # Which keys had a row at the time is told by create_date.
    tells_the_time = past.target.audit.column("create_date").type.sql == past.target.values.time_type
    return sighting if tells_the_time else replace(Sighting.listing(key, source), unmet=sighting.unmet)


def _compactly(
    past: Past, scratch: Scratch, key: Key, source: Keyed, met: int | None, *, finds_unmet: bool
) -> Sighting:
    target, stamps = past.target, past.target.audit
    # Every key of an SCD2 table has a live version or a flagged one.
    flagged = f"{stamps.delete_flag} = 'Y'"
    current, candidates = (
        (stamps.is_live, f"({stamps.is_live} OR {flagged})") if stamps.has_history else [EVERY_ROW] * 2
    )
    # A small load must not read a large table just to learn that it is small.
    most = None if finds_unmet or _follows_a_like_snapshot(past, source) else 2 * source.keys + 1
    if most or not source.lacking:  # with that, finding the unmet rows is as quick as counting
        rows, current_rows = target.survey(candidates, current, at_most=most)
        if rows in (met, 0):
            return Sighting.of_every_key(key)
        if rows == most:
            return Sighting.listing(key, source)
        candidates = flagged if current_rows == met else candidates
    unmet = _unmet(past, scratch, key, source, candidates)
    sighting = Sighting.listing(key, source) if unmet.count > source.keys else _leavers(past, key, unmet)
    return replace(sighting, unmet=unmet)


def _follows_a_like_snapshot(past: Past, source: Keyed) -> bool:
    last = next((load for load in reversed(past.entries) if past.is_own(load) and not load.is_a_delete), None)
    if not last or last.details.mentions != Mentions.ALL_BUT:
        return False
    return (last.counts["source_rows"] or 0) + last.details.exceptions <= 2 * source.keys


def _unmet(past: Past, scratch: Scratch, key: Key, source: Keyed, candidates: str) -> Kept:
    target = past.target
    return scratch.keep(
        "Find the keys that the SELECT lacks",
        f"SELECT t.{LOCATOR}, {key_digest(target.values, key.columns, 't')} AS {_DIGEST}\n"
        f"FROM {target.view()} AS t\n{key.lacking_in(source, candidates)}",
    )


def _leavers(past: Past, key: Key, unmet: Kept) -> Sighting:
    details = Details(key=_names(key), mentions=Mentions.ALL_BUT, exceptions=unmet.count)
    if not unmet.count:
        return Sighting(details)
    leavers = f"SELECT {_DIGEST}, {Mark.LEFT} AS _etl_mark FROM {unmet.name}"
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
    """Spell a query for the marks that turn the keys absent from a chain's last load into `leavers`."""
    ledger = past.target.job.ledger
    both = (
        f"SELECT {_DIGEST}, 1 AS _etl_is_absent, {Mark.LEFT} AS mark, NULL AS loaded_at FROM ({leavers}) AS s\n"
        f"UNION ALL\nSELECT key_digest, 0, mark, loaded_at FROM {ledger.marks_of([last.chain or 0])} AS m"
    )
    was_absent = one_if(f"MAX(CASE WHEN mark = {Mark.LEFT} THEN loaded_at END) = MAX(loaded_at)")
    return (
        f"SELECT {_DIGEST}, CASE WHEN MAX(_etl_is_absent) = 1 THEN {Mark.LEFT} ELSE {Mark.BACK} END AS _etl_mark\n"
        f"FROM ({both}) AS s\nGROUP BY {_DIGEST} HAVING MAX(_etl_is_absent) <> {was_absent}"
    )


def _names(key: Key) -> list[str]:
    return sorted(column.name for column in key.columns)
