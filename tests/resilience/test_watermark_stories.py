"""A source that gains late rows and purges old ones, taken by runs that come in any order, repeat, overlap and die."""

import random
from collections import Counter
from functools import partial

import pytest

from tests.resilience.test_any_order import STORIES, Statements, die
from tests.support.processes import FORK, in_parallel
from tests.support.tables import Table, run_of

LOOKBACK, DAYS, KEYS = 2, range(1, 9), range(5)


class Story:
    """A merge's source changes its keys in place. An append's only gains rows, some of them equal."""

    def __init__(self, t, action, rng):
        self.t, self.action, self.rng = t, action, rng
        self.clock, self.source, self.every_row, self.steps = 10, [], [], []

    def arrive(self):
        """Late rows stay within the lookback of all that has come before."""
        self.clock += self.rng.choice([0, 1, 3])
        for _ in range(self.rng.randint(1, 3)):
            row = (len(self.every_row), self.rng.choice("AB"), self.clock - self.rng.randint(0, LOOKBACK))
            if self.action != "append":
                row = (self.rng.choice(KEYS), *row[1:])
                self.source = [other for other in self.source if other[0] != row[0]]
            copies = [row] * (1 + (self.action == "append" and self.rng.random() < 0.2))
            self.source += copies
            self.every_row += copies

    def purge(self):
        """Call it only when every row has been loaded."""
        kept = {row[0] for row in self.source if self.rng.random() < 0.6}
        self.source = [row for row in self.source if row[0] in kept]

    def run(self, number):
        select = self.t.wh.select(self.source, id="integer", val="text", seen="integer")
        task = self.t.task(self.action, select, watermark="seen", lookback=LOOKBACK, create_if_missing=True)
        run_of(number).execute(task)

    def die_in(self, number, statements):
        def child():
            statements.fatal = statements.sent + self.rng.randrange(15, 60)
            self.run(number)
            die()

        process = FORK.Process(target=child)
        process.start()
        process.join()
        assert process.exitcode < 0, "it failed before it could be killed"

    def check(self, *, is_complete):
        found = Counter(self.t.live(self.action, "id, val, seen"))
        latest = self.every_row if self.action == "append" else {row[0]: row for row in self.every_row}.values()
        assert found == Counter(latest) if is_complete else found <= Counter(self.every_row)


def tell(story, statements, days):
    rng, newest = story.rng, 0
    order = sorted(days, key=lambda number: number + rng.uniform(0, 4))
    for place, number in enumerate(order):
        story.arrive()
        how, earlier = rng.choice(["land", "land", "die", "overlap", "clear"]), rng.choice(order[: place + 1])
        story.steps.append((how, number, earlier, list(story.source)))
        if how == "die":
            story.die_in(number, statements)
        if how == "overlap":
            in_parallel(partial(story.run, number), partial(story.run, earlier))
        story.run(number)
        if how == "clear":
            story.run(earlier)
        story.check(is_complete=number > newest)
        if number > newest:
            newest = number
            story.purge()
    story.run(max(days) + 1)
    story.check(is_complete=True)


@pytest.mark.sampled
@pytest.mark.timeout(0)
@pytest.mark.parametrize("action", ["append", "scd1", "scd2"])
def test_no_row_is_lost_or_doubled(request, wh, action, monkeypatch):
    statements, short = Statements(wh, monkeypatch), wh.name == "trino" and not request.config.getoption("thorough")
    for number in range(1 if short else STORIES):
        story = Story(
            Table(wh, f"t{number}"),
            action,
            random.Random(f"{request.config.getoption('sample_seed')} {action} {number}"),
        )
        try:
            tell(story, statements, DAYS[:3] if short else DAYS)
        except Exception as error:
            error.add_note("\n".join(["As (what happened, day, other day, source):", *map(str, story.steps)]))
            raise
