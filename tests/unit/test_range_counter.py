"""A loop over a range gets its numbers from our slices, so none may be lost or repeated, however they are cut."""

import random
from itertools import islice

import pytest
from support.conditions import busy_thread

from jupyter_memlens._loops.counter import RangeCounter
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import LoopTracker, Subscriber
from jupyter_memlens._platform.runtime.faults import Faults


class RandomStrides(Subscriber):
    def __init__(self, seed, longest):
        self.random = random.Random(seed)
        self.longest = longest

    def next_stride(self, loop, frame):
        return self.random.randint(1, self.longest)


def counted(numbers, strides):
    tracker = LoopTracker(Faults())
    tracker.subscribers.append(strides)
    loop = Loop(None, counted.__code__, None, is_called=True)
    counter = RangeCounter(tracker, lambda frame: loop, None, numbers)
    return counter.around(iter(numbers)), counter, lambda: tracker.wake(loop), loop


@pytest.fixture(autouse=True)
def loops_need_no_source(monkeypatch):
    monkeypatch.setattr(Loop, "__str__", lambda loop: "loop")


@pytest.mark.parametrize("seed", range(30))
def test_every_number_comes_once_and_is_counted(seed):
    draw = random.Random(seed)
    start = draw.choice([0, -50, 2**63 - 20, 10**30])
    step = draw.choice([1, 1, 3, -1, -7])
    numbers = range(start, start + step * draw.choice([0, 1, 2, 200]), step)
    items, counter, wake, loop = counted(numbers, RandomStrides(seed, 40))
    seen = []
    for number in items:
        seen.append(number)
        for _ in range(draw.choice([0, 0, 0, 1, 2])):
            wake()
    counter.close_as_exhausted()
    assert seen == list(numbers)
    assert loop.count == len(numbers)


def test_a_thread_that_keeps_waking_the_loop_changes_no_number():
    numbers = range(300_000)
    strides = RandomStrides(0, 1000)
    items, counter, wake, loop = counted(numbers, strides)
    with busy_thread(wake):
        seen = [number + 0 for number in items]
    counter.close_as_exhausted()
    assert seen == list(numbers)
    assert loop.count == len(numbers)


def test_the_numbers_go_on_after_the_counter_is_closed():
    items, counter, wake, loop = counted(range(10**30), RandomStrides(0, 40))
    first = list(islice(items, 25))
    wake()
    counter.close(None)
    assert first + list(islice(items, 100)) == list(range(125))
    assert loop.count == 25
