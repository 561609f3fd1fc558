"""Metering a cell statement by statement, which is all that can be said of one with no loop."""

from __future__ import annotations

import ast
import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

from jupyter_memlens._heap.snapshot import Snapshot
from jupyter_memlens._heap.tree import Node
from jupyter_memlens._record.investigation.bindings import MOST_IN_TURN, SIZING, Bindings, node_of, read_bindings
from jupyter_memlens._record.metering.windows import Window
from jupyter_memlens._record.plugins import RecorderPlugin, Run
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.run import Evidence
from jupyter_memlens._recording.statements import KeptName, Statement, StatementEvidence
from jupyter_memlens._source.files import Source

_MOST_NAMES = 20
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
    source: Source
    outline: Outline
    level: int
    window: Window
    bindings: Bindings


@dataclass
class _Finished:
    statement: Statement
    bound: list[str]
    changed: list[str]  # the containers that it filled, and then the names that it mentions


class StatementMeter(RecorderPlugin):
    activity = "metering a statement"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._meter = run.instruments.meter
        self._running: _Running | None = None
        self._finished: list[_Finished] = []
        self._earlier_names: set[str] = set()

    def begin(self, source: Source, outline: Outline) -> None:
        with self._run.instruments.faults.noted(self.activity):
            level, bindings = self._end_statement()
            if not self._finished:
                self._earlier_names = set(bindings.identities)
            self._running = _Running(source, outline, level, self._meter.open_window(), bindings)

    def stop(self, error: BaseException | None) -> None:
        if self._running:
            self._end_statement()

    def _end_statement(self) -> tuple[int, Bindings]:
        level = self._meter.read(fresh=self._meter.may_have_moved()).in_use
        bindings = read_bindings(self._run.setting.namespace)
        running, self._running = self._running, None
        if running:
            self._meter.close_window(running.window)
            outline, rise, kept = running.outline, running.window.rise(), level - running.level
            location = running.source.locate(outline.first_line, outline.header_end)
            line = outline.first_line + running.source.lines_above
            statement = Statement(
                location, line, kept, max(rise.size, kept), rise.exact or rise.size <= kept, rise.device
            )
            changed = [*bindings.filled_since(running.bindings), *outline.names]
            self._finished.append(_Finished(statement, bindings.bound_since(running.bindings), changed))
        return level, bindings

    def add_to(self, evidence: Evidence) -> Evidence:
        has_better_answer = evidence.steps >= thresholds.MIN_ITERATIONS or evidence.step_parts
        if evidence.status == "running" or has_better_answer:
            return evidence
        statements = [each.statement for each in self._finished]
        has_moved = evidence.misses_reuse or any(each.peak >= thresholds.SUSPICIOUS for each in statements)
        return replace(
            evidence, statements=StatementEvidence(statements, self._names(evidence.misses_reuse) if has_moved else [])
        )

    def _names(self, misses_reuse: bool) -> list[KeptName]:
        """A new value counts in full. Of one that was there before, only what its statement kept."""
        binders = {name: each.statement for each in self._finished for name in each.bound}
        inspector = self._run.instruments.inspector
        snapshot = inspector.snapshot(replace(inspector.scope(), newest=list(binders)[-MOST_IN_TURN:]), SIZING)
        # A sampled snapshot may take shared data for new, so the readings bound it, where they see everything.
        highest = sys.maxsize if misses_reuse else sum(each.statement.peak for each in self._finished)
        names = {name: self._kept(name, snapshot, highest, statement) for name, statement in binders.items()}
        for each in self._finished:
            rest = each.statement.kept - sum(names[name].size for name in each.bound)
            for name in dict.fromkeys(each.changed):
                if name not in binders and rest >= thresholds.SUSPICIOUS:
                    rest -= self._add(
                        names, replace(self._kept(name, snapshot, rest, each.statement), is_rebound=False), snapshot
                    )
        names = self._with_late_fills(names)
        large = [each for each in names.values() if each.size >= thresholds.NOISE]
        return sorted(large, key=lambda each: -each.size)[:_MOST_NAMES]

    def _kept(self, name: str, snapshot: Snapshot, most: int, statement: Statement) -> KeptName:
        node = node_of(name, snapshot)
        if node is None:
            return KeptName(name, 0, statement.device, statement, is_rebound=False, has_graph=False)
        size = min(most, node.total.everything)
        has_graph = node.total.graph_size > size / 2 and _own_bytes(node) < size / 2
        return KeptName(name, size, statement.device, statement, name in self._earlier_names, has_graph)

    def _add(self, names: dict[str, KeptName], more: KeptName, snapshot: Snapshot) -> int:
        """Several statements may fill one container. It is given to the one that added most."""
        earlier = names.get(more.holder, replace(more, size=0))
        size = self._kept(more.holder, snapshot, earlier.size + more.size, more.statement).size
        names[more.holder] = replace(max(earlier, more, key=lambda each: each.size), size=size)
        return size - earlier.size

    def _with_late_fills(self, names: dict[str, KeptName]) -> dict[str, KeptName]:
        """`rows = []` keeps nothing: the line that matters is the one that fills it."""
        for each in self._finished:
            for name in filter(names.__contains__, each.changed):
                kept = names[name]
                is_emptier = kept.statement.peak < kept.size / 2 and kept.statement.kept < each.statement.kept
                if is_emptier and each.statement.line > kept.statement.line:
                    names[name] = replace(kept, statement=each.statement)
        return names


def _own_bytes(node: Node) -> int:
    return sum(trail[-1].tensors.own_bytes for trail in node.tensor_trails() if trail[-1].tensors)
