"""Random steps for the state machine, steered towards whatever has not happened yet."""

from dataclasses import dataclass, replace

from tests.resilience.model import GONE, MODELS

KEYS, VALUES = range(3), ("a", "b", GONE, None)
DRAWS_FOR_A_STEP = 60
# Dates are drawn from a window that moves on, or the runs of its last day would soon make every other step stale.
DAYS_IN_VIEW, STEPS_A_DAY = 6, 4

EVERY_KIND = {"inserted", "deleted", "stale", "retry", "changed retry", "old rerun", "dry run", "failed check"}
EVERY_KIND |= {"hard delete", "stale delete", "a later run overruled", "a later delete is remembered"}
EVERY_MERGE = EVERY_KIND | {"updated", "unchanged", "duplicate", "refresh", "soft delete"}
EVERY_SNAPSHOT = EVERY_MERGE | {"a deleted key returns", "a later run saw it unchanged", "a refresh keeps later rows"}
EVERY_FEED = EVERY_MERGE | {"a deleted row again", "a row before a deletion", "a row after a deletion"}
OUTCOMES = {
    "overwrite": EVERY_KIND | {"gives way", "an old run of the newest SELECT"},
    "append": EVERY_KIND | {"gives way", "refresh", "a refresh keeps later rows"},
    "scd1": EVERY_SNAPSHOT | {"a late row is written flagged", "a flagged row gets other values"},
    "scd2": EVERY_SNAPSHOT,
    "scd1 feed": EVERY_FEED,
    "scd2 feed": EVERY_FEED | {"a late row", "a deleted row corrected", "a feed's delete before a deletion"},
}
AROUND_A_DELETION = {"a row before a deletion", "a row after a deletion", "a feed's delete before a deletion"}
BESIDE_ANOTHER_WRITER = "a write beside another writer's rows"


@dataclass(frozen=True)
class Step:
    """One task run: a load, or a delete of its rows' keys."""

    writer: int
    day: int
    rows: list  # of (key, val, sequence)
    options: dict  # for the model, named as the operator names them
    deletes: bool = False
    dry_run: bool = False
    checked: bool = False  # that val is not NULL
    repeats: str | None = None  # "retry", "changed retry" or "old rerun"

    @property
    def fails(self):
        return self.checked and any(val is None for _, val, _ in self.rows)


def _progress_to_a_deletion(model, days):
    """Say how near a feed is to having a task's deletion with free days on both sides. By chance that is rare."""
    if any(row.deleted_by_task and max(row.sequence + 1, days[0]) < row.ends < days[-1] for row in model.rows):
        return 2
    return int(any(row.sequence + 2 < days[-1] for row in model.live()))


class Walk:
    """The steps on one table so far, and each writer's rows after them."""

    def __init__(self, kind, writers, rng):
        self.kind, self.rng = kind, rng
        self.action, self.is_feed = kind.split()[0], kind.endswith("feed")
        self.models = [MODELS[kind](self.action) for _ in range(writers)]
        self.steps, self.seen = [], set()

    @property
    def days(self):
        first = 1 + len(self.steps) // STEPS_A_DAY
        return range(first, first + DAYS_IN_VIEW)

    def next_step(self, wanted):
        """Draw steps until one would show a wanted outcome. If none does, take the one that prepares best."""
        unseen, drawn = wanted - self.seen, []
        if not unseen:
            return self._draw()
        for _ in range(DRAWS_FOR_A_STEP):
            step = self._draw()
            model, _, outcomes = self._try(step)
            if outcomes & unseen:
                return step
            prepares = unseen & AROUND_A_DELETION and not step.dry_run
            drawn.append((_progress_to_a_deletion(model, self.days) if prepares else 0, step))
        return max(drawn, key=lambda pair: pair[0])[1]

    def take(self, step):
        """Apply a step to the model. Return its counts, and how many rows it reports in the source and in the table."""
        model, counts, outcomes = self._try(step)
        size = len(model.rows) + self._others_rows(step)
        if not step.dry_run:
            self.models[step.writer] = model
        self.steps.append(step)
        self.seen |= outcomes
        return counts, None if counts is None or "gives way" in model.situations else len(step.rows), size

    def _others_rows(self, step):
        return sum(len(model.rows) for writer, model in enumerate(self.models) if writer != step.writer)

    def _try(self, step):
        """Return the writer's model after a step, its counts and its outcomes. Only real work makes an outcome."""
        before = self.models[step.writer]
        if step.fails:
            return before, None, {"failed check"} if before.rows else set()
        model = MODELS[self.kind](self.action)
        model.rows, model.loads = [replace(row) for row in before.rows], list(before.loads)
        model.overruled_until = before.overruled_until
        if step.deletes:
            counts = model.delete({row[0] for row in step.rows}, step.day, **step.options)
            names = {
                "deleted": "hard delete" if step.options["hard_delete"] else "soft delete",
                "stale": "stale delete",
            }
            outcomes = {names[name] for name in counts}
        else:
            counts = model.load(step.rows, step.day, **step.options)
            outcomes = set(counts) | model.situations
            if step.options.get("full_refresh") and before.rows:
                outcomes = outcomes - {"deleted"} | {"refresh"}
        writes = model.rows != before.rows
        if step.dry_run:
            return model, counts, {"dry run"} if writes and before.rows else set()
        if not writes:
            outcomes.discard("a later run overruled")
        if counts and step.repeats in ("retry", "changed retry"):
            outcomes.add(step.repeats)
        if counts and step.repeats == "old rerun" and any(row.day > step.day for row in before.rows):
            outcomes.add("old rerun")
        if writes and before.rows and self._others_rows(step):
            outcomes.add(BESIDE_ANOTHER_WRITER)
        return model, counts, outcomes

    def _draw(self):
        while not self._has_a_meaning(step := self._draw_any()):
            pass
        return step

    def _has_a_meaning(self, step):
        """Leave out the steps whose outcome the docs do not fix, or that test_late_corners.py has to itself."""
        options, model = step.options, self.models[step.writer]
        if not (later := [load for load in model.loads if load.day > step.day]):
            return True
        if self.action in ("overwrite", "append") and step.deletes and not options["allow_stale"]:
            # An old run may have put back rows that a later one removed. Either may be said to own them.
            keys = {row.key for row in model.rows if row.day <= step.day}
            overwritten = self.action == "overwrite" and any(load.source is not None for load in later)
            return not any(overwritten or load.removes(key) for key in keys for load in later)
        if self.kind == "scd1 feed" and options.get("hard_delete") and not options["allow_stale"]:
            # A feed does not record its keys, so a flagged row does not tell which run gave it its values.
            return not any(row.deleted and row.day > step.day for key, *_ in step.rows for row in model.versions(key))
        if self.is_feed:  # an old refresh would have to say which of a key's rows are the later runs'
            return options["allow_stale"] or not options.get("full_refresh")
        # Once an old run has taken away a key's current row regardless, later runs' word on it may or may not count.
        if self.action == "scd2":
            return options["allow_stale"] or step.day >= model.overruled_until
        return not (self.action == "scd1" and options["allow_stale"] and options.get("hard_delete"))

    def _draw_any(self):
        kinds = {"load": 11, "delete": 5, "retry": 1, "changed retry": 1, "old rerun": 2}
        kind = self.rng.choices([*kinds], [*kinds.values()])[0] if self.steps else "load"
        if kind in ("retry", "old rerun"):
            return replace(self.steps[-1] if kind == "retry" else self.rng.choice(self.steps), repeats=kind)
        if kind == "changed retry":
            rows, _ = self._delete() if self.steps[-1].deletes else self._load()
            return replace(self.steps[-1], rows=rows, repeats=kind)
        rows, options = self._load() if kind == "load" else self._delete()
        writer, day = self.rng.randrange(len(self.models)), self.rng.choice(self.days)
        if kind == "load" and self.action == "overwrite" and self._one_in(3):
            loaded = [load.source for load in self.models[writer].loads if load.source is not None]
            rows = self.rng.choice(loaded or [rows])
        checked = kind == "load" and self._one_in(6)
        return Step(writer, day, rows, options, kind == "delete", self._one_in(10), checked)

    def _load(self):
        size = 0 if self._one_in(12) else self.rng.randint(1, 5)
        sequences = self.days if self.is_feed else [None]
        rows = [(self.rng.choice(KEYS), self.rng.choice(VALUES), self.rng.choice(sequences)) for _ in range(size)]
        options = {"allow_stale": self._one_in(5)}
        if self.action == "overwrite":  # where False is not the default
            options["allow_stale"] = self.rng.choice([None, None, None, True, False])
        else:
            options["full_refresh"] = self._one_in(10)
        if self.is_feed:
            rows = list({(row[0], row[2]): row for row in rows}.values())
        elif self.action.startswith("scd"):
            rows = list({row[0]: row for row in rows}.values())
            options["delete_missing"] = self._one_in(3)
        return rows + rows[: self._one_in(5)], options

    def _delete(self):
        hard = not self.action.startswith("scd") or self._one_in(5)
        options = {"hard_delete": hard, "allow_stale": self._one_in(3)}
        return [(key, None, 1) for key in self.rng.sample(KEYS, self.rng.randint(0, len(KEYS)))], options

    def _one_in(self, chances):
        return self.rng.randrange(chances) == 0
