"""Measuring a run statement by statement, and finding the names under which it has kept memory."""

from __future__ import annotations

import ast
import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

from jupyter_memlens._diagnose.growth import rise
from jupyter_memlens._record.investigation.inspector import SIZING
from jupyter_memlens._record.metering.windows import Window
from jupyter_memlens._record.plugins import RecorderPlugin, Run
from jupyter_memlens._record.variables import Bindings, Span, kept_names, newest_names
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import Reading
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._recording.statements import KeptName, Statement
from jupyter_memlens._source.files import Source

_MOST_COST = 6_000_000  # of the checkpoints between a cell's statements
_RESULTS = "Out"  # where IPython keeps the value of an expression


class Outline(NamedTuple):
    """Of a statement, from before the cell was rewritten."""

    first_line: int
    header_end: int
    names: list[str]  # what is assigned to or called on comes first, as it does in the source


def outline_of(node: ast.stmt) -> Outline:
    body = getattr(node, "body", None)
    header_end = max(node.lineno, body[0].lineno - 1) if body else node.end_lineno or node.lineno
    mentioned = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    names = [each.id for each in sorted(mentioned, key=lambda each: (each.lineno, each.col_offset))]
    return Outline(node.lineno, header_end, names + [_RESULTS] * isinstance(node, ast.Expr))


@dataclass
class _Running:
    reading: Reading
    window: Window
    bindings: Bindings
    iterations: int = 0  # of the loops that can be judged, so far
    place: tuple[Source, Outline] | None = None  # None for a whole run


class StatementMeter(RecorderPlugin):
    """A run whose statements are not announced, such as a script's, is measured as one."""

    activity = "measuring a statement"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._gauge = run.instruments.gauge
        self._running: _Running | None = None
        self._spans: list[Span] = []
        self._earlier_names: set[str] = set()
        self._is_affordable: bool | None = None

    def start(self) -> None:
        bindings = Bindings.of(self._run.setting.namespace)
        self._earlier_names = set(bindings.identities)
        self._running = _Running(self._run.checkpointer.of_run[0], self._gauge.open_window(), bindings)

    def begin(self, source: Source, outline: Outline, statements: int) -> None:
        """Before each of the cell's `statements`."""
        if self._is_affordable is None:
            self._is_affordable = statements * self._run.instruments.reader.cost_of_heap <= _MOST_COST
        if not (self._running and self._is_affordable):
            return
        with self._run.instruments.faults.noted(self.activity):
            if self._running.place:
                self._end(self._run.checkpointer.take_for_run())
            self._running.place = source, outline

    def stop(self, error: BaseException | None) -> None:
        if self._running:
            self._end(self._run.checkpointer.of_run[-1])
            self._gauge.close_window(self._running.window)
            self._running = None

    def _end(self, reading: Reading) -> None:
        """Ends the statement that is running, and begins the next."""
        running = self._running
        assert running
        bindings = Bindings.of(self._run.setting.namespace)
        self._gauge.close_window(running.window)
        iterations = sum(loop.count for loop in self._run.tracker.loops if loop.is_settled)
        self._running = _Running(reading, self._gauge.open_window(), bindings, iterations)
        kept = rise(running.reading, reading)
        sampled = running.window.rise()
        peak = max(sampled.size, kept)
        changed = bindings.filled_since(running.bindings)
        statement = None
        if running.place:
            source, outline = running.place
            location = source.locate(outline.first_line, outline.header_end)
            is_exact = sampled.exact or sampled.size <= kept
            statement = Statement(
                location, outline.first_line + source.lines_above, kept, peak, is_exact, sampled.device
            )
            if iterations == running.iterations:  # a loop's holders are observed, and need no guess
                changed += outline.names
        self._spans.append(Span(bindings.bound_since(running.bindings), changed, kept, peak, statement))

    def add_to(self, recording: Recording) -> Recording:
        if recording.status == "running":
            return recording
        if recording.step_parts or any(loop.steps >= thresholds.MIN_ITERATIONS for loop in recording.loops):
            has_grown = sum(max(0, span.kept) for span in self._spans) >= thresholds.NOTABLE
            return replace(recording, names=self._names() if has_grown else ())
        statements = [span.statement for span in self._spans if span.statement]
        has_moved = any(span.peak >= thresholds.SUSPICIOUS for span in self._spans) or not self._sees_everything()
        return replace(recording, statements=statements, names=self._names() if has_moved else ())

    def _sees_everything(self) -> bool:
        return bool(self._run.instruments.reader.latest.pools)

    def _names(self) -> list[KeptName]:
        inspector = self._run.instruments.inspector
        snapshot = inspector.snapshot(replace(inspector.scope(), newest=newest_names(self._spans)), SIZING)
        # A sampled snapshot may take shared data for new, so the readings bound it.
        most = sum(span.peak for span in self._spans) if self._sees_everything() else sys.maxsize
        return kept_names(self._spans, snapshot, self._earlier_names, most)
