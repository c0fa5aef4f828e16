"""What the docs say each action does to one writer's rows, in plain Python."""

from collections import Counter
from dataclasses import dataclass


@dataclass
class Row:
    key: int
    val: str | None
    day: int  # of the run that wrote it last
    deleted: bool = False
    active: bool = True
    sequence: int | None = None


class Model:
    def __init__(self, action, is_feed):
        self.action, self.is_feed = action, is_feed
        self.rows = []

    def live(self):
        return [row for row in self.rows if row.active and not row.deleted]

    def load(self, source, day, full_refresh=False, allow_stale=False, delete_missing=False):
        """Load (key, val, sequence) rows, and return the counts that are not zero."""
        counts = Counter()
        if full_refresh or self.action in ("overwrite", "append"):
            whole = full_refresh or self.action == "overwrite"
            kept = [row for row in self.rows if not whole and row.day != day]
            counts["deleted"], self.rows = len(self.rows) - len(kept), kept
        if self.action in ("overwrite", "append"):
            self.rows += [Row(key, val, day) for key, val, _ in source]
            return +(counts + Counter(inserted=len(source)))
        if delete_missing:
            counts += self.delete({row.key for row in self.live()} - {row[0] for row in source}, day, allow_stale)
        if not self.is_feed:
            distinct = {key: val for key, val, _ in source}
            outcomes = [self._merge(key, val, day, allow_stale) for key, val in distinct.items()]
        elif self.action == "scd1":
            distinct = {key: (key, val, n) for key, val, n in sorted(source, key=lambda row: row[2])}
            outcomes = [self._feed(*row) for row in distinct.values()]
        else:
            distinct, ends = set(source), self.ends()
            outcomes = [self._feed(*row) for row in distinct]
            written = {row[::2] for row, outcome in zip(distinct, outcomes, strict=True) if outcome != ["unchanged"]}
            counts["updated"] += sum(self.ends()[at] != end for at, end in ends.items() if at not in written)
        counts["duplicate"] = len(source) - len(distinct)
        return +(counts + Counter(name for outcome in outcomes for name in outcome))

    def _merge(self, key, val, day, allow_stale):
        versions = [row for row in self.rows if row.key == key]
        current = next((row for row in versions if row.active), None)
        if current and not current.deleted and current.val == val:
            return ["unchanged"]
        if not allow_stale and any(row.day > day for row in ([current] if current else versions)):
            return ["stale"]
        if current and self.action == "scd1":
            current.val, current.day, current.deleted = val, day, False
            return ["updated"]
        self.rows.append(Row(key, val, day))
        if current:
            current.active, current.day = False, day
        return ["inserted", "updated"] if current else ["inserted"]

    def _feed(self, key, val, sequence):
        deletes = val == "gone"
        stored = next(
            (r for r in self.rows if r.key == key and (self.action == "scd1" or r.sequence == sequence)), None
        )
        if stored is None:
            self.rows.append(Row(key, val, 0, deletes, sequence=sequence))
            return ["deleted" if deletes else "inserted"]
        if (stored.val, stored.sequence) == (val, sequence):
            return ["unchanged"]
        if stored.sequence > sequence:
            return ["stale"]
        outcome = "deleted" if deletes and not stored.deleted else "updated"
        stored.val, stored.sequence, stored.deleted = val, sequence, deletes
        return [outcome]

    def ends(self):
        """Return when each version of an SCD2 feed ends, by key and start."""
        return {
            (row.key, row.sequence): row.sequence
            if row.deleted
            else min((r.sequence for r in self.rows if r.key == row.key and r.sequence > row.sequence), default=None)
            for row in self.rows
        }

    def delete(self, keys, day, allow_stale=False, hard=False):
        counts = Counter()
        for key in keys:
            found = [row for row in (self.rows if hard else self.live()) if row.key == key]
            if self.action in ("scd1", "scd2") and not allow_stale and any(row.day > day for row in found):
                counts["stale"] += 1
                continue
            counts["deleted"] += len(found)
            if hard:
                self.rows = [row for row in self.rows if row.key != key]
            for row in found:
                row.deleted, row.day, row.active = True, day, self.action == "scd1"
        return +counts
