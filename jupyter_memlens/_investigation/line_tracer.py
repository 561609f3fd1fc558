"""Tracing an iteration of the user's code line by line: what each line keeps, and which one stores in a holder."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from jupyter_memlens._evidence import Activation, Change, Moment, Path, Ran, Trace
from jupyter_memlens._heap.roots import Scope
from jupyter_memlens._heap.signatures import Signatures
from jupyter_memlens._metering.meter import Meter
from jupyter_memlens._metering.windows import HEAP, RESIDENT, Window
from jupyter_memlens._runtime.dynamo import never_compiled
from jupyter_memlens._runtime.faults import Faults
from jupyter_memlens._runtime.objects import class_name, frame_variables, frames_from, function_of, is_a
from jupyter_memlens._runtime.tensors import TensorReader, plain_tensors
from jupyter_memlens._runtime.tracing import Tracing
from jupyter_memlens._source.files import is_users, library_of

_HOT = 24  # runs of a line, or calls of a function, after which an iteration learns nothing more from it
_BACKWARDS = ("backward", "grad")
_HANDOFFS = ("submit", "put", "start", "apply_async", "_map_async")
_THREADING = ("threading.py", "queue.py", "thread.py", "pool.py")
_NOISE = 2000


@dataclass
class Questions:
    """What a trace is to find out."""

    paths: list[Path]  # which line stores in these holders
    has_graphs: bool
    unowned_types: frozenset[str]
    by_heap: bool  # malloc's figure shows the growth, and is sharper than the resident set
    visible: Callable[[Scope], int] | None  # sizes Python's objects, so that the rest can be told to be native
    smallest: int  # change that is worth that sizing
    seconds: float


@dataclass(slots=True)
class _Open:
    activation: Activation
    frame: int
    ran: Ran
    window: Window | None = None
    references: dict[int, int] | None = None
    is_hot: bool = False


class Tracer:
    def __init__(self, questions: Questions, scope: Scope, meter: Meter, tracing: Tracing, faults: Faults) -> None:
        self._questions, self._scope = questions, scope
        self._meter, self._tracing, self._faults = meter, tracing, faults
        self._signatures, self._reader = Signatures(), TensorReader()
        self._stack: list[_Open] = []
        self._trace = Trace()
        self._runs: Counter[Hashable] = Counter()
        self._order = 0
        self._level = 0
        self._sized = 0, 0  # the level, and what was visible of it
        self._fingerprints: list[Hashable] = []
        self.spent = 0.0

    @property
    def is_spent(self) -> bool:
        return self.spent > self._questions.seconds

    def begin_iteration(self) -> bool:
        frames = [frame for frame in self._scope.frames if is_users(frame.f_code.co_filename)]
        self._trace, self._runs = Trace(), Counter()
        self._fingerprints = self._take_fingerprints()
        self._level = self._read_level()
        self._size_visible(frames[-1] if frames else None)
        for frame in frames:
            self._push(frame)
            self._begin_line(self._stack[-1], frame)
        return bool(frames) and self._tracing.add(self, frames)

    def end_iteration(self) -> Trace:
        self._tracing.remove(self)
        if self._stack:
            self._settle(None)
        self._unwind()
        return self._trace

    def _unwind(self) -> None:
        self._tracing.remove(self)
        while self._stack:
            self._end_line(self._stack.pop())

    def give_up(self) -> None:
        self._trace.complete = False
        self._unwind()

    @never_compiled
    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if not self._stack:
            return None
        if not is_users(code.co_filename):
            if code.co_name in _BACKWARDS or code.co_name in _HANDOFFS:
                self._note_library_call(code)
            return None
        self._runs[id(code)] += 1
        if self._runs[id(code)] > _HOT:
            return None
        self._timed(self._enter, frame)
        return self._tracing.on_event

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if not self._stack or self._stack[-1].frame != id(frame):
            return
        top = self._stack[-1]
        if event == "line":
            self._runs[key := (id(frame.f_code), frame.f_lineno)] += 1
            if top.is_hot and self._runs[key] > _HOT:
                top.ran = Ran(top.ran.order, frame.f_lineno)
                self.spent += 1.5e-6
                if self.is_spent:
                    self.give_up()
            else:
                self._timed(self._next_line, frame)
                top.is_hot = self._runs[key] > _HOT
        elif event == "return":
            self._timed(self._leave, frame, argument)

    def _timed(self, step: Callable[[FrameType], None], frame: FrameType, returned: Any = None) -> None:
        began = perf_counter()
        with self._faults.noted("tracing an iteration", then=self.give_up):
            self._settle(frame if step != self._enter else frame.f_back, returned)
            step(frame)
        self.spent += perf_counter() - began
        if self.is_spent:
            self.give_up()

    def _enter(self, frame: FrameType) -> None:
        self._push(frame)

    def _push(self, frame: FrameType) -> None:
        caller = self._stack[-1] if self._stack else None
        activation = Activation(
            filename=frame.f_code.co_filename,
            function=function_of(frame.f_code),
            caller=caller.activation if caller else None,
            called_at=caller.ran if caller else Ran(0, 0),
            direct=caller is not None and caller.frame == id(frame.f_back),
            has_torch="torch" in frame.f_globals,
        )
        if caller:
            caller.activation.callees.append(activation)
            callers = self._trace.callers.setdefault((activation.filename, activation.function), set())
            callers.add((caller.activation.filename, caller.ran.line))
        self._stack.append(_Open(activation, id(frame), Ran(self._order, frame.f_lineno or 0)))

    def _next_line(self, frame: FrameType) -> None:
        top = self._stack[-1]
        self._note_escapes(top, frame)
        self._end_line(top)
        self._begin_line(top, frame)

    def _leave(self, frame: FrameType) -> None:
        top = self._stack[-1]
        self._note_escapes(top, frame)
        is_loops_own = any(frame is each for each in self._scope.frames)  # it only awaits
        if not is_loops_own:
            self._end_line(self._stack.pop())

    def _begin_line(self, top: _Open, frame: FrameType) -> None:
        self._order += 1
        top.ran = Ran(self._order, frame.f_lineno or 0)
        top.activation.ran.append(top.ran)
        top.window = self._meter.open_window()
        line = top.activation.filename, top.ran.line
        self._trace.moments.setdefault(line, Moment(top.activation, top.ran))
        if self._questions.has_graphs:
            self._classify_variables(line, frame)
        top.references = self._count_references(frame)

    def _end_line(self, top: _Open) -> None:
        window, top.window = top.window, None
        self._meter.close_window(window)
        if window:
            line = top.activation.filename, top.ran.line
            self._trace.peaks[line] = max(self._trace.peaks.get(line, (0, False)), window.rise()[:2])

    def _settle(self, frame: FrameType | None, returned: Any = None) -> None:
        """Charges whatever has changed to the line that was running."""
        top = self._stack[-1]
        moment = Moment(top.activation, top.ran)
        change = self._read_level() - self._level
        self._level += change
        fingerprints = self._take_fingerprints()
        for path, earlier, now in zip(self._questions.paths, self._fingerprints, fingerprints, strict=True):
            if earlier != now and not top.is_hot:
                self._trace.stores.setdefault(path, []).append(moment)
        self._fingerprints = fingerprints
        if abs(change) > _NOISE:
            unseen = self._size_visible(frame, returned) if abs(change) >= self._questions.smallest else 0
            self._trace.changes.append(Change(moment, len(self._trace.changes), change, unseen))

    def _read_level(self) -> int:
        gauges = self._meter.sense(fresh=True)
        on_host = gauges[HEAP] if self._questions.by_heap and HEAP in gauges else gauges[RESIDENT]
        return on_host + sum(size for name, size in gauges.items() if name not in (HEAP, RESIDENT))

    def _take_fingerprints(self) -> list[Hashable]:
        with plain_tensors():
            return [self._signatures.of(self._scope, path) for path in self._questions.paths]

    def _size_visible(self, frame: FrameType | None, returned: Any = None) -> int:
        """Returns how much of the change since the last sizing no object accounts for."""
        if self._questions.visible is None:
            return 0
        traced = {each.frame for each in self._stack}
        inner = [each for each in frames_from(frame) if id(each) in traced and each not in self._scope.frames]
        visible = self._questions.visible(
            replace(self._scope, frames=[*self._scope.frames, *reversed(inner)], strays=[returned])
        )
        unseen = (self._level - self._sized[0]) - (visible - self._sized[1])
        self._level = self._read_level()
        self._sized = self._level, visible
        return unseen

    def _note_library_call(self, code: CodeType) -> None:
        top, library = self._stack[-1], library_of(code.co_filename)
        if library == "torch" and code.co_name in _BACKWARDS:
            self._trace.backwards += 1
        elif library == "stdlib" and code.co_filename.endswith(_THREADING) and len(self._trace.handoffs) < _HOT:
            self._trace.handoffs.append(Moment(top.activation, top.ran))

    def _classify_variables(self, line: tuple[str, int], frame: FrameType) -> None:
        in_globals = {name: frame.f_globals.get(name) for name in frame.f_code.co_names}
        with plain_tensors():
            for name, value in (in_globals | frame_variables(frame)).items():
                if is_a(value, self._reader.cls) and self._reader.has_history(value):
                    self._trace.graphs.setdefault(line, set()).add(name)
                elif is_a(value, float) or is_a(value, int):
                    self._trace.numbers.setdefault(line, set()).add(name)

    def _count_references(self, frame: FrameType) -> dict[int, int] | None:
        """To the local objects of the types that pile up unowned, other than from the variables themselves."""
        if not self._questions.unowned_types:
            return None
        values = list(frame_variables(frame).values())
        names = Counter(map(id, values))
        wanted = [value for value in values if class_name(type(value)) in self._questions.unowned_types]
        return {id(value): sys.getrefcount(value) - 3 * names[id(value)] for value in wanted}

    def _note_escapes(self, top: _Open, frame: FrameType) -> None:
        before, after = top.references, self._count_references(frame)
        if before and after and any(count > before.get(key, count) for key, count in after.items()):
            self._trace.escapes.append(Moment(top.activation, top.ran))
