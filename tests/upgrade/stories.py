"""The life of each kind of table: what an earlier release loaded, what today's code loads, and the rows at the end."""

from dataclasses import dataclass, field

FLAGGED = "delete_flag"
VERSIONED = "active_flag, delete_flag, valid_from, valid_to"
FEED = {"sequence_column": "seen", "delete_when": "val = 'D'"}


@dataclass
class Step:
    """One task run. A row is (id, val), and in a feed also the day that it was seen."""

    action: str
    day: int
    rows: list
    arguments: dict = field(default_factory=dict)
    retried: bool = True  # by today's code, if the earlier release ran it


@dataclass
class Story:
    """An expected row is (id, val, the day of the run that wrote it last, *columns), with days for times."""

    before: list
    after: list
    expected: list
    columns: str = ""
    legacy: list = field(default_factory=list)  # rows of a plain table, which the earlier release adopts first


def scd2(day, rows, **arguments):
    return Step("scd2", day, rows, {"effective_at": "{{ ds }}", **arguments})


def soft_delete(day, key):
    return Step("delete", day, [(key, None)], {"effective_at": "{{ ds }}"})


def hard_delete(day, key):
    return Step("delete", day, [(key, None)], {"hard_delete": True})


FIRST, SECOND, THIRD = [(1, "a"), (2, "b"), (3, "c")], [(1, "a"), (2, "B")], [(1, "a"), (3, "C"), (4, "d")]
CHANGES = [(1, "a", 1), (1, "c", 3), (2, "b", 1), (2, "D", 3), (3, "e", 1)]

STORIES = {
    "create": Story([Step("create", 1, FIRST)], [Step("create", 2, SECOND)], [(1, "a", 2), (2, "B", 2)]),
    "overwrite": Story([Step("overwrite", 1, FIRST)], [Step("overwrite", 2, SECOND)], [(1, "a", 2), (2, "B", 2)]),
    "append": Story(
        [Step("append", 1, [(1, "a"), (1, "a")]), Step("append", 2, [(2, "b")])],
        [Step("append", 3, [(1, "a")]), Step("append", 2, [(2, "reloaded")])],
        [(1, "a", 1), (1, "a", 1), (1, "a", 3), (2, "reloaded", 2)],
    ),
    "scd1": Story(
        [Step("scd1", 1, FIRST), Step("scd1", 2, SECOND)],
        [Step("scd1", 3, THIRD)],
        [(1, "a", 1, "N"), (2, "B", 2, "N"), (3, "C", 3, "N"), (4, "d", 3, "N")],
        FLAGGED,
    ),
    "scd2": Story(
        [scd2(1, FIRST), scd2(2, SECOND)],
        [scd2(3, THIRD, delete_missing=True)],
        [
            (1, "a", 1, "Y", "N", 1, None),
            (2, "b", 2, "N", "N", 1, 2),
            (2, "B", 3, "N", "Y", 2, 3),
            (3, "c", 3, "N", "N", 1, 3),
            (3, "C", 3, "Y", "N", 3, None),
            (4, "d", 3, "Y", "N", 3, None),
        ],
        VERSIONED,
    ),
    "scd1 feed": Story(
        [Step("scd1", 4, CHANGES, FEED)],
        [Step("scd1", 5, [(1, "late", 2), (2, "late", 2), (3, "f", 4)], FEED)],
        [(1, "c", 4, "N", 3), (2, "D", 4, "Y", 3), (3, "f", 5, "N", 4)],
        f"{FLAGGED}, seen",
    ),
    "scd2 feed": Story(
        [Step("scd2", 4, CHANGES, FEED)],
        [Step("scd2", 5, [(1, "late", 2), (2, "back", 4)], FEED)],
        [
            (1, "a", 5, "N", "N", 1, 2),
            (1, "late", 5, "N", "N", 2, 3),
            (1, "c", 4, "Y", "N", 3, None),
            (2, "b", 4, "N", "N", 1, 3),
            (2, "D", 4, "N", "Y", 3, 3),
            (2, "back", 5, "Y", "N", 4, None),
            (3, "e", 4, "Y", "N", 1, None),
        ],
        VERSIONED,
    ),
    "scd1 soft delete": Story(
        [Step("scd1", 1, FIRST), soft_delete(2, 2), soft_delete(3, 3)],
        [Step("scd1", 4, [(3, "c")]), soft_delete(5, 1)],
        [(1, "a", 5, "Y"), (2, "b", 2, "Y"), (3, "c", 4, "N")],
        FLAGGED,
    ),
    "scd2 soft delete": Story(
        [scd2(1, SECOND), soft_delete(2, 2)],
        [scd2(3, SECOND), soft_delete(4, 1)],
        [(1, "a", 4, "N", "Y", 1, 4), (2, "B", 2, "N", "Y", 1, 2), (2, "B", 3, "Y", "N", 3, None)],
        VERSIONED,
    ),
    "scd2 feed with a soft delete": Story(
        [Step("scd2", 1, [(1, "a", 1)], FEED), soft_delete(3, 1)],
        [Step("scd2", 4, [(1, "late", 2)], FEED)],
        [(1, "a", 4, "N", "N", 1, 2), (1, "late", 4, "N", "Y", 2, 3)],
        VERSIONED,
    ),
    "hard delete": Story(
        # A hard delete leaves no stamp, so a retry of the load would bring its key back.
        [Step("scd1", 1, FIRST, retried=False), hard_delete(2, 2)],
        [hard_delete(3, 3), Step("scd1", 4, SECOND)],
        [(1, "a", 1, "N"), (2, "B", 4, "N")],
        FLAGGED,
    ),
    "adopted": Story(
        [Step("scd2", 1, SECOND)],
        [Step("scd2", 2, THIRD)],
        [
            (1, "a", None, "Y", "N"),
            (2, "b", 1, "N", "N"),
            (2, "B", 1, "Y", "N"),
            (3, "c", 2, "N", "N"),
            (3, "C", 2, "Y", "N"),
            (4, "d", 2, "Y", "N"),
        ],
        "active_flag, delete_flag",
        legacy=FIRST,
    ),
}
