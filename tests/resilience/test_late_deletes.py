"""An old delete spares what later runs loaded, even where the rows' stamps do not show those runs."""

from tests.support.tables import counts, day, run_of


def feed(t, number, val, seen):
    select = t.wh.select([(1, val, day(seen))], id="integer", val="text", seen="instant")
    return t.start("scd1", select, run_of(number), sequence_column="seen", delete_when="val = 'gone'")


def test_an_old_hard_delete_spares_a_later_feeds_own_delete(t):
    feed(t, 3, "gone", seen=3)
    t.load("delete", [(1, None)], run_of(2), hard_delete=True)
    feed(t, 4, "from before the feed's delete", seen=1)
    assert t.rows("val, delete_flag") == [("gone", "Y")]


def test_an_old_delete_spares_a_later_overwrites_rows_after_an_old_run_has_reloaded_them(t):
    t.start("overwrite", [(1, "a")], run_of(3))
    t.load("overwrite", [(1, "a")], run_of(1))
    assert counts(t.load("delete", [(1, None)], run_of(2), hard_delete=True)) == {"stale": 1}
    assert t.rows() == [(1, "a")]
