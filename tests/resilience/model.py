"""What the docs say each action does to one writer's rows, in plain Python. Times are day numbers."""

import itertools
from collections import Counter
from dataclasses import dataclass

GONE = "gone"  # the value by which a feed deletes a key


@dataclass
class Row:
    key: int
    val: str | None
    day: int  # of the run that wrote it last
    deleted: bool = False
    active: bool = True
    sequence: int | None = None  # in a feed; in SCD2 it is also when the version starts
    ends: int | None = None  # in a feed, at its successor or its deletion
    born: int | None = None  # the day of the run that inserted a feed's version

    @property
    def deleted_by_task(self):
        return self.deleted and self.val != GONE


@dataclass(frozen=True)
class Load:
    """What a task that landed said."""

    day: int
    source: list | None = None  # None for a delete
    deletes: frozenset = frozenset()
    is_whole: bool = False  # every key that its source lacks is gone
    erases: bool = False  # a hard delete or a full refresh, which leave no flagged row

    def returns(self, key):
        return any(row[0] == key for row in self.source or ())

    def removes(self, key):
        return key in self.deletes or (self.is_whole and not self.returns(key))

    def settles(self, key):
        """Tell whether it leaves nothing of what earlier runs said about a key."""
        return self.returns(key) or (self.erases and self.removes(key))


class Model:
    """`load` takes (key, val, sequence) rows. It and `delete` return the counts above zero."""

    def __init__(self, action):
        self.action = action
        self.rows, self.loads = [], []
        self.overruled_until = 0  # the latest day that allow_stale has disregarded
        self.later = []  # the loads that the present step must respect, in date order
        self.situations = set()  # what its steps met that their counts do not show

    def live(self):
        return [row for row in self.rows if row.active and not row.deleted]

    def versions(self, key):
        return [row for row in self.rows if row.key == key]

    def load(self, source, day, allow_stale, full_refresh=False, delete_missing=False):
        self._start(day, allow_stale)
        if self.gives_way(source, allow_stale):
            self.situations.add("gives way")
            return +Counter(stale=len(self.rows))
        counts = Counter()
        if full_refresh:
            counts["deleted"] = self._remove([row for row in self.rows if not self.outlasts(row)])
            self.situations |= {"a refresh keeps later rows"} if self.rows else set()
            self.loads = [load for load in self.loads if load.day <= day or not allow_stale]
        elif delete_missing:
            counts = self._flag({row.key for row in self.live()} - {row[0] for row in source})
        counts += self.write(source, full_refresh)
        self.loads.append(Load(day, source, is_whole=full_refresh or delete_missing, erases=full_refresh))
        return counts

    def delete(self, keys, day, hard_delete, allow_stale):
        self._start(day, allow_stale)
        counts = self._erase(keys) if hard_delete else self._flag(keys)
        self.loads.append(Load(day, deletes=frozenset(keys), erases=hard_delete))
        return +counts

    def gives_way(self, source, allow_stale):
        return False

    def outlasts(self, row):
        """Tell whether a stored row is there on behalf of a later run."""
        return bool(self.later) and row.day > self.day

    def _start(self, day, allow_stale):
        later = sorted((load for load in self.loads if load.day > day), key=lambda load: load.day)
        self.day, self.later = day, [] if allow_stale else later
        if later and allow_stale:
            self.situations.add("a later run overruled")
            self.overruled_until = max(self.overruled_until, later[-1].day)

    def _remove(self, rows):
        self.rows = [row for row in self.rows if row not in rows]
        return len(rows)

    def _erase(self, keys):
        found = [row for row in self.rows if row.key in keys]
        removed = self._remove([row for row in found if not self.outlasts(row)])
        return Counter(deleted=removed, stale=len(found) - removed)

    def _replace(self, rows, source, deletes):
        kept = [Row(key, val, self.day) for key, val, _ in source if not any(key in one.deletes for one in deletes)]
        counts = Counter(deleted=self._remove(rows), inserted=len(kept), stale=len(source) - len(kept))
        self.rows += kept
        if counts["stale"]:
            self.situations.add("a later delete is remembered")
        return counts


class Append(Model):
    def gives_way(self, source, allow_stale):
        return any(load.is_whole for load in self.later)

    def write(self, source, refreshes):
        return self._replace([row for row in self.rows if row.day == self.day], source, self.later)


class Overwrite(Model):
    def _newest(self):
        return next((load for load in reversed(self.later) if load.source is not None), None)

    def gives_way(self, source, allow_stale):
        return self._newest() and (allow_stale is False or self._newest().source != source)

    def outlasts(self, row):
        return bool(self._newest())

    def write(self, source, refreshes):
        deletes = self.later
        if self._newest():
            self.situations.add("an old run of the newest SELECT")
            deletes = itertools.takewhile(lambda load: load.source is None, reversed(self.later))
        return self._replace(self.rows, source, list(deletes))


class Merge(Model):
    def outlasts(self, row):
        has_later_history = self.action == "scd2" and any(map(super().outlasts, self.versions(row.key)))
        return has_later_history or any(load.settles(row.key) for load in self.later)

    def write(self, source, refreshes):
        distinct = {key: val for key, val, _ in source}
        counts = Counter(duplicate=len(source) - len(distinct))
        for key, val in distinct.items():
            counts.update(self._merge(key, val, refreshes))
        return counts

    def _later_deletes(self, key):
        return [load for load in self.later if load.removes(key)]

    def _merge(self, key, val, refreshes):
        versions = self.versions(key)
        current = next((row for row in versions if row.active), None)
        if current and not current.deleted and current.val == val and not refreshes:
            return ["unchanged"]
        if any(load.settles(key) for load in self.later):
            if not versions:
                self.situations.add("a later delete is remembered")
            elif all(row.day <= self.day for row in versions):
                self.situations.add("a later run saw it unchanged")
            return ["stale"]
        if self._later_deletes(key):
            return ["stale"] if self.action == "scd2" else self._write_flagged(current, key, val)
        if versions and (not current or current.deleted):
            self.situations.add("a deleted key returns")
        if current and self.action == "scd1":
            current.val, current.day, current.deleted = val, self.day, False
            return ["updated"]
        self.rows.append(Row(key, val, self.day))
        if current:
            current.active, current.day = False, self.day
        return ["inserted", "updated"] if current else ["inserted"]

    def _write_flagged(self, stored, key, val):
        """Later runs only deleted the key, so its flagged row holds this run's values."""
        was_flagged = stored and stored.deleted
        if was_flagged and stored.val == val:
            return ["stale"]
        self._remove(self.versions(key))
        self.rows.append(Row(key, val, self.day, deleted=True))
        self.situations.add("a flagged row gets other values" if was_flagged else "a late row is written flagged")
        return ["updated" if was_flagged else "deleted"]

    def _erase(self, keys):
        counts = super()._erase(keys)
        counts["stale"] = len({row.key for row in self.rows} & keys)
        return counts

    def _flag(self, keys):
        counts = Counter()
        for row in [row for row in self.live() if row.key in keys]:
            if self._stays_live(row):
                counts["stale"] += 1
            else:
                counts["deleted"] += 1
                row.deleted, row.day, row.active = True, self.day, self.action == "scd1"
                row.ends = self.day
        return counts

    def _stays_live(self, row):
        return self.outlasts(row) or self._later_deletes(row.key)


class Feed(Merge):
    """Its own order decides among its rows. Of later runs, only deletes and refreshes have a say."""

    def outlasts(self, row):
        return self._was_erased(row.key) or any(Model.outlasts(self, other) for other in self.versions(row.key))

    def _later_deletes(self, key):
        return [load for load in self.later if key in load.deletes and not load.erases]

    def _was_erased(self, key):
        return any(load.erases and (load.is_whole or key in load.deletes) for load in self.later)


class Scd1Feed(Feed):
    def write(self, source, refreshes):
        latest = {row[0]: row for row in sorted(source, key=lambda row: row[2])}
        counts = Counter(self._feed(*row) for row in latest.values())
        return counts + Counter(duplicate=len(source) - len(latest))

    def _feed(self, key, val, sequence):
        deletes = val == GONE
        deletion = max((load.day for load in self._later_deletes(key) if load.day >= sequence), default=None)
        if not self.versions(key):
            if self._was_erased(key) or deletion:
                self.situations.add("a later delete is remembered")
            if self._was_erased(key):
                return "stale"
            self.rows.append(Row(key, val, self.day, deletes or bool(deletion), sequence=sequence, ends=deletion))
            return "deleted" if deletes or deletion else "inserted"
        [stored] = self.versions(key)
        if sequence < stored.sequence:
            return "stale"
        if stored.deleted_by_task:
            if sequence == stored.sequence or sequence <= stored.ends:
                self.situations.add("a deleted row again" if sequence == stored.sequence else "a row before a deletion")
                return "stale"
            self.situations.add("a row after a deletion")
        elif (stored.val, stored.sequence) == (val, sequence):
            return "unchanged"
        if stored.deleted and deletion and not self._was_erased(key):
            return "stale"
        outcome = "deleted" if deletes and not stored.deleted else "updated"
        stored.val, stored.sequence, stored.deleted, stored.day = val, sequence, deletes, self.day
        return outcome


class Scd2Feed(Feed):
    def _stays_live(self, row):
        if row.sequence > self.day or self._was_erased(row.key) or self._later_deletes(row.key):
            return True
        # In date order, the delete finds only what earlier runs brought.
        found = [other for other in self.versions(row.key) if not (self.later and other.born > self.day)]
        return not found or max(found, key=lambda other: other.sequence).deleted

    def write(self, source, refreshes):
        counts = Counter(duplicate=len(source) - len(set(source)))
        for key in {row[0] for row in source}:
            counts += self._write_key(key, {sequence: val for other, val, sequence in source if other == key})
        return counts

    def _write_key(self, key, incoming):
        stored = {row.sequence: row for row in self.versions(key)}
        before = {start: (row.val, row.ends, row.deleted) for start, row in stored.items()}
        deletions = {row.sequence: row.ends for row in stored.values() if row.deleted_by_task}
        counts, written = Counter(), set()
        for start, val in incoming.items():
            row = stored.get(start)
            if not row and self._was_erased(key):
                counts["stale"] += 1
                self.situations.add("a later delete is remembered")
                continue
            self._note_deletions(row, start, val, deletions)
            if row and row.val == val:
                counts["unchanged"] += 1
                continue
            counts["deleted" if val == GONE else "updated" if row else "inserted"] += 1
            if not row:
                if any(start < other for other in before):
                    self.situations.add("a late row")
                self.rows.append(row := Row(key, val, self.day, sequence=start, born=self.day))
            row.val, row.day = val, self.day
            written.add(start)
        if written:
            self._lay_out(key, [*deletions.items(), *((0, load.day) for load in self._later_deletes(key))])
        for start, row in stored.items():
            if start not in written and (row.val, row.ends, row.deleted) != before[start]:
                counts["updated"] += 1
                row.day = self.day
        return counts

    def _lay_out(self, key, deletions):
        """End each version at the next one's start, or at a task's deletion if that comes no later."""
        versions = sorted(self.versions(key), key=lambda row: row.sequence)
        for row, next_start in zip(versions, [*(row.sequence for row in versions[1:]), None], strict=True):
            if row.val == GONE or (row.sequence, row.sequence) in deletions:
                row.ends, row.deleted = row.sequence, True
            else:
                deletion = min((end for start, end in deletions if start <= row.sequence < end), default=None)
                row.deleted = deletion is not None and (next_start is None or deletion <= next_start)
                row.ends = deletion if row.deleted else next_start
            row.active = row.ends is None

    def _note_deletions(self, row, start, val, deletions):
        for deleted_start, end in deletions.items():
            if start == deleted_start:
                self.situations.add("a deleted row again" if row.val == val else "a deleted row corrected")
            elif deleted_start < start < end:
                self.situations.add("a feed's delete before a deletion" if val == GONE else "a row before a deletion")
            elif start >= end and not row and val != GONE:
                self.situations.add("a row after a deletion")


MODELS = {
    "overwrite": Overwrite,
    "append": Append,
    "scd1": Merge,
    "scd2": Merge,
    "scd1 feed": Scd1Feed,
    "scd2 feed": Scd2Feed,
}
