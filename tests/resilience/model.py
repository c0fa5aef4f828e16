"""What the docs say each action does to one writer's rows, in plain Python. Times are day numbers."""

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
    ends: int | None = None  # in an SCD2 feed

    @property
    def deleted_by_task(self):
        return self.deleted and self.val != GONE


class Model:
    """Overwrite and append. `load` takes (key, val, sequence) rows; it and `delete` return the counts above zero."""

    def __init__(self, action):
        self.action = action
        self.rows = []
        self.situations = set()  # what its steps met that their counts do not show

    def live(self):
        return [row for row in self.rows if row.active and not row.deleted]

    def versions(self, key):
        return [row for row in self.rows if row.key == key]

    def load(self, source, day, full_refresh=False, **options):
        counts = Counter()
        if full_refresh or self.action == "overwrite":
            counts["deleted"], self.rows = len(self.rows), []
        return +(counts + self.write(source, day, **options))

    def write(self, source, day):
        replaced = sum(row.day == day for row in self.rows)
        self.rows = [row for row in self.rows if row.day != day] + [Row(key, val, day) for key, val, _ in source]
        return Counter(inserted=len(source), deleted=replaced)

    def delete(self, keys, day, hard_delete, allow_stale):
        found = sum(row.key in keys for row in self.rows)
        self.rows = [row for row in self.rows if row.key not in keys]
        return +Counter(deleted=found)


class Merge(Model):
    def write(self, source, day, allow_stale, delete_missing):
        distinct = {key: val for key, val, _ in source}
        counts = Counter(duplicate=len(source) - len(distinct))
        if delete_missing:
            counts += self.delete({row.key for row in self.live()} - set(distinct), day, False, allow_stale)
        for key, val in distinct.items():
            counts.update(self._merge(key, val, day, allow_stale))
        return counts

    def _merge(self, key, val, day, allow_stale):
        versions = self.versions(key)
        current = next((row for row in versions if row.active), None)
        if current and not current.deleted and current.val == val:
            return ["unchanged"]
        if any(row.day > day for row in ([current] if current else versions)):
            if not allow_stale:
                return ["stale"]
            self.situations.add("a later run overruled")
        if versions and (not current or current.deleted):
            self.situations.add("a deleted key returns")
        if current and self.action == "scd1":
            current.val, current.day, current.deleted = val, day, False
            return ["updated"]
        self.rows.append(Row(key, val, day))
        if current:
            current.active, current.day = False, day
        return ["inserted", "updated"] if current else ["inserted"]

    def delete(self, keys, day, hard_delete, allow_stale, effective_at=None):
        counts = Counter()
        for key in keys:
            found = [row for row in (self.rows if hard_delete else self.live()) if row.key == key]
            starts_later = effective_at and any(row.sequence > effective_at for row in found)
            if starts_later or (not allow_stale and any(row.day > day for row in found)):
                counts["stale"] += 1
                continue
            counts["deleted"] += len(found)
            if hard_delete:
                self.rows = [row for row in self.rows if row.key != key]
            for row in found:
                row.deleted, row.day, row.active, row.ends = True, day, self.action == "scd1", effective_at
        return +counts


class Scd1Feed(Merge):
    def write(self, source, day):
        latest = {row[0]: row for row in sorted(source, key=lambda row: row[2])}
        counts = Counter(self._feed(*row, day) for row in latest.values())
        return counts + Counter(duplicate=len(source) - len(latest))

    def _feed(self, key, val, sequence, day):
        deletes = val == GONE
        if not self.versions(key):
            self.rows.append(Row(key, val, day, deletes, sequence=sequence))
            return "deleted" if deletes else "inserted"
        [stored] = self.versions(key)
        if sequence < stored.sequence:
            return "stale"
        if stored.deleted_by_task:
            if sequence == stored.sequence or sequence <= stored.day:
                self.situations.add("a deleted row again" if sequence == stored.sequence else "a row before a deletion")
                return "stale"
            self.situations.add("a row after a deletion")
        elif (stored.val, stored.sequence) == (val, sequence):
            return "unchanged"
        outcome = "deleted" if deletes and not stored.deleted else "updated"
        stored.val, stored.sequence, stored.deleted, stored.day = val, sequence, deletes, day
        return outcome


class Scd2Feed(Merge):
    def write(self, source, day):
        counts = Counter(duplicate=len(source) - len(set(source)))
        for key in {row[0] for row in source}:
            counts += self._write_key(key, {sequence: val for other, val, sequence in source if other == key}, day)
        return counts

    def _write_key(self, key, incoming, day):
        stored = {row.sequence: row for row in self.versions(key)}
        before = {start: (row.val, row.ends, row.deleted) for start, row in stored.items()}
        deletions = {row.sequence: row.ends for row in stored.values() if row.deleted_by_task}
        counts, written = Counter(), set()
        for start, val in incoming.items():
            row = stored.get(start)
            self._note_deletions(row, start, val, deletions)
            if row and row.val == val:
                counts["unchanged"] += 1
                continue
            counts["deleted" if val == GONE else "updated" if row else "inserted"] += 1
            if not row:
                if any(start < other for other in before):
                    self.situations.add("a late row")
                self.rows.append(row := Row(key, val, day, sequence=start))
            row.val, row.day = val, day
            written.add(start)
        self._lay_out(key, deletions)
        for start, row in stored.items():
            if start not in written and (row.val, row.ends, row.deleted) != before[start]:
                counts["updated"] += 1
                row.day = day
        return counts

    def _lay_out(self, key, deletions):
        """End each version at the next one's start, or at a task's deletion if that comes no later."""
        versions = sorted(self.versions(key), key=lambda row: row.sequence)
        for row, next_start in zip(versions, [*(row.sequence for row in versions[1:]), None], strict=True):
            if row.val == GONE or deletions.get(row.sequence) == row.sequence:
                row.ends, row.deleted = row.sequence, True
            else:
                deletion = min((end for start, end in deletions.items() if start <= row.sequence < end), default=None)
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
    "overwrite": Model,
    "append": Model,
    "scd1": Merge,
    "scd2": Merge,
    "scd1 feed": Scd1Feed,
    "scd2 feed": Scd2Feed,
}
