"""The schedule is a function of counts and bytes."""

import math
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_memlens._record.metering.schedule import Allowance, LoopSchedule
from jupyter_memlens._recording.readings import MALLOC, Pool, Reading

MB = 10**6
CHEAP, FRAGMENTED = 3000, 200_000


def checkpoints(level, total, cost=CHEAP, *, fills_holes=False, extra_ticks=()):
    """The counts at which a loop gets one, where `level(count)` bytes are allocated."""
    schedule, taken, count = LoopSchedule(Allowance(), is_essential=True), [], 0
    while count < total:
        count = min(total, max(count + 1, schedule.next_tick(total)), *(at for at in extra_ticks if at > count))
        rss = 500 * MB + (0 if fills_holes else level(count))
        if count == total or schedule.wants_tick(count, total) or schedule.note_rss(count, rss):
            reading = Reading(private=rss, pools={MALLOC: Pool(level(count), rss - level(count))})
            schedule.note_checkpoint(count, reading, rss, cost)
            taken.append(count)
    return taken


@pytest.mark.parametrize("total", [10, 1000, 10**7])
@pytest.mark.parametrize(("cost", "a_doubling"), [(CHEAP, 4), (FRAGMENTED, 1)])
def test_a_calm_loop_gets_a_few_for_each_doubling_of_its_count(total, cost, a_doubling):
    taken = checkpoints(lambda count: 0, total, cost)
    assert len(taken) <= 7 + a_doubling * math.log2(total)
    assert taken[:2] + taken[-2:] == [1, 2, total - 1, total]
    assert all(later <= 2 * earlier for earlier, later in pairwise(taken))


def test_they_get_denser_once_bytes_move_and_sparser_when_that_is_over():
    taken = checkpoints(lambda count: MB * min(max(count - 1000, 0), 200), 20_000)
    assert sum(1100 <= count < 2200 for count in taken) > 30
    assert sum(count >= 10_000 for count in taken) < 7


@pytest.mark.parametrize("cost", [CHEAP, FRAGMENTED])
def test_growth_that_only_fills_holes_is_followed_too(cost):
    assert sum(count > 40 for count in checkpoints(lambda count: count * MB, 80, cost, fills_holes=True)) >= 6


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 20_000), st.integers(10, 3000), st.lists(st.integers(1, 3000), max_size=20))
def test_ticks_that_the_sampler_asks_for_change_nothing_short_of_a_leap(rate, total, extra_ticks):
    def level(count):
        return rate * count

    assert checkpoints(level, total, extra_ticks=extra_ticks) == checkpoints(level, total)
