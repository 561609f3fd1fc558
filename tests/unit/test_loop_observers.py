"""The contract of a loop observer: whichever way loops are watched, the tracker hears the same."""

import ast
import contextlib
import sys

import pytest
from support.kernel import source

from jupyter_memlens._loops.called import CalledLoops
from jupyter_memlens._loops.marked import MarkedLoop
from jupyter_memlens._loops.rewriting import Rewriter
from jupyter_memlens._loops.rewritten import RewrittenLoops
from jupyter_memlens._loops.statements import LoopFinder
from jupyter_memlens._loops.tracker import LoopTracker, Subscriber
from jupyter_memlens._platform.runtime.event_sources import open_events
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._source.files import Sources


class Log(Subscriber):
    def __init__(self, done, stride):
        self.done, self.stride, self.events, self.ticks = done, stride, [], []

    def on_enter(self, loop):
        self.events.append(("enter", loop.site.line, loop.count))

    def on_tick(self, loop, frame, *, is_last):
        if not is_last and loop.parent is None:
            self.ticks.append((loop.count, len(self.done)))

    def next_stride(self, loop, frame):
        return self.stride

    def on_leave(self, loop, frame):
        self.events.append(("leave", loop.site.line, loop.count))


def by_rewriting(path, tracker, variables):
    tree, rewriter = ast.parse(path.read_text()), Rewriter(None)
    assert rewriter.rewrite(tree)
    hooks = RewrittenLoops(rewriter, tracker)
    hooks.install()
    try:
        exec(compile(tree, str(path), "exec"), variables)
    finally:
        tracker.stop_observers(sys.exc_info()[1])
        hooks.remove()


def by_events(path, tracker, variables):
    """Tracing up to Python 3.11, and sys.monitoring from 3.12."""
    code, events = compile(path.read_text(), str(path), "exec"), open_events()
    finder = LoopFinder(tracker, Sources(), None)
    loops = CalledLoops(finder, events, Faults(), lambda frame: frame.f_code is code, lambda: False, lambda: None)
    try:
        loops.start()
        exec(code, variables)
    finally:
        tracker.stop_observers(sys.exc_info()[1])
        events.close()


def by_marking(path, tracker, variables):
    variables["track"] = MarkedLoop(tracker, Sources()).track
    try:
        exec(compile(path.read_text().replace("range(12)", "track(range(12))"), str(path), "exec"), variables)
    finally:
        tracker.stop_observers(sys.exc_info()[1])


@pytest.fixture
def watch(tmp_path):
    def run(observer, code, stride=1):
        path, tracker, log = tmp_path / "loops.py", LoopTracker(Faults()), Log([], stride)
        path.write_text(source(code))
        tracker.subscribers.append(log)
        with contextlib.suppress(ZeroDivisionError):
            observer(path, tracker, {"done": log.done})
        assert tracker.active == []
        assert all(loop.is_exact for loop in tracker.loops)
        return log

    return run


@pytest.mark.parametrize("observer", [by_rewriting, by_events, by_marking])
@pytest.mark.parametrize("stride", [1, 5])
@pytest.mark.parametrize(
    ("ending", "count"),
    [("pass", 12), ("if i % 2: continue", 12), ("if i == 9: break", 10), ("1 / (i - 9)", 10)],
)
def test_a_loop_is_entered_ticked_between_iterations_and_left(watch, observer, stride, ending, count):
    log = watch(observer, f"for i in range(12):\n    done.append(i)\n    {ending}", stride)
    assert log.events == [("enter", 1, 0), ("leave", 1, count)]
    assert [tick for tick in log.ticks if tick[0] < count] == [(at, at) for at in range(1, count, stride)]


@pytest.mark.parametrize("observer", [by_rewriting, by_events])
@pytest.mark.parametrize("header", ["while len(done) < 9:", "while True:"])
def test_a_while_loop(watch, observer, header):
    log = watch(observer, f"{header}\n    done.append(0)\n    if len(done) == 9 and {'True' in header}: break")
    assert log.events == [("enter", 1, 0), ("leave", 1, 9)]


@pytest.mark.parametrize("observer", [by_rewriting, by_events])
def test_an_inner_loop_goes_on_counting_and_is_left_first(watch, observer):
    code = """
        for epoch in range(2):
            for batch in range(3):
                done.append(batch)
                1 / (len(done) - 5)
    """
    inner = [("enter", 2, 0), ("leave", 2, 3), ("enter", 2, 3), ("leave", 2, 5)]
    assert watch(observer, code).events == [("enter", 1, 0), *inner, ("leave", 1, 2)]


@pytest.mark.parametrize("observer", [by_rewriting, by_events])
def test_loops_inside_a_settled_one_are_left_alone(watch, observer):
    log = watch(observer, "for epoch in range(12):\n    for batch in range(2):\n        done.append(batch)")
    assert log.events[-2:] == [("leave", 2, 16), ("leave", 1, 12)]
    assert len(log.done) == 24
