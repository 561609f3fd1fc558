"""`none`: nothing grows, or too little is known to say."""

from __future__ import annotations

from jupyter_memlens._diagnose.causes.input_size import as_outlier, worst_peaks
from jupyter_memlens._diagnose.loop_memory import LoopMemory, place_at
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.paths import LAST_TRACEBACK
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes


def flat_finding(memory: LoopMemory) -> Finding:
    loop = memory.loop
    finding = _shape(memory)
    warm_up = memory.first.private - loop.rows[0].reading.private
    if abs(warm_up) > thresholds.NOTABLE and loop.axis != "second":
        verb = "took" if warm_up > 0 else "freed"
        finding.evidence.append(
            f"The first {loop.axis} {verb} {format_bytes(abs(warm_up))}. That happened once, and counts as warm-up."
        )
    if worst := [peak for peak in worst_peaks(memory) if peak.exact and peak.size > 5 * thresholds.NOTABLE]:
        finding.outliers = list(map(as_outlier, worst))
        place_at(finding, loop.peak_stack)
        finding.evidence.append(
            "Some iterations need far more memory than the rest, and the size of no variable explains it."
        )
        finding.advice = "Look at what those iterations work on."
        if memory.recording.in_notebook:
            finding.advice += " To test a guess, run the cell again with a flag such as `--watch 'len(sample)'`."
    return finding


def _shape(memory: LoopMemory) -> Finding:
    trend = memory.trend
    rows = memory.loop.rows
    over = memory.moment_text(rows[-1].x)
    if trend.grown > thresholds.NOISE:
        rate = trend.grown / memory.span
        summary = f"Memory grows too slowly to matter: {memory.growth_text(rate, trend.grown)}."
        return memory.finding("none", False, summary, trend.grown, rate)
    if trend.levels_off_at is not None and memory.change > thresholds.NOTABLE:
        step = f"Memory rose by {format_bytes(memory.change)} once, after {memory.moment_text(trend.levels_off_at)}"
        return memory.finding("none", False, f"{step}, and does not keep growing.", memory.change)
    start = rows[0].reading
    fall = max(start.resident - memory.last.resident, start.allocated - memory.last.allocated, -memory.change)
    if fall > thresholds.NOTABLE:
        shape = f"fell by {format_bytes(fall)} over {over}"
    elif max(trend.swing, memory.change) > thresholds.NOTABLE:
        swing = format_bytes(max(trend.swing, memory.change))
        shape = f"goes up and down by {swing} over {over}, and does not keep growing"
    else:
        shape = f"is flat over {over}"
    return memory.finding("none", False, f"Memory {shape}.", 0)


def ran_out_finding(memory: LoopMemory) -> Finding:
    """For a run that met its limit with no steady growth to blame."""
    recording = memory.recording
    held = memory.last.resident
    if recording.status == "limit":
        summary = "The run reached its memory limit."
    else:
        summary = f"The code asked for more memory than was free, while the process held {format_bytes(held)}."
    finding = memory.finding("none", False, summary, held)
    place_at(finding, recording.error_stack)
    largest = ((name, size) for name, size in recording.largest if size > thresholds.NOTABLE)
    for name, size in largest:
        if name != LAST_TRACEBACK:
            finding.evidence.append(f"`{name}` holds {format_bytes(size)}.")
        elif recording.status == "limit":
            finding.evidence.append(f"The variables of the stopped functions held {format_bytes(size)}, now freed.")
        else:
            finding.evidence.append(f"The traceback of this error holds {format_bytes(size)}.")
    finding.advice = "Make that step smaller (batches, chunks, a narrower dtype), or free what is no longer needed."
    return finding
