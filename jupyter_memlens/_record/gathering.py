"""Putting together the evidence of a run, while it goes on and when it is over."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter

from jupyter_memlens._diagnose.attribution import needs_collection, needs_trim
from jupyter_memlens._diagnose.growth import measure_growth
from jupyter_memlens._diagnose.holder_growth import is_needless_pile, proves_leak
from jupyter_memlens._heap.merging import merged_by_line
from jupyter_memlens._heap.roots import USERS_ONLY
from jupyter_memlens._heap.snapshot import Limits, Snapshot
from jupyter_memlens._loops.choice import Choice, Weight, choose_loops
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._platform.probes.procfs import linux_readers
from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._platform.runtime.frames import function_of
from jupyter_memlens._record.explaining import Explainer
from jupyter_memlens._record.investigation.cleanup import collect, trim
from jupyter_memlens._record.investigation.history import Look
from jupyter_memlens._record.investigation.inspector import Instruments
from jupyter_memlens._record.investigation.investigation import Investigation
from jupyter_memlens._record.investigation.investigator import Investigator
from jupyter_memlens._record.investigation.phases import close
from jupyter_memlens._record.metering.loop_meter import LoopReadings
from jupyter_memlens._record.metering.timeline import BoundedTimeline
from jupyter_memlens._record.sampler import Watched
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding, Progress
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.run import Cleanup, Evidence, InnerPile
from jupyter_memlens._recording.traces import CodeLine
from jupyter_memlens._report.model import Location, Status
from jupyter_memlens._units import format_bytes

_MOST_NAMED = 6
_MOST_WORDS = 60
_SHORTEST_CENSUS = 0.04  # seconds
_OBJECTS_WHEN_HEALTHY = 2000


class Gatherer:
    def __init__(
        self, watched: Watched, over_time: BoundedTimeline, investigator: Investigator, instruments: Instruments
    ) -> None:
        self._watched, self._over_time = watched, over_time
        self._investigator, self._instruments = investigator, instruments
        self._meter, self._readings, self._sources = watched.meter, watched.loop_meter.readings, instruments.sources
        self._explainer = Explainer(instruments.sources, instruments.backward)

    def so_far(self, status: Status) -> Evidence:
        """Cheap, and safe from the sampler's thread."""
        evidence, investigation = self._gather(status)
        return self._explainer.with_seen_stores(evidence, investigation) if investigation else evidence

    def conclude(self, status: Status, failed_in: list[CodeLine]) -> Evidence:
        """Takes the last looks, which may be long."""
        _, investigation = self._gather(status, explains_choice=True)
        if investigation and investigation.has_something_to_explain():
            close(investigation, None)
        evidence = replace(self._gather(status)[0], cleanup=Cleanup())
        if needs_collection(evidence):
            evidence = replace(evidence, cleanup=collect(self._meter, evidence.rows[-1].reading))
        has_unowned = bool(investigation and investigation.history.unowned_types())
        snapshot = self._last_snapshot(investigation, with_unowned=has_unowned)
        if investigation:
            evidence = replace(evidence, holdings=self._final_holdings(investigation, snapshot))
        if has_unowned:
            snapshot = self._last_snapshot(investigation, with_unowned=False)  # they have claimed what the graphs saved
        if evidence.cleanup and needs_trim(evidence):
            evidence = replace(evidence, cleanup=replace(evidence.cleanup, trimmed=trim(self._meter)))
        sizes = ((step.name, node.total.on(HOST)) for step, node in snapshot.root.children.items())
        evidence = replace(
            evidence,
            error_stack=self._locate_lines(failed_in[-_MOST_NAMED:]),
            largest=sorted(sizes, key=lambda pair: -pair[1])[:_MOST_NAMED],
            inner_piles=list(self._inner_piles(investigation)),
        )
        return self._explainer.with_all_stores(evidence, investigation, snapshot, self._instruments.inspector.origin)

    def _gather(self, status: Status, *, explains_choice: bool = False) -> tuple[Evidence, Investigation | None]:
        evidence = self._without_loops(status)
        investigations = self._investigator.investigations
        weights = self._weights(investigations)
        choice = choose_loops(weights, tuple(self._watched.tracker.active), evidence.seconds)
        if explains_choice:
            _log_choice(weights, choice)
        if choice is None:
            return evidence, None
        evidence = self._with_loops(evidence, *choice)
        investigation = investigations.get(choice.judged)
        if investigation is None:
            return evidence, None
        holdings, net_growth = self._holdings(investigation), investigation.history.net_growth
        found = replace(evidence, holdings=holdings, has_searched=investigation.has_searched, net_growth=net_growth)
        return found, investigation

    def _without_loops(self, status: Status) -> Evidence:
        meter, guard, rows = self._meter, self._watched.guard, list(self._over_time.rows)
        is_running = status == "running"
        return Evidence(
            status=status,
            axis="second",
            rows=rows,
            seconds=perf_counter() - self._watched.loop_meter.began if is_running else rows[-1].seconds,
            mapped=meter.mapped.growth(),
            workers=meter.workers.growth(),
            headrooms=[guard.headroom(), *meter.headrooms()],
            inactive={name: each.inactive_split for name, each in meter.devices.items()},
            machine_bytes=guard.machine_bytes,
            names_files=linux_readers(),
            sees_heap=meter.sees_heap,
            misses_reuse=meter.misses_reuse,
            notes=self._notes(),
        )

    def _notes(self) -> list[str]:
        notes = [*self._instruments.faults.notes, *self._watched.peaks.notes(), *self._watched.guard.notes()]
        if self._meter.blind_spots:
            notes.append(self._meter.blind_spots)
        if self._instruments.events.was_refused:
            notes.append(
                "A debugger or coverage tracer is installed and was left alone, so no line was traced: "
                "storing lines are read from the source, and loops in called code may go uncounted."
            )
        return notes

    def _weights(self, investigations: Mapping[Loop, Investigation]) -> dict[Loop, Weight]:
        weights = {}
        for loop, readings in list(self._readings.items()):
            keeps_graphs = loop in investigations and investigations[loop].keeps_graphs
            counts = keeps_graphs or readings.growth > thresholds.SUSPICIOUS
            holdings = investigations[loop].holdings if loop in investigations else []
            has_proof = any(proves_leak(each, loop.count) for each in holdings)
            if readings.rows and not _only_runs_layers(readings, holdings):
                weights[loop] = Weight(readings.growth if counts else 0, readings.seconds_so_far, has_proof)
        return weights

    def _with_loops(self, evidence: Evidence, followed: Loop, judged: Loop) -> Evidence:
        log = self._watched.peaks.logs.get(judged)
        peaks = log.peaks() if log else []
        highest = max((peak for peak in peaks if peak.stack), key=lambda peak: peak.size, default=None)
        evidence = replace(
            evidence,
            iterations=followed.counted,
            total=followed.total if followed.is_exact else None,
            loop=self._locate(followed),
            loop_names=sorted(followed.site.words)[:_MOST_WORDS],
            steps=judged.count,
            total_steps=judged.total if judged is followed and judged.is_exact else None,
            step_loop=None if judged is followed else self._locate(judged),
            peaks=peaks,
            peak_stack=self._locate_lines(highest.stack if highest else ()),
            notes=[*evidence.notes, *_notes_on_count(judged)],
        )
        rows = list(self._readings[judged].rows)
        if judged.is_timed or len(rows) < 2:
            return evidence
        return replace(evidence, axis="iteration" if judged is followed else "step", rows=rows)

    def _locate_lines(self, lines: Sequence[CodeLine]) -> list[Location]:
        return [self._sources[filename].locate(line, function=function) for filename, line, function in lines]

    def _locate(self, loop: Loop) -> Location:
        if loop.started_by:
            return self._locate_lines([loop.started_by])[0]
        return self._sources[loop.code.co_filename].locate(loop.site.line, loop.site.header_end, function_of(loop.code))

    def _holdings(self, investigation: Investigation) -> list[Holding]:
        holdings = list(map(self._with_usage, investigation.holdings))
        if not investigation.loop.is_timed:
            return holdings
        seconds = self._over_time.rows[-1].x  # the timeline is over time, and so are these
        return [replace(each, progress=Progress(each.grown / seconds, each.grown / seconds)) for each in holdings]

    def _with_usage(self, holding: Holding) -> Holding:
        return (
            replace(holding, usage=self._instruments.backward.usage_of(holding.path)) if holding.is_graph else holding
        )

    def _last_snapshot(self, investigation: Investigation | None, *, with_unowned: bool) -> Snapshot:
        inspector = self._instruments.inspector
        if investigation is None:
            return inspector.snapshot(inspector.scope(), Limits(_SHORTEST_CENSUS))
        # Graphs are listed in full. Of other holders it only has to tell whether they have been let go.
        again = 1.5 if any(each.is_graph for each in investigation.holdings) else 0.2
        limits = Limits(max(_SHORTEST_CENSUS + again * investigation.closing_seconds, 1.5 * with_unowned))
        has_had_time = investigation.loop.is_long or investigation.readings.seconds > 1
        if has_had_time and investigation.closed_at is None:  # nothing has grown
            limits = replace(limits, objects=_OBJECTS_WHEN_HEALTHY)
        reach = investigation.reach if with_unowned else USERS_ONLY
        return inspector.snapshot(inspector.scope(investigation.loop), limits, reach, investigation.history.suspects())

    def _final_holdings(self, investigation: Investigation, snapshot: Snapshot) -> list[Holding]:
        """Unowned objects count only if they outlive the collection. Others may have been let go since the loop."""
        look = Look(snapshot, investigation.loop.count, investigation.readings.latest, USERS_ONLY, has_locals=False)
        if investigation.closed_at is None:
            investigation.history.update(look)
        investigation.history.update_unowned(look)
        return [replace(each, released=_is_released(each, snapshot)) for each in self._holdings(investigation)]

    def _inner_piles(self, judged: Investigation | None) -> Iterator[InnerPile]:
        """An outer loop that only gathers the piles of one inside it has none of its own."""
        investigations = {
            loop: each
            for loop, each in self._investigator.investigations.items()
            if not _only_runs_layers(each.readings, each.holdings)
        }
        piles = {loop: list(self._piles_of(each, judged)) for loop, each in investigations.items()}
        for loop, found in piles.items():
            inside = [each.kept for inner, theirs in piles.items() if loop in inner.ancestors() for each in theirs]
            own = [each for each in found if max(inside, default=0) < thresholds.A_GOOD_PART * each.kept]
            for holding in merged_by_line([self._explainer.with_store(each, investigations[loop]) for each in own]):
                yield InnerPile(holding, self._locate(loop))

    def _piles_of(self, investigation: Investigation, judged: Investigation | None) -> list[Holding]:
        """A holder that the loop was not seen to fill may have got its pile between two entries."""
        graphs = [self._with_usage(each) for each in investigation.history.at_highest.values() if each.is_graph]
        needless = [each for each in graphs if is_needless_pile(each, in_judged_loop=investigation is judged)]
        piles = [each for each in needless if _was_dropped(each, investigation, judged)]
        in_loop = {path for trace in investigation.traces for path in trace.gains}
        return [each for each in piles if each.path in in_loop] or piles


def _only_runs_layers(readings: LoopReadings, holdings: list[Holding]) -> bool:
    """With few steps, the longest loop is the one over a model's layers, and its growth is the activations."""
    lasting = [each for each in holdings if each.path[0].kind != "local" and not each.temporary]
    keeps_more = any(each.new_items > 0 and each.grown > thresholds.NOISE for each in lasting)
    return readings.is_part_of_step and not keeps_more


def _was_dropped(holding: Holding, investigation: Investigation, judged: Investigation | None) -> bool:
    """Otherwise it has either gone on growing or levelled off, which the judged loop's own timeline tells."""
    readings = investigation.readings
    was_entered_again = readings.count_at_entry > 0
    if holding.path[0].kind == "local" and (investigation is not judged or was_entered_again):
        return True
    timelines = (readings.rows, *([judged.readings.rows] if judged else []))
    return any(measure_growth(rows, holding.device).trend.swing >= holding.kept / 2 for rows in timelines)


def _is_released(holding: Holding, snapshot: Snapshot) -> bool:
    root, node = holding.path[0], snapshot.root.find(holding.path)
    is_variable = root.kind == "global" and root.name.isidentifier()
    if not is_variable or (node and node.total.partial):
        return False
    if node is None:
        return True
    return (node.total.graph_size if holding.is_graph else node.total.size) < holding.kept / 2


def _notes_on_count(loop: Loop) -> Iterator[str]:
    if loop.started_by:
        yield f"The loop is inside a library, so each call of {function_of(loop.code)} counts as an iteration."
    if not loop.is_exact:
        yield (
            f"The loop ran at least {loop.counted:,} times: it could not be counted throughout from outside. "
            "For an exact count, write the loop in the cell, or pass its iterable through record().track()."
        )


def _log_choice(weights: Mapping[Loop, Weight], choice: Choice | None) -> None:
    for loop, weight in weights.items():
        role = "judged" if choice and loop is choice.judged else "passed over"
        debug.log(f"{role}: {loop}, {loop.count:,} iterations, {weight.seconds:.3f} s, {format_bytes(weight.growth)}")
