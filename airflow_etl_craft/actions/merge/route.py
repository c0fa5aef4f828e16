"""The four ways in which a merge can get from the SELECT to its writes. All give the same table."""

from dataclasses import dataclass
from enum import Enum


class Route(Enum):
    FILL_DIRECTLY = "insert the SELECT's rows, then check their keys in the table"
    FILL_FROM_A_STAGE = "stage the SELECT, check its keys, and insert the rows"
    COMPARE_DIRECTLY = "compare the SELECT's rows as they come, and keep only their keys and what differs"
    COMPARE_FROM_A_STAGE = "stage the SELECT, check its keys, and compare"

    @property
    def stages(self) -> bool:
        return self in (Route.FILL_FROM_A_STAGE, Route.COMPARE_FROM_A_STAGE)

    @property
    def fills(self) -> bool:
        return self in (Route.FILL_DIRECTLY, Route.FILL_FROM_A_STAGE)


@dataclass(frozen=True, kw_only=True)
class Facts:
    """All that the choice depends on."""

    nothing_to_compare: bool = False  # the writer has no rows, or a full refresh removes them
    is_feed: bool = False
    preserves_target: bool = False
    expects_repeats: bool = False  # a dedupe_order is given
    is_staged: bool = False
    checks_need_a_stage: bool = False
    key_is_not_null: bool = False  # in the table, which would refuse a NULL key with an error of its own
    may_lose_a_race: bool = False
    compares_quicker_from_a_stage: bool = False
    why_not_insert_directly: str | None = None


def choose_route(facts: Facts) -> tuple[Route, str]:
    """Return the route, and the reason for it."""
    reasons: list[tuple[bool, str]] = [
        (facts.is_staged, "the SELECT is staged already"),
        (facts.checks_need_a_stage, "checks read the rows first"),
        (facts.preserves_target, "preserve_target needs whole rows"),
        (facts.may_lose_a_race, "after a lost race the SELECT need not run again"),
    ]
    # A feed's rows may be deletes or later versions, so they are judged even against nothing.
    if facts.nothing_to_compare and not facts.is_feed:
        staged, direct, situation = Route.FILL_FROM_A_STAGE, Route.FILL_DIRECTLY, "there are no rows to compare"
        reasons += [
            (facts.expects_repeats, "dedupe_order expects repeated keys"),
            (facts.key_is_not_null, "the table would refuse a NULL key before it is reported"),
            (bool(facts.why_not_insert_directly), str(facts.why_not_insert_directly)),
        ]
    else:
        staged, direct, situation = Route.COMPARE_FROM_A_STAGE, Route.COMPARE_DIRECTLY, "rows must be compared"
        reasons += [
            # The direct comparison drops the values of unchanged rows, which a feed needs if a key repeats.
            (facts.is_feed, "a feed is ranked by whole rows"),
            (facts.compares_quicker_from_a_stage, "this warehouse compares quicker from a stage"),
        ]
    if reason := next((reason for applies, reason in reasons if applies), None):
        return staged, f"{situation}, and {reason}"
    return direct, f"{situation}, and nothing needs a stage"
