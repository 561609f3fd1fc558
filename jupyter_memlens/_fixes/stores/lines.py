"""Kept and peak memory by line, from traced iterations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from jupyter_memlens._fixes.stores.facts import SourceFacts
from jupyter_memlens._recording.traces import Change, LineKey, Moment, Trace
from jupyter_memlens._report.model import Line, Location

_MOST_LINES = 160
_MOST_MATCHED = 300
_SMALLEST = 4000


def survivors(trace: Trace, guilty: Collection[LineKey]) -> list[Change]:
    """The gains that are still there when the iteration ends.

    Only each line's net change is known, so frees are paired with gains: one of the same size where there is one, else
    the latest. Lines known to be `guilty` give way last.
    """
    changes = sorted(trace.changes, key=lambda change: -abs(change.size))[:_MOST_MATCHED]
    gains = {at: change for at, change in enumerate(changes) if change.size > 0}
    unpaired = []
    for loss in (change for change in changes if change.size < 0):
        alike = [
            at for at in _latest_first(gains, loss, guilty) if abs(gains[at].size + loss.size) <= 0.02 * -loss.size
        ]
        if alike and gains[alike[0]].moment.line not in guilty:
            del gains[alike[0]]
        else:
            unpaired.append(loss)
    for loss in unpaired:
        owed = -loss.size
        for at in _latest_first(gains, loss, guilty):
            paid = min(owed, gains[at].size)
            gains[at], owed = gains[at]._replace(size=gains[at].size - paid), owed - paid
    return [gain for gain in gains.values() if gain.size > 0]


def _latest_first(gains: dict[int, Change], loss: Change, guilty: Collection[LineKey]) -> list[int]:
    """A gain after the loss can be paired too: it is what the previous iteration left."""

    def distance(at: int) -> tuple[bool, bool, int]:
        gain = gains[at]
        return gain.moment.line in guilty, gain.order > loss.order, -gain.order

    return sorted(gains, key=distance)


def native_culprit(traces: list[Trace]) -> Moment | None:
    """The line that keeps the most memory that no Python object accounts for."""
    kept: Counter[LineKey] = Counter()
    moments = {}
    for trace in traces:
        unseen = [change._replace(size=change.unseen) for change in trace.changes if abs(change.unseen) > _SMALLEST]
        for change in survivors(Trace(changes=unseen), ()):
            kept[change.moment.line] += change.size
            moments[change.moment.line] = change.moment
    return moments[kept.most_common(1)[0][0]] if kept else None


def tabulate_lines(facts: SourceFacts, marked: list[Location], most_kept: float) -> list[Line]:
    """`most_kept` is what an iteration can have kept, by the whole run. A trace also has warm-up and noise in it."""
    sized = [trace for trace in facts.traces if trace.has_sizes]
    traces = [trace for trace in sized if trace.complete] or sized
    ran = {line: moment.activation.function for trace in traces for line, moment in trace.moments.items()}
    guilty = {line for line in ran if any(_is_at(facts, line, location) for location in marked)}
    kept: Counter[LineKey] = Counter()
    for trace in traces:
        changes = survivors(trace, guilty)
        share = min(1, most_kept / max(1, sum(change.size for change in changes))) / len(traces)
        for change in changes:
            kept.update(dict.fromkeys(_with_callers(change.moment), round(share * change.size)))
    peaks = {line: max(trace.peaks.get(line, (0, False)) for trace in traces) for line in ran}
    rows = []
    for filename, function, first, last in _stretches(ran, kept, peaks, guilty, facts.filename):
        source = facts.sources[filename]
        for number in range(first, min(last, len(source.lines)) + 1):
            row = Line(
                source.label, number, source.lines[number - 1][:200], source.locate(number, function=function).function
            )
            if (filename, number) in ran:
                row.kept_bytes = kept[filename, number] if kept[filename, number] >= _SMALLEST else 0
                peak, row.exact = peaks[filename, number]
                row.peak_bytes = max(peak if peak >= _SMALLEST else 0, row.kept_bytes)
            rows.append(row)
    return rows[:_MOST_LINES]


def _is_at(facts: SourceFacts, line: LineKey, location: Location) -> bool:
    return location.line == line[1] and location.file == facts.sources[line[0]].label


def _with_callers(moment: Moment) -> set[LineKey]:
    caller = moment.activation.caller
    return {moment.line} | (_with_callers(Moment(caller, moment.activation.called_at)) if caller else set())


def _stretches(
    ran: dict[LineKey, str],
    kept: Counter[LineKey],
    peaks: dict[LineKey, tuple[int, bool]],
    guilty: set[LineKey],
    home: str,
) -> Iterator[tuple[str, str, int, int]]:
    """The functions that matter, each from its first line that ran to its last, in the order that they began."""
    functions: dict[tuple[str, str], list[int]] = {}
    for (filename, number), function in ran.items():
        if not function.endswith(("comp>", "<genexpr>", "<lambda>")):
            functions.setdefault((filename, function), []).append(number)
    most_kept = max(kept.values(), default=0)
    highest = max((size for size, _ in peaks.values()), default=0)
    for at, ((filename, function), numbers) in enumerate(functions.items()):
        lines = [(filename, number) for number in numbers]
        matters = any(line in guilty or kept[line] > most_kept / 10 or peaks[line][0] > highest / 4 for line in lines)
        if matters or (at == 0 and filename == home):
            yield filename, function, min(numbers), max(numbers)
