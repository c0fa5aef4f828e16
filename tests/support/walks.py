"""Random steps for the state machine, steered towards whatever has not happened yet."""

from dataclasses import dataclass, replace

from tests.resilience.model import GONE, MODELS

KEYS, DAYS, VALUES = range(3), range(1, 7), ("a", "b", GONE, None)
DRAWS_FOR_A_STEP = 60

EVERY_KIND = {"inserted", "deleted", "retry", "dry run", "failed check", "hard delete"}
EVERY_MERGE = EVERY_KIND | {"updated", "unchanged", "duplicate", "old rerun", "refresh", "soft delete", "stale delete"}
EVERY_FEED = EVERY_MERGE | {"a deleted row again", "a row before a deletion", "a row after a deletion"}
OUTCOMES = {
    "overwrite": EVERY_KIND | {"old rerun"},
    "append": EVERY_KIND | {"old rerun", "refresh"},
    "scd1": EVERY_MERGE | {"stale", "a later run overruled", "a deleted key returns"},
    "scd2": EVERY_MERGE | {"stale", "a later run overruled", "a deleted key returns"},
    "scd1 feed": EVERY_FEED | {"stale"},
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
    repeats: str | None = None  # "retry" or "old rerun"

    @property
    def fails(self):
        return self.checked and any(val is None for _, val, _ in self.rows)


def _progress_to_a_deletion(model):
    """Say how near a feed is to having a task's deletion with free days on both sides. By chance that is rare."""
    if any(row.deleted_by_task and row.sequence + 1 < (row.ends or row.day) < DAYS[-1] for row in model.rows):
        return 2
    return int(any(row.sequence + 2 < DAYS[-1] for row in model.live()))


class Walk:
    """The steps on one table so far, and each writer's rows after them."""

    def __init__(self, kind, writers, rng):
        self.kind, self.rng = kind, rng
        self.action, self.is_feed = kind.split()[0], kind.endswith("feed")
        self.models = [MODELS[kind](self.action) for _ in range(writers)]
        self.steps, self.seen = [], set()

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
            drawn.append((_progress_to_a_deletion(model) if prepares else 0, step))
        return max(drawn, key=lambda pair: pair[0])[1]

    def take(self, step):
        """Apply a step to the model. Return its counts, and how many rows it reports in the table."""
        model, counts, outcomes = self._try(step)
        size = len(model.rows) + self._others_rows(step)
        if not step.dry_run:
            self.models[step.writer] = model
        self.steps.append(step)
        self.seen |= outcomes
        return counts, size

    def _others_rows(self, step):
        return sum(len(model.rows) for writer, model in enumerate(self.models) if writer != step.writer)

    def _try(self, step):
        """Return the writer's model after a step, its counts and its outcomes. Only real work makes an outcome."""
        before = self.models[step.writer]
        if step.fails:
            return before, None, {"failed check"} if before.rows else set()
        model = MODELS[self.kind](self.action)
        model.rows = [replace(row) for row in before.rows]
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
        if counts and step.repeats == "retry":
            outcomes.add("retry")
        if counts and step.repeats == "old rerun" and any(row.day > step.day for row in before.rows):
            outcomes.add("old rerun")
        if writes and before.rows and self._others_rows(step):
            outcomes.add(BESIDE_ANOTHER_WRITER)
        return model, counts, outcomes

    def _draw(self):
        kind = self.rng.choices(["load", "delete", "retry", "old rerun"], [11, 5, 2, 2])[0] if self.steps else "load"
        if kind in ("retry", "old rerun"):
            return replace(self.steps[-1] if kind == "retry" else self.rng.choice(self.steps), repeats=kind)
        rows, options = self._load() if kind == "load" else self._delete()
        writer, day = self.rng.randrange(len(self.models)), self.rng.choice(DAYS)
        checked = kind == "load" and self._one_in(6)
        return Step(writer, day, rows, options, kind == "delete", self._one_in(10), checked)

    def _load(self):
        size = 0 if self._one_in(12) else self.rng.randint(1, 5)
        rows = [(self.rng.choice(KEYS), self.rng.choice(VALUES), self.rng.choice(DAYS)) for _ in range(size)]
        options = {} if self.action == "overwrite" else {"full_refresh": self._one_in(10)}
        if self.is_feed:
            rows = list({(row[0], row[2]): row for row in rows}.values())
        elif self.action.startswith("scd"):
            rows = list({row[0]: row for row in rows}.values())
            options |= {"allow_stale": self._one_in(4), "delete_missing": self._one_in(3)}
        return rows + rows[: self._one_in(5)], options

    def _delete(self):
        hard = not self.action.startswith("scd") or self._one_in(5)
        options = {"hard_delete": hard, "allow_stale": self._one_in(3)}
        if self.kind == "scd2 feed" and not hard:
            options["effective_at"] = self.rng.choice(DAYS)
        return [(key, None, 1) for key in self.rng.sample(KEYS, self.rng.randint(0, len(KEYS)))], options

    def _one_in(self, chances):
        return self.rng.randrange(chances) == 0
