"""`input-size`: the peak follows the input."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.loop_memory import LoopMemory, place_at
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.run import Peak
from jupyter_memlens._report.model import Finding, Outlier
from jupyter_memlens._units import format_bytes

_PADDED = re.compile(r"(input_ids|attention_mask)\W*\.shape\[1\]|^max\(map\(len")
_STANDS_OUT = 1.75  # times the median
_CLOSE = 0.8  # correlation
_VARIES = 1.3
_MOST_OUTLIERS = 5
_FEWEST_PEAKS = 6


def find_input_size(attribution: Attribution) -> Iterator[Finding]:
    memory = attribution.memory
    peaks = _peaks_of(memory)
    worst = worst_peaks(memory)
    quantity = _explain(peaks, worst[0]) if worst else None
    if quantity is None:
        return
    top = worst[0]
    usual = statistics.median(peak.size for peak in peaks)
    values = [peak.quantities[quantity] for peak in peaks if quantity in peak.quantities]
    # A peak that sets no record is seen only if a sample happens to catch it.
    at_usual = f", which needs {format_bytes(usual)}" if usual >= thresholds.SMALLEST_SPIKE else ""
    summary = (
        f"Peak memory{memory.where} depends on `{quantity}`. One iteration needed {format_bytes(top.size)} when that "
        f"was {top.quantities[quantity]:,.6g}; the usual value is {statistics.median_low(values):,.6g}{at_usual}."
    )
    finding = memory.finding("input-size", False, summary, top.size)
    finding.exact, finding.quantity = top.exact, quantity
    place_at(finding, memory.loop.peak_stack)
    finding.outliers = [as_outlier(peak, quantity) for peak in worst]
    finding.points = [[peak.quantities[quantity], peak.size] for peak in peaks if quantity in peak.quantities]
    if memory.change < top.size / 2:
        finding.evidence.append("That memory is freed again after the iteration.")
    finding.advice = (
        "The largest input decides whether the run fits. Process large samples in chunks, cap or skip them, "
        "or batch by size rather than by count."
    )
    if quantity in top.of_model:
        finding.evidence.insert(0, f"`{quantity}` is an input of the model that was running.")
    if _PADDED.search(quantity):
        finding.advice = (
            "A batch is padded to its longest text, so one long text sets the peak. Truncate the texts (`max_length`), "
            "or sort them by length and give the long ones a smaller batch."
        )
    yield finding


def as_outlier(peak: Peak, quantity: str | None = None) -> Outlier:
    return Outlier(peak.iteration, peak.size, peak.exact, peak.quantities.get(quantity or ""), peak.sample)


def worst_peaks(memory: LoopMemory) -> list[Peak]:
    """Those well above the median, the highest first."""
    peaks = _peaks_of(memory)
    if len(peaks) < _FEWEST_PEAKS:
        return []
    usual = statistics.median(peak.size for peak in peaks)
    ranked = sorted(peaks, key=lambda peak: -peak.size)[:_MOST_OUTLIERS]
    floor = max(_STANDS_OUT * usual, usual + thresholds.NOTABLE, ranked[0].size / 10)
    return [peak for peak in ranked if peak.size >= floor]


def _peaks_of(memory: LoopMemory) -> list[Peak]:
    """An iteration is filed under the memory that rose most. The first one's rise may be only warm-up."""
    peaks = list(memory.loop.peaks)
    if not peaks or max(peaks, key=lambda peak: peak.size).device != memory.device:
        return []
    first = peaks[0]
    rest = peaks[1:]
    is_largest_input = any(
        value > _VARIES * max((peak.quantities.get(name, value) for peak in rest), default=value)
        for name, value in first.quantities.items()
    )
    return peaks if first.iteration > 0 or is_largest_input else rest


def _explain(peaks: list[Peak], top: Peak) -> str | None:
    """Among quantities that fit about as well, the shortest name is the one that the user knows."""
    fits = {name: fit for name in top.quantities if (fit := _fit(peaks, name, top)) >= _CLOSE}
    best = [name for name, fit in fits.items() if fit >= max(fits.values()) - 0.005]

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        is_derived = name.endswith((".size", ".numel()")) or name.startswith("max(")
        return name not in top.watched, is_derived, name in top.of_model, len(name)

    return min(best, key=rank, default=None)


def _fit(peaks: list[Peak], name: str, top: Peak) -> float:
    known = [peak for peak in peaks if name in peak.quantities]
    values = [peak.quantities[name] for peak in known]
    fewest = _FEWEST_PEAKS // 2 if name in top.of_model else 0.8 * len(peaks)
    is_counter = len({peak.quantities[name] - peak.iteration for peak in known}) == 1 and name not in top.watched
    if is_counter and name.isidentifier():  # it rises with anything that does, and is no input
        return 0
    if len(known) < fewest or top.quantities[name] < _VARIES * statistics.median(values):
        return 0
    # A peak that no sample has caught, or that has only filled free memory, reads as nothing.
    caught = [peak for peak in known if peak.size >= thresholds.SMALLEST_SPIKE]
    if len(caught) < _FEWEST_PEAKS:
        return _correlation(known, name)
    return max(_correlation(known, name), _correlation(caught, name))


def _correlation(peaks: list[Peak], name: str) -> float:
    try:
        return statistics.correlation([peak.quantities[name] for peak in peaks], [peak.size for peak in peaks])
    except statistics.StatisticsError:  # it never varies
        return 0
