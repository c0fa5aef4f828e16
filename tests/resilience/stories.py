"""Random stories: a few dated runs, and a disorderly way for them to land."""

from dataclasses import dataclass

from tests.resilience.date_order import BAD, Task

FIRST_DAY, KEYS, KEYS_A_DAY = 2, range(6), 2
SOURCES = ("steady snapshots", "snapshots", "delete_missing snapshots", "deltas", "lookback")


@dataclass(frozen=True)
class Kind:
    action: str
    effective_at: bool = False
    rolling: bool = False  # each run's `where` takes in its own day and the two before
    rejects: bool = False
    first_valid_from: bool = False

    @property
    def deletes(self):
        return {"overwrite": (), "append": ("hard_delete",)}.get(self.action, ("soft_delete", "hard_delete"))


@dataclass(frozen=True)
class Landing:
    """One run lands, two land at once, or one dies in a task. Its retry starts at that task."""

    how: str  # "land", "overlap", "die" or "retry"
    days: tuple
    task: int = 0
    after: float = 0  # the part of the task's statements that is sent before it dies

    def __str__(self):
        where = f" in task {self.task} at {self.after:.0%}" if self.how == "die" else ""
        return f"{self.how} {'+'.join(map(str, self.days))}{where}"


def tell_story(rng, kind, writers, length):
    """Return each day's tasks."""
    runs = {day: [] for day in range(FIRST_DAY, FIRST_DAY + length)}
    for writer in range(writers):
        sources = rng.choice([*([source] for source in SOURCES), SOURCES, SOURCES])
        for tasks in _one_writers_runs(rng, kind, writer, runs, sources):
            if writer == 0 or rng.random() < 0.7:
                runs[tasks[0].day] += tasks
    return runs


def _one_writers_runs(rng, kind, writer, days, sources):
    values, held, changed_on = rng.choice(["AB", "ABC"]) + BAD * kind.rejects, {}, {}
    for day in days:
        source = rng.choice(sources)
        window = range((day - 2) * KEYS_A_DAY, (day + 1) * KEYS_A_DAY) if kind.rolling else None
        keys = window or KEYS
        for key in keys:
            if source != "steady snapshots" and rng.random() < 0.2:
                held.pop(key, None)
            elif rng.random() < (0.4 if key in held else 0.7):
                held[key], changed_on[key] = rng.choice(values), day
        since = {"deltas": day, "lookback": day - 2}.get(source, 0)
        rows = {key: held[key] for key in keys if key in held and changed_on[key] >= since}
        if kind.action == "overwrite":
            rows = {key: f"{value}{day}" for key, value in rows.items()}
        delete_missing = source == "delete_missing snapshots" and kind.action in ("scd1", "scd2")
        full_refresh = kind.action != "overwrite" and rng.random() < 0.08
        tasks = [Task(day, "load", rows, writer, window, delete_missing, full_refresh)]
        if kind.deletes and rng.random() < 0.4:
            doomed = dict.fromkeys(sorted(rng.sample(keys, rng.randint(1, 3))))
            tasks = [*tasks[: rng.random() < 0.7], Task(day, rng.choice(kind.deletes), doomed, writer, window)]
        yield tasks


def plan_landings(rng, runs, repeats):
    """Land each run at least once. At most one run at a time is dead, and it does not run again before its retry."""
    waiting = [*runs, *rng.choices(list(runs), k=repeats)]
    rng.shuffle(waiting)
    landings, dead = [], None
    while waiting or dead:
        if dead and (not waiting or waiting[-1] in dead.days or rng.random() < 0.4):
            landings.append(Landing("retry", dead.days, dead.task))
            dead = None
            continue
        day, luck = waiting.pop(), rng.random()
        if luck < 0.2 and not dead:
            # Beyond 100%, it dies when the task has done all its work.
            dead = Landing("die", (day,), rng.randrange(len(runs[day])), rng.uniform(0.3, 1.2))
            landings.append(dead)
        elif luck > 0.8 and waiting and waiting[-1] not in (day, *(dead.days if dead else ())):
            landings.append(Landing("overlap", (day, waiting.pop())))
        else:
            landings.append(Landing("land", (day,)))
    return landings
