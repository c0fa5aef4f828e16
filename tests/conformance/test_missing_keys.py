import pytest

from airflow_etl_craft.errors import DataError
from tests.support.tables import MERGES, counts, day, run_of

pytestmark = pytest.mark.parametrize("merge", MERGES)
FOUR = [(n, "a") for n in range(4)]


def test_keys_that_a_snapshot_lacks_are_soft_deleted(t, merge):
    t.start(merge, FOUR, delete_missing=True)
    result = t.load(merge, [(0, "a"), (0, "a"), (1, "b"), (9, "a")], delete_missing=True)
    assert counts(result).items() >= {"deleted": 2, "updated": 1, "unchanged": 1, "duplicate": 1}.items()
    assert t.live(merge) == [(0, "a"), (1, "b"), (9, "a")]
    assert t.rows("id", "delete_flag = 'Y'") == [(2,), (3,)]
    with t.unchanged():
        t.load(merge, [(0, "a"), (1, "b"), (9, "a")], delete_missing=True)


def test_a_broken_source_cannot_wipe_the_table(t, merge):
    t.start(merge, FOUR)
    with t.refuses(r"lacks 3 of 4 live keys \(75%\).*max_missing=0.5", DataError):
        t.load(merge, [(0, "changed"), (7, "new")], delete_missing=True)
    with t.refuses("lacks 4 of 4"):
        t.load(merge, [], delete_missing=True)
    assert counts(t.load(merge, [], delete_missing=True, max_missing=1)) == {"deleted": 4}


def test_an_old_run_deletes_nothing_that_a_later_run_wrote(t, merge):
    t.start(merge, FOUR[:2], run_of(4), delete_missing=True)
    t.load(merge, FOUR, run_of(5), delete_missing=True)
    with t.unchanged():
        assert counts(t.load(merge, FOUR[:2], run_of(4), delete_missing=True)) == {"unchanged": 2, "stale": 2}


def test_a_missing_key_ends_when_the_snapshot_was_taken(t, merge):
    timed = [{"effective_at": day(n)} if merge == "scd2" else {} for n in (1, 2)]
    t.start(merge, FOUR, **timed[0])
    t.load(merge, FOUR[1:], run_of(300), delete_missing=True, **timed[1])
    column, expected = ("valid_to", day(2)) if merge == "scd2" else ("run_date", day(300))
    assert t.rows(f"id, {column}", "delete_flag = 'Y'") == [(0, expected)]
