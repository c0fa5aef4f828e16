"""A late merge whose source repeats a row asks the ledger like any other."""

import pytest

from tests.support.tables import MERGES, counts, run_of


@pytest.mark.parametrize("merge", MERGES)
def test_a_late_merge_may_repeat_a_row(t, merge):
    t.start(merge, [(1, "a"), (2, "a")], run_of(1))
    t.load("delete", [(3, None)], run_of(3), hard_delete=True)
    result = t.load(merge, [(1, "b"), (1, "b"), (3, "b")], run_of(2))
    assert (counts(result)["duplicate"], counts(result)["stale"]) == (1, 1)
    assert t.live(merge) == [(1, "b"), (2, "a")]
