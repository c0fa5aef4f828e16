import pendulum
import pytest

from tests.support.tables import MERGES, counts, day, run_of

both_merges = pytest.mark.parametrize("merge", MERGES)


@pytest.mark.unsampled
def test_scd1_updates_in_place_and_stamps_only_what_it_writes(t):
    before = pendulum.now()
    t.start("scd1", [(1, "a"), (2, "b")], run_of(1))
    untouched, [first] = t.everything("id = 1"), t.rows("row_id, create_date, task_run_id", "id = 2")
    result = t.load("scd1", [(1, "a"), (2, "B"), (3, "c")], run_of(2))
    assert counts(result) == {"inserted": 1, "updated": 1, "unchanged": 1}
    assert (result["source_rows"], result["target_rows"]) == (3, 3)
    assert t.rows("id, val, delete_flag, pipeline_run_id, run_date") == [
        (1, "a", "N", "day_1", day(1)),
        (2, "B", "N", "day_2", day(2)),
        (3, "c", "N", "day_2", day(2)),
    ]
    assert t.everything("id = 1") == untouched
    [(row_id, created, task_run_id, updated)] = t.rows("row_id, create_date, task_run_id, update_date", "id = 2")
    assert (row_id, created) == first[:2]
    assert task_run_id != first[2]
    assert before < created < updated < pendulum.now()
    assert t.rows("create_date, update_date", "id = 3") == [(updated, updated)]
    assert set(t.rows("created_by, updated_by")) == set(t.wh.sql("SELECT current_user, current_user"))
    assert len(set(t.rows("row_id"))) == 3


def test_scd2_keeps_every_version_in_order(t):
    t.set_up("scd2")
    results = [counts(t.load("scd2", [(1, val), (2, "same")])) for val in "ABAA"]
    changed = {"inserted": 1, "updated": 1, "unchanged": 1}
    assert results == [{"inserted": 2}, changed, changed, {"unchanged": 2}]
    assert t.history() == [(1, "A", "NN"), (1, "B", "NN"), (1, "A", "YN"), (2, "same", "YN")]
    first, second, third = t.rows("valid_from, valid_to", "id = 1")
    assert first[0] < first[1] == second[0] < second[1] == third[0]
    assert len(set(t.rows("row_id"))) == 4


def test_scd2_versions_start_at_effective_at(t):
    t.start("scd2", [(1, "a")], run_of(1), effective_at="{{ ds }}")
    t.load("scd2", [(1, "b")], effective_at="2027-01-05T09:00:00+09:00")
    assert t.rows("val, valid_from, valid_to") == [("a", day(1), day(5)), ("b", day(5), None)]
    assert counts(t.load("scd2", [(1, "late")], effective_at=day(3), allow_stale=True)) == {"inserted": 1, "updated": 1}
    assert t.rows("valid_from, valid_to, val") == [(day(1), day(3), "a"), (day(3), day(5), "late"), (day(5), None, "b")]


def test_scd2_never_ends_a_version_before_it_starts(t):
    future = pendulum.now().add(years=1).start_of("day")
    t.start("scd2", [(1, "a")], effective_at=future)
    t.load("scd2", [(1, "b")])
    t.load("delete", [(1, None)])
    t.load("scd2", [(1, "c")])
    assert t.rows("val, valid_from, valid_to") == [("a", future, future), ("b", future, future), ("c", future, None)]


def test_scd2_gives_a_key_without_an_active_version_a_new_one(t, wh):
    t.start("scd2", [(1, "a")])
    wh.sql(f"UPDATE {t.name} SET active_flag = 'N', valid_to = valid_from")
    assert counts(t.load("scd2", [(1, "a")])) == {"inserted": 1}
    assert t.history() == [(1, "a", "NN"), (1, "a", "YN")]


def test_scd2_keeps_nulls_and_preserve_target_keeps_values(t, wh):
    t.start("scd2", [(1, None)])
    t.load("scd2", [(1, "x")])
    t.load("scd2", [(1, None)])
    assert t.history() == [(1, None, "NN"), (1, "x", "NN"), (1, None, "YN")]


def test_preserve_target_keeps_stored_values_and_hashes_them(t, wh):
    def select(*rows):
        return wh.select(rows, id="integer", val="text", n="integer")

    t.start("scd1", select((1, "x", 1), (2, "x", 2)))
    with t.unchanged():
        assert counts(t.load("scd1", select((1, None, None)), preserve_target=True)) == {"unchanged": 1}
    assert counts(t.load("scd1", select((1, None, 2)), preserve_target=True)) == {"updated": 1}
    assert t.rows("id, val, n") == [(1, "x", 2), (2, "x", 2)]
    assert len(set(t.rows("hash_key"))) == 1
    with t.refuses("differing rows"):
        t.load("scd1", select((1, None, 2), (1, "x", 2)), preserve_target=True)


@both_merges
def test_a_table_of_nothing_but_keys(t, merge):
    t.start(merge, [(1, "a")], merge_key=["id", "val"])
    assert counts(t.load(merge, [(1, "a"), (1, "b")], merge_key=["id", "val"])) == {"inserted": 1, "unchanged": 1}
    assert t.rows() == [(1, "a"), (1, "b")]


@both_merges
def test_clearing_monday_does_not_undo_tuesday(t, merge, log):
    monday = [(1, "A"), (3, "M")]
    t.start(merge, monday, run_of(4))
    t.load(merge, [(1, "B"), (2, "X")], run_of(5))
    t.load("delete", [(3, None)], run_of(5))
    with t.unchanged():
        assert counts(t.load(merge, monday, run_of(4))) == {"stale": 2}
        assert counts(t.load("delete", [(1, None)], run_of(4))) == {"stale": 1}
        assert counts(t.load("delete", [(1, None)], run_of(4), hard_delete=True)) == {"stale": 1}
    assert "Left 2 rows alone" in log()
    assert t.live(merge) == [(1, "B"), (2, "X")]
    t.load(merge, monday, run_of(4), allow_stale=True)
    assert t.live(merge) == [(1, "A"), (2, "X"), (3, "M")]


@both_merges
def test_another_dags_later_run_does_not_make_a_load_stale(t, merge):
    t.start(merge, [(1, "a")], run_of(5), dag="other")
    t.load(merge, [(1, "b")], run_of(4))
    assert t.live(merge) == [(1, "b")]


@both_merges
def test_a_soft_deleted_key_comes_back(t, merge):
    t.start(merge, [(1, "a"), (2, "b")])
    deleted = t.load("delete", [(1, None), (1, None), (7, None)])
    assert (counts(deleted), deleted["source_rows"], deleted["target_rows"]) == ({"deleted": 1}, 3, 2)
    assert t.rows("id, delete_flag") == [(1, "Y"), (2, "N")]
    with t.unchanged():
        assert counts(t.load("delete", [(1, None)])) == {}
    assert counts(t.load(merge, [(1, "a")])) == {"updated" if merge == "scd1" else "inserted": 1}
    assert t.live(merge) == [(1, "a"), (2, "b")]
    if merge == "scd2":
        assert t.history() == [(1, "a", "NY"), (1, "a", "YN"), (2, "b", "YN")]
        (_, ended), (returned, _) = t.rows("valid_from, valid_to", "id = 1")
        assert ended < returned


@pytest.mark.unsampled
def test_soft_delete_spares_closed_history_and_hard_delete_removes_it(t):
    t.start("scd2", [(1, "a"), (2, "b")], effective_at=day(1))
    t.load("scd2", [(1, "A")], effective_at=day(2))
    closed = t.everything("active_flag = 'N'")
    t.load("delete", [(1, None)], effective_at=day(3))
    assert t.everything("valid_to IS NOT NULL AND delete_flag = 'N'") == closed
    assert t.rows("valid_from, valid_to", "delete_flag = 'Y'") == [(day(2), day(3))]
    assert counts(t.load("delete", [(1, None)], hard_delete=True)) == {"deleted": 2}
    assert t.history() == [(2, "b", "YN")]


@pytest.mark.parametrize("action", ["create", "append"])
def test_a_table_without_delete_flag_takes_only_hard_deletes(t, action):
    t.start(action, [(1, "a"), (1, "b"), (2, "c")])
    with t.refuses("no delete_flag.*hard_delete=True"):
        t.load("delete", [(1, None)])
    assert counts(t.load("delete", f"SELECT * FROM {t.name} WHERE val = 'a'", hard_delete=True)) == {"deleted": 2}
    assert t.rows() == [(2, "c")]


def test_versions_meet_whatever_the_session_time_zone(t, wh):
    before = pendulum.now()
    t.set_up("scd2")
    for action, val in (("scd2", "a"), ("scd2", "b"), ("delete", None)):
        t.load(action, [(1, val)], **wh.in_tokyo())
    first, second = t.rows("valid_from, valid_to")
    assert before < first[0] < first[1] == second[0] < second[1] < pendulum.now()
