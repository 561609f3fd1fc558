"""What a traced iteration does to the holders: which line stores in each, and which lines read the graphs in them."""

from __future__ import annotations

from collections.abc import Hashable
from types import FrameType
from typing import Any

from jupyter_memlens._heap.holders import HolderReader
from jupyter_memlens._heap.scope import Scope
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._platform.runtime.frames import frame_variables
from jupyter_memlens._platform.runtime.tensors import TensorReader, plain_tensors
from jupyter_memlens._record.investigation.inspector import Instruments
from jupyter_memlens._record.investigation.reads import HolderReads
from jupyter_memlens._record.investigation.sharing import has_shared_container
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import Path

_MOST_CARRIERS = 4


class HolderWatch:
    """`carriers` are single tensors with history that an edit might have to detach along with a holder."""

    def __init__(self, holdings: list[Holding], carriers: list[Holding], loop: Loop, instruments: Instruments) -> None:
        self._paths = {holding.path: (*holding.path, *holding.inner) for holding in holdings}  # to the container
        self._graphs = [holding for holding in holdings if holding.is_graph]
        self._graphs += [carrier for carrier in carriers[:_MOST_CARRIERS] if carrier.path not in self._paths]
        self._objects = [holding for holding in holdings if not holding.is_graph]
        self._bulk: dict[Path, set[int]] = {}  # ids
        self._loop = loop
        self._backward = instruments.backward
        self._reader = HolderReader()
        self._reads = HolderReads(instruments.sources)
        self._fingerprints: dict[Path, Hashable] = {}
        self._tensors: dict[Path, dict[int, int]] = {}  # their versions, by id
        self._records: dict[Path, set[int]] = {}  # ids

    @property
    def has_graphs(self) -> bool:
        return bool(self._graphs)

    def begin(self, scope: Scope) -> None:
        with plain_tensors():
            self._fingerprints = self._read_fingerprints(scope)
            self._tensors = {graph.path: _versions(self._reader.tensors_in(scope, graph)) for graph in self._graphs}
            self._records = {graph.path: set(map(id, self._records_in(scope, graph))) for graph in self._graphs}
            self._bulk = {holding.path: self._bulk_of(scope, holding) for holding in self._objects}

    def changes(self, scope: Scope, frame: FrameType) -> tuple[list[Path], list[Path]]:
        """The holders that are not as they were, and those that have gained tensors or other bulk at any depth."""
        with plain_tensors():
            earlier = self._fingerprints
            self._fingerprints = self._read_fingerprints(scope)
            gained = {graph.path for graph in self._graphs if self._watch_new_tensors(scope, graph)}
            for holding in self._graphs:
                self._check_new_records(scope, holding, frame)
            gained |= {holding.path for holding in self._objects if self._has_new_bulk(scope, holding)}
        changed = [path for path in self._paths if self._fingerprints[path] != earlier[path]]
        return changed, list(gained)

    def _read_fingerprints(self, scope: Scope) -> dict[Path, Hashable]:
        return {path: self._reader.fingerprint(scope, container) for path, container in self._paths.items()}

    def _records_in(self, scope: Scope, holding: Holding) -> list[Any]:
        """The containers between a holder and its tensors, which an edit might copy."""
        depth = int(holding.new_items > 0)  # a state is itself what is stored
        ways = {leaf.steps[:depth] for leaf in holding.leaves if len(leaf.steps) > depth}
        found = {id(value): value for way in ways for value in self._reader.values_at(scope, (*holding.path, *way))}
        return list(found.values())

    def _check_new_records(self, scope: Scope, holding: Holding, frame: FrameType) -> None:
        records = self._records_in(scope, holding)
        earlier = self._records[holding.path]
        self._records[holding.path] = set(map(id, records))
        records = [record for record in records if id(record) not in earlier]
        if records and has_shared_container(records, frame):
            self._backward.note_shared_container(holding.path)

    def _bulk_of(self, scope: Scope, holding: Holding) -> set[int]:
        return set(map(id, self._reader.values_at(scope, (*holding.path, *holding.bulk))))

    def _has_new_bulk(self, scope: Scope, holding: Holding) -> bool:
        earlier, self._bulk[holding.path] = self._bulk[holding.path], self._bulk_of(scope, holding)
        return not self._bulk[holding.path] <= earlier

    def _watch_new_tensors(self, scope: Scope, holding: Holding) -> bool:
        tensors = self._reader.tensors_in(scope, holding)
        earlier = self._tensors[holding.path]
        now = _versions(tensors)
        self._tensors[holding.path] = now
        tensors[:] = [tensor for tensor in tensors if earlier.get(id(tensor)) != now[id(tensor)]]
        if holding.new_items > 0 and any(id(tensor) in earlier for tensor in tensors):
            self._backward.note_change_in_place(holding.path)
        if tensors:
            self._backward.watch_stored(self._loop, holding, tensors)
        return bool(tensors)

    def check_line(self, scope: Scope, frame: FrameType) -> None:
        """Before the frame's line runs."""
        variables = {**frame.f_globals, **frame_variables(frame)}
        for holding in (graph for graph in self._graphs if graph.new_items > 0):
            with plain_tensors():
                containers = self._reader.containers_of(scope, holding)
                holders = set(map(id, self._reader.values_at(scope, holding.path)))
            self._backward.note_aliases(holding.path, (name for name, each in variables.items() if id(each) in holders))
            if self._reads.may_read(frame, containers):
                self._backward.note_read(self._loop, holding.path)


def _versions(tensors: list[Any]) -> dict[int, int]:
    reader = TensorReader()
    return {id(tensor): reader.field(tensor, "_version") for tensor in tensors}
