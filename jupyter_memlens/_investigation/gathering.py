"""Putting together the evidence of a run, while it goes on and when it is over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

from jupyter_memlens._diagnosis.attribution import needs_collection, needs_trim
from jupyter_memlens._evidence import MIN_ITERATIONS, Cleanup, CodeLine, Evidence, Headroom, Holding
from jupyter_memlens._heap.census import Budget, Census
from jupyter_memlens._heap.listing import list_tensors
from jupyter_memlens._heap.roots import USERS_ONLY, Reach
from jupyter_memlens._investigation import cleanup
from jupyter_memlens._investigation.history import Look
from jupyter_memlens._investigation.inspector import Lab
from jupyter_memlens._investigation.investigation import Study
from jupyter_memlens._loops.choice import choose_loops
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import Clock
from jupyter_memlens._model import Location, Status
from jupyter_memlens._recording.guard import Guard
from jupyter_memlens._recording.sampler import Sampler
from jupyter_memlens._runtime.objects import function_of
from jupyter_memlens._stores.facts import Clues
from jupyter_memlens._stores.held import find_store
from jupyter_memlens._stores.lines import tabulate_lines
from jupyter_memlens._stores.unheld import find_unheld_store

_MOST_TENSOR_GROUPS = 40
_MOST_EXPLAINED = 6
_OBJECTS_WHEN_HEALTHY = 5000


class Gatherer:
    def __init__(self, clock: Clock, lab: Lab, guard: Guard, sampler: Sampler) -> None:
        self._clock, self._lab, self._guard, self._sampler = clock, lab, guard, sampler
        self._sources = lab.setting.sources

    def so_far(self, status: Status) -> Evidence:
        """Cheap, and safe from the sampler's thread."""
        return self._gather(status)[0]

    def _gather(self, status: Status) -> tuple[Evidence, Study | None]:
        meter, seconds = self._lab.meter, perf_counter() - self._clock.began
        devices = [
            Headroom(name, name, each.total - each.allocated) for name, each in meter.devices.items() if each.total
        ]
        evidence = Evidence(
            status=status,
            axis="second",
            rows=list(self._sampler.timeline.rows),
            seconds=seconds,
            mapped=meter.mapped.growth(),
            workers=meter.children.growth(),
            headrooms=[self._guard.headroom(), *devices],
            inactive={name: each.inactive_split for name, each in meter.devices.items()},
            machine_bytes=self._guard.machine_bytes,
            names_files=meter.blind_spots is None,
            sees_heap=meter.sees_heap,
            misses_reuse=meter.misses_reuse,
            notes=self._notes(),
        )
        chosen = choose_loops(self._clock, seconds)
        if chosen is None:
            return evidence, None
        self._describe_loops(evidence, *chosen)
        study = self._clock.studies.get(chosen[1])
        evidence.holdings = self._holdings(study, chosen[1])
        if study:
            evidence.has_searched, evidence.unheld_store = study.has_searched, study.unheld_store
            evidence.net_growth = study.ledger.net_growth if study.ledger else 0
        return evidence, study

    def _notes(self) -> list[str]:
        notes = [*self._lab.faults.notes, *self._clock.watch_notes()]
        if self._lab.meter.blind_spots:
            notes.append(self._lab.meter.blind_spots)
        if self._lab.tracing.was_refused:
            notes.append(
                "A debugger or coverage tracer is installed and was left alone, so no line was traced: "
                "storing lines are read from the source, and loops in called code may go uncounted."
            )
        return notes

    def _describe_loops(self, evidence: Evidence, followed: Loop, judged: Loop) -> None:
        evidence.iterations, evidence.total, evidence.loop = followed.count, followed.total, self._locate(followed)
        evidence.steps, evidence.total_steps, evidence.peaks = judged.count, judged.total, judged.peaks.peaks()
        if judged is not followed:
            evidence.step_loop = self._locate(judged)
            evidence.total_steps = None
        if not judged.is_exact:
            evidence.notes.append(
                f"The loop ran at least {judged.count:,} times: it could not be counted throughout from outside. "
                "For an exact count, write the loop in the cell, or pass its iterable through record().track()."
            )
        if not judged.is_abandoned and len(judged.timeline.rows) > 1:
            evidence.axis, evidence.rows = "iteration" if judged is followed else "step", list(judged.timeline.rows)
        highest = max((peak for peak in evidence.peaks if peak.stack), key=lambda peak: peak.size, default=None)
        evidence.peak_stack = self._locate_lines(highest.stack if highest else ())

    def _locate_lines(self, lines: Sequence[CodeLine]) -> list[Location]:
        return [self._sources[filename].locate(line, function=function) for filename, line, function in lines]

    def _locate(self, loop: Loop) -> Location:
        return self._sources[loop.code.co_filename].locate(loop.site.line, loop.site.header_end, function_of(loop.code))

    def _holdings(self, study: Study | None, loop: Loop) -> list[Holding]:
        holdings = [replace(each, store=self._lab.stores.get(each.path)) for each in (study.holdings if study else [])]
        if loop.is_abandoned:  # the timeline is over time, and so are these
            seconds = self._sampler.timeline.rows[-1].x
            return [replace(each, rate=each.grown / seconds, pace=None, seen_at=None) for each in holdings]
        return holdings

    def conclude(self, status: Status, failed_in: list[CodeLine]) -> Evidence:
        """Takes the last looks, which may be long."""
        evidence, study = self._gather(status)
        if study and study.has_something_to_explain():
            study.look_closely(None)
        evidence = replace(self._gather(status)[0], seconds=evidence.seconds, cleanup=Cleanup())
        assert evidence.cleanup
        if needs_collection(evidence):
            cleanup.collect(self._lab.meter, evidence.cleanup, evidence.rows[-1].levels)
        has_unowned = bool(study and study.ledger and study.ledger.unowned_types())
        census = self._last_census(study, study.reach if study and has_unowned else USERS_ONLY)
        if study and study.ledger:
            evidence.holdings = self._final_holdings(study, census, evidence)
        if has_unowned:
            census = self._last_census(study, USERS_ONLY)  # unowned tensors have claimed what the graphs saved
        if needs_trim(evidence):
            cleanup.trim(self._lab.meter, evidence.cleanup)
        clues = study.clues() if study else Clues(self._sources, self._lab.setting.origin[0])
        self._explain(evidence, clues, census)
        evidence.error_stack = self._locate_lines(failed_in[-_MOST_EXPLAINED:])
        sizes = ((step.name, node.total.everything) for step, node in census.root.children.items())
        evidence.largest = sorted(sizes, key=lambda pair: -pair[1])[:_MOST_EXPLAINED]
        return evidence

    def _last_census(self, study: Study | None, reach: Reach) -> Census:
        ledger = study.ledger if study else None
        seconds = 0.06 + 1.5 * (study.closing_seconds if study else 0)
        scope = self._lab.scope(study.loop if study else None)
        budget = Budget(max(seconds, 1.5) if reach.unowned_types else seconds)
        if study and study.loop.is_long and study.closed_at is None:  # nothing has grown
            budget = replace(budget, objects=_OBJECTS_WHEN_HEALTHY)
        return self._lab.census(scope, budget, reach, ledger.suspects() if ledger else None)

    def _final_holdings(self, study: Study, census: Census, evidence: Evidence) -> list[Holding]:
        """Unowned objects count only if they outlive the collection. Others may have been let go since the loop."""
        assert study.ledger
        look = Look(census, study.loop.count, 0, USERS_ONLY, has_locals=False)
        if study.closed_at is None:
            study.ledger.update(look)
        study.ledger.update_unowned(look)
        holdings = self._holdings(study, study.loop)
        for holding in holdings:
            node = census.root.find(holding.path)
            is_variable = holding.path[0].kind == "global" and holding.path[0].name.isidentifier()
            if is_variable and not (node and node.total.partial):
                now = 0 if node is None else node.total.graph_size if holding.is_graph else node.total.size
                holding.released = now < holding.kept / 2
        return holdings

    def _explain(self, evidence: Evidence, clues: Clues, census: Census) -> None:
        largest = sorted(evidence.holdings, key=lambda holding: (not holding.is_graph, -holding.grown))
        for holding in largest[:_MOST_EXPLAINED]:
            if holding.is_owned and (holding.is_graph or holding.grown > 500_000):
                holding.store = find_store(holding, clues)
        if evidence.unheld_store:
            evidence.unheld_store = find_unheld_store([each for each in largest if not each.is_owned], clues)
        stores = filter(None, [evidence.unheld_store, *(each.store for each in evidence.holdings)])
        evidence.lines = tabulate_lines(clues, [store.location for store in stores])
        for group, holding in list_tensors(census)[:_MOST_TENSOR_GROUPS]:
            if holding.is_owned:
                evidence.tensors.append(group)
                known = next((each for each in largest if each.is_graph and _overlap(each, holding)), None)
                if evidence.steps >= MIN_ITERATIONS and holding.path[0] in census.temporaries:
                    group.piles_up = False
                store = known.store if known else find_store(holding, clues) if group.piles_up else None
                if store:
                    group.location, group.fix = store.location, store.fix


def _overlap(one: Holding, other: Holding) -> bool:
    shared = min(len(one.path), len(other.path))
    return one.path[:shared] == other.path[:shared]
