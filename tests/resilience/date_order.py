"""What a table holds when each task has run once, in date order. It knows nothing of stale rows or the ledger."""

from dataclasses import dataclass

BAD = "!"  # a value that a check rejects


@dataclass(frozen=True)
class Task:
    """One task of a run. `rows` maps keys to values, which a delete ignores."""

    day: object
    action: str  # "load", "soft_delete" or "hard_delete"
    rows: dict
    writer: int = 0
    window: range | None = None  # the keys that a rolling `where` takes in
    delete_missing: bool = False
    full_refresh: bool = False

    def __str__(self):
        rows = " ".join(f"{key}{value or ''}" for key, value in self.rows.items())
        options = "".join(f" {name}" for name in ("delete_missing", "full_refresh") if getattr(self, name))
        window = f" within {self.window[0]}..{self.window[-1]}" if self.window else ""
        return f"{self.action}_{self.writer}[{rows}]{options}{window}"


@dataclass
class Row:
    value: object
    starts: object
    ends: object = None
    deleted: bool = False


def in_date_order(action, tasks):
    """Return each (writer, key) with its rows, oldest first. Tasks of one day keep the order that they are given in."""
    table = {}
    for task in sorted(tasks, key=lambda task: task.day):
        own = [key for writer, key in table if writer == task.writer and (not task.window or key in task.window)]
        if task.action == "load":
            _load(table, action, task, own)
            continue
        for key in task.rows.keys() & own:
            if task.action == "hard_delete":
                del table[task.writer, key]
            else:
                _flag(table[task.writer, key][-1], task.day)
    return table


def _load(table, action, task, own):
    for key in own:
        if action == "overwrite" or task.full_refresh:
            del table[task.writer, key]
        elif task.delete_missing and key not in task.rows:
            _flag(table[task.writer, key][-1], task.day)
    for key, value in task.rows.items():
        if value == BAD:
            continue
        rows = table.setdefault((task.writer, key), [])
        if action == "scd1":
            rows.clear()
        if action == "scd2" and rows and not rows[-1].deleted:
            if rows[-1].value == value:
                continue
            rows[-1].ends = task.day
        rows.append(Row(value, task.day))


def _flag(row, day):
    if not row.deleted:
        row.deleted, row.ends = True, day
