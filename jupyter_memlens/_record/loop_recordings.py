"""Choosing the loops to judge, and writing down what is known of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jupyter_memlens._diagnose.growth import rise
from jupyter_memlens._diagnose.holder_growth import proves_leak
from jupyter_memlens._loops.choice import Choice, Weight, choose_loops
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._platform.runtime.frames import function_of
from jupyter_memlens._record.explaining import Explainer
from jupyter_memlens._record.investigation.investigation import Investigation
from jupyter_memlens._record.investigation.investigator import Investigator
from jupyter_memlens._record.sampler import Watched
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding, Progress
from jupyter_memlens._recording.readings import Row
from jupyter_memlens._recording.run import LoopRecording
from jupyter_memlens._recording.traces import CodeLine
from jupyter_memlens._report.model import Location
from jupyter_memlens._source.files import Sources

_MOST_WORDS = 60


class LoopRecorder:
    """All of it is cheap, and safe from the sampler's thread."""

    def __init__(self, watched: Watched, investigator: Investigator, explainer: Explainer, sources: Sources) -> None:
        self._watched = watched
        self._investigator = investigator
        self._explainer = explainer
        self._sources = sources

    def choose(self, *, explains: bool = False) -> list[Choice]:
        investigations = self._investigator.investigations
        weights = {}
        for loop in list(self._watched.checkpointer.of_loop):
            weights[loop] = self._weight(loop, investigations.get(loop))
        choices = choose_loops(weights, tuple(self._watched.tracker.active))
        if explains:
            judged = {choice.judged: "set-up" if choice.is_set_up else "judged" for choice in choices}
            for loop, weight in weights.items():
                debug.log(f"{judged.get(loop, 'passed over')}: {loop}, {loop.count:,} iterations, {weight}")
        return choices

    def _weight(self, loop: Loop, investigation: Investigation | None) -> Weight:
        kept = self._watched.checkpointer.of_loop[loop].kept
        stretches = self._watched.timer.of_loop.get(loop)
        weight = Weight(
            kept=kept if kept > thresholds.SUSPICIOUS else 0,
            seconds=stretches.seconds_so_far if stretches else 0,
            builds_object=loop.is_in_constructor,
            runs_users_code=not loop.is_in_library,
        )
        if investigation is None:
            return weight
        holdings = [holding for holding in investigation.holdings if not (holding.temporary or holding.has_stopped)]
        largest = max(holdings, key=lambda holding: holding.grown, default=None)
        builds_model = largest is not None and any(hop.type == "Parameter" for hop in largest.hops)
        held = sum(holding.grown for holding in holdings)
        if investigation.keeps_graphs or held > thresholds.SUSPICIOUS:  # which no reading may show
            weight = weight._replace(kept=max(1, self._kept_by(loop)))
        return weight._replace(
            has_proof=any(proves_leak(holding, loop.count) for holding in investigation.holdings),
            builds_object=weight.builds_object or builds_model,
            runs_users_code=weight.runs_users_code or any(trace.calls for trace in investigation.traces),
        )

    def _kept_by(self, loop: Loop) -> int:
        """Without malloc's figures, what has filled freed memory shows only in the variables."""
        checkpoints = self._watched.checkpointer.of_loop[loop]
        investigation = self._investigator.investigations.get(loop)
        if investigation is None or checkpoints.latest.pools:
            return checkpoints.kept
        return max(checkpoints.kept, investigation.history.net_growth)

    def record(self, choice: Choice, samples: Sequence[Row]) -> LoopRecording:
        """Without stores. A loop that has too few checkpoints gets the run's `samples` in their place."""
        followed, judged, is_set_up = choice
        checkpoints = self._watched.checkpointer.of_loop[judged]
        log = self._watched.peaks.logs.get(judged)
        peaks = log.peaks() if log else []
        highest = max((peak for peak in peaks if peak.stack), key=lambda peak: peak.size, default=None)
        recording = LoopRecording(
            axis="iteration" if judged is followed else "step",
            rows=_alike(list(checkpoints.rows)),
            latest_sample=checkpoints.latest_sample,
            location=None if followed.is_over_time else self.locate(followed),
            names=sorted(followed.site.words)[:_MOST_WORDS],
            iterations=followed.counted,
            total=followed.total if followed.is_exact else None,
            step_location=None if judged is followed else self.locate(judged),
            steps=judged.count,
            total_steps=judged.total if judged is followed and judged.is_exact else None,
            is_exact=judged.is_exact,
            is_in_library=followed.is_in_library,
            is_set_up=is_set_up,
            kept=self._kept_by(judged),
            peaks=peaks,
            peak_stack=self.locate_lines(highest.stack if highest else ()),
            notes=list(_notes_on_count(judged)),
        )
        if investigation := self._investigator.investigations.get(judged):
            recording = replace(
                recording,
                holdings=list(map(self._explainer.with_usage, investigation.holdings)),
                held_in_locals=investigation.history.held_in_locals,
                net_growth=investigation.history.net_growth,
                has_searched=investigation.has_searched,
                collection=investigation.collection,
            )
        if len(recording.rows) < 2:
            return replace(recording, axis="second", rows=samples, latest_sample=None)
        return _over_time(recording) if judged.is_timed else recording

    def locate_lines(self, lines: Sequence[CodeLine]) -> list[Location]:
        return [self._sources[filename].locate(line, function=function) for filename, line, function in lines]

    def locate(self, loop: Loop) -> Location:
        if loop.started_by:
            return self.locate_lines([loop.started_by])[0]
        return self._sources[loop.code.co_filename].locate(loop.site.line, loop.site.header_end, function_of(loop.code))


def _alike(rows: list[Row]) -> list[Row]:
    """The allocators' figures count only if every row has them. On Arm they end with the import of torch."""
    if all(row.reading.pools for row in rows):
        return rows
    return [row._replace(reading=row.reading._replace(pools={})) for row in rows]


def _over_time(loop: LoopRecording) -> LoopRecording:
    """For a loop whose count is only estimated from the time that it has run."""
    seconds = max(1e-9, loop.rows[-1].seconds - loop.rows[0].seconds)
    rows = [row._replace(x=row.x * seconds / loop.rows[-1].x) for row in loop.rows]
    holdings = [_by_the_second(holding, loop, seconds) for holding in loop.holdings]
    return replace(loop, axis="second", rows=rows, latest_sample=None, holdings=holdings)


def _by_the_second(holding: Holding, loop: LoopRecording, seconds: float) -> Holding:
    if loop.location:  # its holders were seen at counts that are estimates too
        return replace(holding, progress=Progress(holding.grown / seconds, holding.grown / seconds))
    progress = holding.progress
    seen = next((row for row in loop.rows if row.x >= (progress.seen_at or loop.steps)), loop.rows[-1])
    at_its_rate = round(progress.rate * (loop.steps - seen.x)) * (not holding.has_stopped)
    since = max(0, min(at_its_rate, rise(seen.reading, loop.rows[-1].reading)))
    scale = loop.rows[-1].x / seconds
    progress = replace(progress, rate=scale * progress.rate, top_rate=scale * progress.top_rate, seen_at=loop.steps)
    kept = min(holding.kept + since, holding.capacity or holding.kept + since)
    return replace(
        holding,
        kept=kept,
        grown=holding.grown + kept - holding.kept,
        exact=holding.exact and not since,
        progress=progress,
    )


def _notes_on_count(loop: Loop) -> Iterator[str]:
    if loop.started_by:
        yield f"The loop is inside a library, so each call of {function_of(loop.code)} counts as an iteration."
