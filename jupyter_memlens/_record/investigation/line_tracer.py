"""Tracing an iteration of the user's code line by line: what each line keeps, and which one stores in a holder."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from types import CodeType, FrameType, ModuleType
from typing import Any

from jupyter_memlens._heap.scope import Scope
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._platform.runtime.autograd import starts_backward
from jupyter_memlens._platform.runtime.events import CALLEES, LINES, NOTHING, STARTS
from jupyter_memlens._platform.runtime.frames import calling_frame, frame_variables, frames_from, function_of
from jupyter_memlens._platform.runtime.interpreter import HIDES_RETURNED_VALUES
from jupyter_memlens._platform.runtime.objects import class_name, is_a, reference_counts
from jupyter_memlens._platform.runtime.tensors import TensorReader, plain_tensors
from jupyter_memlens._record.investigation.holder_watch import HolderWatch
from jupyter_memlens._record.investigation.inspector import SHALLOW, Instruments
from jupyter_memlens._record.metering.windows import Levels, Window
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.traces import Activation, Change, LineKey, Moment, Ran, Trace
from jupyter_memlens._source.ownership import Owner, is_ours, is_users, owner_of

_HOT = 24  # runs of a line, or calls of a function, after which an iteration learns nothing more from it
# Work is counted as in a snapshot's limits, where an object is 1. So is an event that is passed over.
_WORK_OF_A_LINE = 120
_MOST_WORK = 400_000
_MOST_WORK_WHEN_TIMED = 20_000  # which is many of such a loop's iterations
_MOST_COST = 6_000_000  # of the readings of a fragmented heap, as a checkpoint's cost is counted
_STRETCH_WHEN_UNEXPLAINED = 5  # of both limits, since then only the trace can find the line
_HANDOFFS = ("submit", "put", "start", "apply_async", "_map_async")
_THREADING = ("threading.py", "queue.py", "thread.py", "pool.py")
_NOISE = 2000


@dataclass(frozen=True)
class Questions:
    """What a trace is to find out."""

    holdings: list[Holding]  # which line stores in these
    carriers: list[Holding]
    unowned_types: frozenset[str]
    by_heap: bool  # malloc's figure shows the growth, and is sharper than the resident set
    sizes_objects: bool  # so that the rest of a line's growth can be told to be native
    smallest: int  # change that is worth that sizing


@dataclass(slots=True)
class _Open:
    activation: Activation
    frame: int
    ran: Ran
    was_running: bool  # as the iteration began
    window: Window | None = None
    references: dict[int, int] | None = None
    is_hot: bool = False

    @property
    def moment(self) -> Moment:
        return Moment(self.activation, self.ran)


class LineTracer:
    """It keeps no frame between events."""

    def __init__(self, questions: Questions, loop: Loop, instruments: Instruments) -> None:
        self._questions = questions
        self._loop = loop
        self._instruments = instruments
        self._gauge = instruments.gauge
        self._events = instruments.events
        self._holders = HolderWatch(questions.holdings, questions.carriers, loop, instruments)
        self._stack: list[_Open] = []
        self._trace = Trace()
        self._runs: Counter[Hashable] = Counter()
        self._order = 0
        self._levels = Levels()
        self._visible = self._change_since_sizing = 0
        self._has_hidden_result = False  # the latest change may be an object that its function was returning
        stretch = _STRETCH_WHEN_UNEXPLAINED if questions.sizes_objects else 1
        self._work_left = stretch * (_MOST_WORK_WHEN_TIMED if loop.is_timed else _MOST_WORK)
        self._cost_left = stretch * _MOST_COST

    @property
    def is_spent(self) -> bool:
        return self._work_left < 0

    @property
    def has_sizes(self) -> bool:
        """Whether memory is still read at each line. The holders are watched in any case."""
        return self._cost_left >= 0

    def begin_iteration(self, frame: FrameType) -> bool:
        scope = self._scope(frame)
        frames = [frame for frame in scope.frames if is_users(frame.f_code.co_filename)]
        self._trace, self._runs, self._has_hidden_result = Trace(), Counter(), False
        self._holders.begin(scope)
        self._read_change()
        self._size_visible(frame)
        for each in frames:
            self._push(each, was_running=True)
            self._begin_line(self._stack[-1], each)
        return bool(frames) and self._events.add(self, frames)

    def end_iteration(self) -> Trace:
        self._events.remove(self)
        if self._stack:
            self._settle(calling_frame())
        self._unwind()
        if not self.has_sizes:
            self._trace.has_sizes = False
            self._trace.changes.clear()
        return self._trace

    def give_up(self) -> None:
        if self._stack:
            self._trace.complete = False
        self._unwind()

    def _unwind(self) -> None:
        self._events.remove(self)
        while self._stack:
            self._end_line(self._stack.pop())

    def on_call(self, frame: FrameType) -> int:
        code = frame.f_code
        if not self._stack or is_ours(code.co_filename):
            return NOTHING
        self._count_passed_event()
        if not is_users(code.co_filename):
            return CALLEES | self._note_library_call(code)
        if any(caller.frame == id(frame) for caller in self._stack):  # it was running already, and has only awaited
            return LINES
        self._runs[id(code)] += 1
        if self._runs[id(code)] > _HOT or not self._stack:
            return CALLEES
        with self._counting_line():
            self._settle(frame.f_back or frame)
            self._push(frame, was_running=False)
        return LINES

    def on_line(self, frame: FrameType) -> None:
        if not self._stack or self._stack[-1].frame != id(frame):
            return
        top = self._stack[-1]
        key = (id(frame.f_code), frame.f_lineno)
        self._runs[key] += 1
        if top.is_hot and self._runs[key] > _HOT:
            top.ran = Ran(top.ran.order, frame.f_lineno)
            self._count_passed_event()
            return
        with self._counting_line():
            self._settle(frame)
            self._note_escapes(top, frame)
            self._end_line(top)
            self._begin_line(top, frame)
        top.is_hot = self._runs[key] > _HOT

    def on_return(self, frame: FrameType, value: Any, *, is_suspended: bool) -> None:
        if not self._stack or self._stack[-1].frame != id(frame):
            return
        top = self._stack[-1]
        with self._counting_line():
            changes_before = len(self._trace.changes)
            self._settle(frame, value)
            if HIDES_RETURNED_VALUES and any(change.unseen > _NOISE for change in self._trace.changes[changes_before:]):
                self._has_hidden_result = True
            self._note_escapes(top, frame)
            if not (top.was_running and is_suspended):
                self._end_line(self._stack.pop())

    def _count_passed_event(self) -> None:
        self._work_left -= 1
        if self.is_spent:
            self.give_up()

    @contextlib.contextmanager
    def _counting_line(self) -> Iterator[None]:
        with self._instruments.faults.noted("tracing an iteration", then=self.give_up):
            yield
        self._work_left -= _WORK_OF_A_LINE
        if self.is_spent:
            self.give_up()

    def _scope(self, frame: FrameType) -> Scope:
        return self._instruments.inspector.scope(self._loop, frame)

    def _push(self, frame: FrameType, *, was_running: bool) -> None:
        caller = self._stack[-1] if self._stack else None
        activation = Activation(
            filename=frame.f_code.co_filename,
            function=function_of(frame.f_code),
            caller=caller.activation if caller else None,
            called_at=caller.ran if caller else Ran(0, 0),
            direct=caller is not None and caller.frame == id(frame.f_back),
            has_torch=is_a(frame.f_globals.get("torch"), ModuleType),
            first_line=frame.f_code.co_firstlineno,
        )
        if caller:
            caller.activation.callees.append(activation)
            self._trace.calls[activation.definition] += 1
            self._trace.callers.setdefault(activation.definition, set()).add(caller.moment.line)
        self._stack.append(_Open(activation, id(frame), Ran(self._order, frame.f_lineno or 0), was_running))

    def _begin_line(self, top: _Open, frame: FrameType) -> None:
        self._order += 1
        top.ran = Ran(self._order, frame.f_lineno or 0)
        top.activation.ran.append(top.ran)
        top.window = self._gauge.open_window()
        self._trace.moments.setdefault(top.moment.line, top.moment)
        if self._holders.has_graphs:
            self._classify_variables(top.moment.line, frame)
            self._holders.check_line(self._scope(calling_frame()), frame)
        top.references = self._count_references(frame)

    def _end_line(self, top: _Open) -> None:
        window, top.window = top.window, None
        self._gauge.close_window(window)
        if window:
            line = top.moment.line
            self._trace.peaks[line] = max(self._trace.peaks.get(line, (0, False)), window.rise()[:2])

    def _settle(self, frame: FrameType, returned: Any = None) -> None:
        """Charges whatever has changed to the line that was running."""
        top = self._stack[-1]
        change = self._read_change()
        self._change_since_sizing += change
        changed, gained_graphs = self._holders.changes(self._scope(frame), frame)
        for paths, stores in ((changed, self._trace.stores), (gained_graphs, self._trace.gains)):
            for path in () if top.is_hot else paths:
                stores.setdefault(path, []).append(top.moment)
        is_large = abs(change) > _NOISE and abs(change) >= self._questions.smallest
        unseen = self._size_visible(frame, returned) if is_large or self._has_hidden_result else 0
        if self._has_hidden_result:
            unseen += self._account_for_result(max(0, -unseen))
        if abs(change) > _NOISE:
            self._trace.changes.append(Change(top.moment, len(self._trace.changes), change, unseen))

    def _account_for_result(self, appeared: int) -> int:
        """Objects that appear in the caller with no memory taken are the result. Returns its size."""
        at_return, self._has_hidden_result = self._trace.changes[-1], False
        size = min(appeared, at_return.unseen)
        self._trace.changes[-1] = at_return._replace(unseen=at_return.unseen - size)
        return size

    def _read_change(self) -> int:
        """Since the last call. Either reading may lack the heap, whose level cannot be set against the resident set."""
        if self._questions.by_heap and not self._gauge.reads_malloc:
            self._cost_left -= self._instruments.reader.cost_of_heap
        if not self.has_sizes:
            return 0
        before = self._levels
        now = self._gauge.read(with_malloc=self._questions.by_heap)
        self._levels = now
        by_heap = self._questions.by_heap and before.heap and now.heap
        on_host = now.heap - before.heap if by_heap else now.resident - before.resident
        return on_host + sum(now.devices.values()) - sum(before.devices.values())

    def _size_visible(self, frame: FrameType, returned: Any = None) -> int:
        """Returns how much of the change since the last sizing no object accounts for."""
        if not self._questions.sizes_objects:
            return 0
        scope = self._scope(frame)
        traced = {caller.frame for caller in self._stack}
        inner = [caller for caller in frames_from(frame) if id(caller) in traced and caller not in scope.frames]
        scope = replace(scope, frames=[*scope.frames, *reversed(inner)], strays=[returned])
        snapshot = self._instruments.inspector.snapshot(replace(scope, only=self._loop.site.mentioned), SHALLOW)
        visible = snapshot.root.total.everything
        self._work_left -= snapshot.work
        unseen = self._change_since_sizing - (visible - self._visible)
        self._visible, self._change_since_sizing = visible, 0
        self._read_change()  # what the sizing took is no line's
        return unseen

    def _note_library_call(self, code: CodeType) -> int:
        if starts_backward(code):
            self._trace.backwards += 1
            return STARTS
        if code.co_name not in _HANDOFFS or not code.co_filename.endswith(_THREADING):
            return NOTHING
        if self._stack and owner_of(code.co_filename) is Owner.PYTHON and len(self._trace.handoffs) < _HOT:
            self._trace.handoffs.append(self._stack[-1].moment)
        return STARTS

    def _classify_variables(self, line: LineKey, frame: FrameType) -> None:
        in_globals = {name: frame.f_globals.get(name) for name in frame.f_code.co_names}
        reader = TensorReader()
        with plain_tensors():
            for name, value in (in_globals | frame_variables(frame)).items():
                if is_a(value, reader.cls) and reader.has_history(value):
                    self._trace.graphs.setdefault(line, set()).add(name)
                elif is_a(value, float) or is_a(value, int):
                    self._trace.numbers.setdefault(line, set()).add(name)

    def _count_references(self, frame: FrameType) -> dict[int, int] | None:
        """To the local objects of the types that pile up unowned, other than from the variables themselves."""
        if not self._questions.unowned_types:
            return None
        types = self._questions.unowned_types
        wanted = [value for value in frame_variables(frame).values() if class_name(type(value)) in types]
        names = Counter(map(id, wanted))  # each is one reference from the frame, and one from this list
        return {
            key: count - 2 * names[key] for key, count in zip(map(id, wanted), reference_counts(wanted), strict=True)
        }

    def _note_escapes(self, top: _Open, frame: FrameType) -> None:
        before = top.references
        after = self._count_references(frame)
        if before and after and any(count > before.get(key, count) for key, count in after.items()):
            self._trace.escapes.append(top.moment)
