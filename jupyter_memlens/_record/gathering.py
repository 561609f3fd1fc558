"""Putting together the recording of a run, while it goes on and when it is over."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from jupyter_memlens._heap.merging import merged_by_line
from jupyter_memlens._heap.scope import USERS_ONLY
from jupyter_memlens._heap.snapshot import Limits, Snapshot
from jupyter_memlens._loops.choice import Choice
from jupyter_memlens._platform.probes.devices import can_expand_segments
from jupyter_memlens._platform.probes.heap import is_glibc_serving
from jupyter_memlens._platform.probes.procfs import linux_readers
from jupyter_memlens._platform.probes.shared_memory import read_shared_limits
from jupyter_memlens._platform.runtime.collector import collector_paused
from jupyter_memlens._record.explaining import Explainer
from jupyter_memlens._record.inner_piles import inner_piles
from jupyter_memlens._record.investigation.history import LoopSnapshot
from jupyter_memlens._record.investigation.inspector import SHALLOW, Instruments
from jupyter_memlens._record.investigation.investigation import Investigation
from jupyter_memlens._record.investigation.investigator import Investigator
from jupyter_memlens._record.investigation.phases import close, collect_for
from jupyter_memlens._record.loop_recordings import LoopRecorder
from jupyter_memlens._record.metering.timeline import BoundedTimeline
from jupyter_memlens._record.sampler import Watched
from jupyter_memlens._record.trimming import trim_if_needed
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.run import InnerPile, LoopRecording, Recording
from jupyter_memlens._recording.traces import CodeLine
from jupyter_memlens._report.model import Status

_MOST_NAMED = 6
_WORK_WHEN_HEALTHY = 5000
_WORK_WITH_UNOWNED = 1_500_000


class Gatherer:
    def __init__(
        self, watched: Watched, samples: BoundedTimeline, investigator: Investigator, instruments: Instruments
    ) -> None:
        self._watched = watched
        self._samples = samples
        self._investigator = investigator
        self._instruments = instruments
        self._explainer = Explainer(instruments.sources, instruments.backward)
        self._loops = LoopRecorder(watched, investigator, self._explainer, instruments.sources)

    def so_far(self, status: Status) -> Recording:
        """Cheap, and safe from the sampler's thread."""
        return replace(self._without_loops(status), loops=self.loops_so_far())

    def loops_so_far(self) -> list[LoopRecording]:
        loops = []
        for choice in self._loops.choose():
            loop = self._loops.record(choice, list(self._samples.rows))
            if investigation := self._investigation_of(choice):
                loop = self._explainer.with_seen_stores(loop, investigation)
            loops.append(loop)
        return loops

    def finished_loops(self) -> list[LoopRecording]:
        """Only the loops' part of `conclude`."""
        return [_with_lines_merged(loop) for loop, _ in self._finish_all(self._loops.choose())]

    def _finish_all(self, choices: list[Choice]) -> list[tuple[LoopRecording, Snapshot | None]]:
        for unfinished in filter(None, map(self._investigation_of, choices)):
            self._finish(unfinished)
        return [self._finished_loop(choice) for choice in choices]

    def conclude(self, status: Status, failed_in: list[CodeLine]) -> Recording:
        """Takes the last snapshots, which may be long."""
        choices = self._loops.choose(explains=True)
        finished = self._finish_all(choices)
        loops = [loop for loop, _ in finished]
        leading = max(range(len(loops)), key=lambda index: _importance(loops[index]), default=None)
        loop, snapshot = (None, None) if leading is None else finished[leading]
        investigation = None if leading is None else self._investigation_of(choices[leading])
        inspector = self._instruments.inspector
        snapshot = snapshot or inspector.snapshot(inspector.scope(), SHALLOW)
        if leading is not None:
            piles = inner_piles(self._investigator.investigations, investigation, self._explainer)
            found = [InnerPile(holding, self._loops.locate(inner)) for inner, holding in piles]
            loops[leading] = replace(loops[leading], inner_piles=found)
        sizes = ((step.name, node.total.on(HOST)) for step, node in snapshot.root.children.items())
        recording = replace(
            self._without_loops(status),
            loops=list(map(_with_lines_merged, loops)),
            tensors=list(self._explainer.tensor_groups(snapshot, loop, investigation, inspector.origin)),
            error_stack=self._loops.locate_lines(failed_in[-_MOST_NAMED:]),
            largest=sorted(sizes, key=lambda pair: -pair[1])[:_MOST_NAMED],
        )
        return replace(recording, trim=trim_if_needed(recording, self._instruments.reader))

    def _investigation_of(self, choice: Choice) -> Investigation | None:
        return self._investigator.investigations.get(choice.judged)

    def _finish(self, investigation: Investigation) -> None:
        if investigation.has_something_to_explain():
            close(investigation, None)
        if investigation.awaits_collection:
            with collector_paused():
                freed = collect_for(investigation)
            investigation.uncounted_garbage += freed

    def _finished_loop(self, choice: Choice) -> tuple[LoopRecording, Snapshot | None]:
        """Unowned objects count only if they have outlived the collection. Others may have been let go by now."""
        samples = list(self._samples.rows)
        investigation = self._investigation_of(choice)
        if investigation is None:
            return self._loops.record(choice, samples), None
        has_unowned = bool(investigation.history.unowned_types())
        snapshot = self._last_snapshot(investigation, with_unowned=has_unowned)
        last = LoopSnapshot(
            snapshot, choice.judged.count, investigation.checkpoints.latest, USERS_ONLY, has_locals=False
        )
        if investigation.closed_at is None:
            investigation.history.update(last)
        investigation.history.update_unowned(last)
        loop = self._loops.record(choice, samples)
        holdings = [replace(holding, released=_is_released(holding, snapshot)) for holding in loop.holdings]
        if has_unowned:  # they have claimed what the graphs saved
            snapshot = self._last_snapshot(investigation, with_unowned=False)
        return self._explainer.with_all_stores(replace(loop, holdings=holdings), investigation), snapshot

    def _last_snapshot(self, investigation: Investigation, *, with_unowned: bool) -> Snapshot:
        """Graphs are listed in full. Of other holders it only has to tell whether they have been let go."""
        loop = investigation.loop
        if with_unowned:
            work = _WORK_WITH_UNOWNED
        elif investigation.closed_at is None and (loop.is_long or loop.is_in_library):  # nothing has grown
            work = _WORK_WHEN_HEALTHY
        elif any(holding.is_graph for holding in investigation.holdings):
            work = SHALLOW.work + 2 * investigation.closing_work
        else:
            work = SHALLOW.work + investigation.closing_work // 5
        inspector = self._instruments.inspector
        reach = investigation.reach if with_unowned else USERS_ONLY
        return inspector.snapshot(inspector.scope(loop), Limits(work), reach, investigation.history.suspects())

    def _without_loops(self, status: Status) -> Recording:
        gauge = self._watched.gauge
        guard = self._watched.guard
        samples = list(self._samples.rows)
        garbage: Counter[str] = Counter()
        for investigation in self._investigator.investigations.values():
            garbage += investigation.uncounted_garbage
        return Recording(
            status=status,
            samples=samples,
            checkpoints=list(self._watched.checkpointer.of_run),
            seconds=self._watched.elapsed() if status == "running" else samples[-1].seconds,
            in_notebook=bool(self._instruments.sources.cells()),
            garbage=dict(garbage),
            has_glibc_malloc=is_glibc_serving(),
            mapped=self._watched.checkpointer.mapped.growth(),
            names_files=linux_readers(),
            workers=gauge.workers.growth(),
            headrooms=[guard.headroom(), *gauge.headrooms()],
            inactive={name: device.inactive_split for name, device in gauge.devices.items()},
            expandable=list(filter(can_expand_segments, gauge.devices)),
            shared_limits=read_shared_limits() if gauge.workers.growth() else None,
            machine_bytes=guard.machine_bytes,
            notes=self._notes(),
        )

    def _notes(self) -> list[str]:
        notes = [*self._instruments.faults.notes, *self._watched.peaks.notes(), *self._watched.guard.notes()]
        if self._watched.gauge.blind_spots:
            notes.append(self._watched.gauge.blind_spots)
        if self._instruments.events.was_refused:
            notes.append(
                "A debugger or coverage tracer is installed and was left alone, so no line was traced: "
                "storing lines are read from the source, and loops in called code may go uncounted."
            )
        return notes


def _with_lines_merged(loop: LoopRecording) -> LoopRecording:
    return replace(loop, holdings=merged_by_line(list(loop.holdings)))


def _importance(loop: LoopRecording) -> tuple[bool, int]:
    """Among loops that are alike in this, the main one leads."""
    graphs = [holding for holding in loop.holdings if holding.is_graph and not holding.temporary]
    stores_graphs = any(holding.store and holding.store.observed for holding in graphs)
    if loop.is_set_up:
        return False, -1
    return stores_graphs, loop.kept if loop.kept > thresholds.SUSPICIOUS else 0


def _is_released(holding: Holding, snapshot: Snapshot) -> bool:
    root = holding.path[0]
    node = snapshot.root.find(holding.path)
    is_variable = root.kind == "global" and root.name.isidentifier()
    if not is_variable or (node and node.total.partial):
        return False
    if node is None:
        return True
    return (node.total.graph_size if holding.is_graph else node.total.size) < holding.kept / 2
