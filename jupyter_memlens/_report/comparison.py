"""Runs side by side: did the fix work, or which ranks leak?"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from jupyter_memlens._recording import thresholds
from jupyter_memlens._report.model import Cause, Finding, ReportData, Timeline
from jupyter_memlens._units import format_bytes, plural

_NOISE = 0.2  # rates closer than this share count as equal
_ABOUT_AS_LONG = 0.9
_SHARED_NAMES = 0.5  # of the loop that has fewer
_ENDINGS = {
    "running": "is still going",
    "error": "ended in an error",
    "interrupted": "was interrupted",
    "limit": "was stopped at its limit",
    "out-of-memory": "ran out of memory",
    "killed": "was killed",
}
_LEAKS: dict[Cause, str] = {
    "graph": "kept autograd graphs",
    "objects": "kept objects",
    "native": "memory outside Python's objects",
    "recompilation": "compiled code",
    "workers": "worker processes",
}


def compare_runs(runs: Sequence[ReportData]) -> ReportData:
    """Ranks are peers. Other runs are in order of time: the first is before the fix and the last after it."""
    _check(runs)
    runs = deepcopy(list(runs))
    ranks = {run.rank for run in runs}
    if None not in ranks and len(ranks) == len(runs):
        by_rank = sorted(runs, key=lambda run: run.rank or 0)
        return _compare_ranks([replace(run, name="") for run in by_rank])  # their titles have their ranks
    _name_apart(runs)
    before = runs[0]
    after = runs[-1]
    if missing := _what_is_missing(before, after):
        comparison = _comparison(runs, after, missing)
        return comparison if after.leak else replace(comparison, leak=None)
    return _comparison(runs, after, _judge_fix(before, after))


def _check(runs: Sequence[ReportData]) -> None:
    if len(runs) < 2:
        raise ValueError(f"A comparison needs two runs, and has {len(runs)}. Profile the loop before and after a fix.")
    for position, run in enumerate(runs, start=1):
        if run.kind != "run":
            raise ValueError(
                f"Report {position} is a {run.kind}, which has no timeline to compare. "
                "Give reports of runs, from %%memlens or record()."
            )


def _name_apart(runs: list[ReportData]) -> None:
    """Two runs of one script have the same title."""
    names = [run.name or run.title for run in runs]
    for position, (run, name) in enumerate(zip(runs, names, strict=True), start=1):
        if name and names.count(name) > 1:
            run.name = f"{name} ({position})"


def _comparison(runs: list[ReportData], decisive: ReportData, summary: str) -> ReportData:
    return ReportData(
        kind="comparison",
        title=" vs ".join(run.name or run.title or f"run {at}" for at, run in enumerate(runs, start=1)),
        started=decisive.started,
        seconds=decisive.seconds,
        leak=decisive.leak,
        cause=decisive.cause,
        summary=f"{summary[0].upper()}{summary[1:]}.",
        iterations=decisive.iterations,
        bytes_per_iteration=decisive.bytes_per_iteration,
        peak_bytes=decisive.peak_bytes,
        findings=deepcopy(decisive.findings),
        runs=runs,
        sources=deepcopy(decisive.sources),
    )


def _what_is_missing(before: ReportData, after: ReportData) -> str | None:
    """Why the later run cannot tell what has become of the earlier one's memory."""
    if after.leak is None:
        return f"not enough evidence: {_no_verdict('the later run', after)}"
    if not _is_same_loop(before, after):
        return "these runs are of different loops, so they cannot show whether a fix worked. Run the first loop again"
    if not before.leak or before.cause in {finding.cause for finding in _leaks(after)}:
        return None
    if dropped := _holders_left_out(before, after):
        return (
            f"the later run {_verdict(after)}, but its loop no longer mentions `{dropped[0]}`, which held the leak, "
            "so it may be another loop and says nothing of a fix"
        )
    if after.status != "finished" and not after.leak:
        ending = f"{_ENDINGS[after.status]} after {_length_text(after)}"
        return f"not enough evidence: the later run {ending}; run it to its end"
    if not after.leak and not _is_long_enough(before, after):
        return (
            f"not enough evidence: the later run, of {_length_text(after)}, is too short to show the earlier one's "
            f"leak of {_leak(before)}; run it for as long"
        )
    if not after.leak and (holder := _holder_that_still_grows(before, after)):
        return f"not enough evidence: `{holder}` still grows in the later run, though by too little to be called a leak"
    return None


def _is_same_loop(before: ReportData, after: ReportData) -> bool:
    """A fix changes a line or two. A report that lacks the names goes by the loop's first line, numbers aside."""
    old = set(before.loop_names)
    new = set(after.loop_names)
    if old and new:
        return len(old & new) >= _SHARED_NAMES * min(len(old), len(new))
    return len({re.sub(r"\d+", "", run.loop.source) if run.loop else None for run in (before, after)}) == 1


def _holders_left_out(before: ReportData, after: ReportData) -> list[str]:
    """The variables that held a leak, and that the earlier loop mentions and the later one does not."""
    variables = [re.split(r"\W", finding.holder)[0] for finding in _leaks(before) if finding.holder]
    left_out = set(before.loop_names) - set(after.loop_names) if after.loop_names else set()
    return [name for name in variables if name in left_out]


def _holder_that_still_grows(before: ReportData, after: ReportData) -> str | None:
    """One that leaked, and has kept a good part of its rate."""
    rates = {finding.holder: finding.bytes_per_iteration for finding in _leaks(before) if finding.holder}
    for finding in after.findings:
        rate = rates.get(finding.holder or "")
        if rate and finding.cause != "bounded" and finding.bytes_per_iteration > thresholds.A_GOOD_PART * rate:
            return finding.holder
    return None


def _is_long_enough(before: ReportData, after: ReportData) -> bool:
    """It went about as far, or to where the earlier run had leaked plainly, and has itself grown far less by then."""
    share = _share_of_length(before, after)
    if share >= _ABOUT_AS_LONG:
        return True
    leaked = share * sum(finding.kept_bytes for finding in _leaks(before))
    if before.timeline.x:  # the leak may have begun late
        leaked = min(leaked, _growth_within(before.timeline, share))
    return leaked >= thresholds.ALARM and _growth_within(after.timeline, 1) < thresholds.A_GOOD_PART * leaked


def _growth_within(timeline: Timeline, share: float) -> int:
    """The most that a kind of live memory has grown after the first iteration, within that share of the run."""
    if not timeline.x:
        return 0
    row = min(bisect_left(timeline.x, share * timeline.x[-1]), len(timeline.x) - 1)
    on_host = "live" if "live" in timeline.series else "private"
    names = [name for name in timeline.series if name in (on_host, "workers") or name.endswith(" allocated")]
    return max((timeline.series[name][row] - timeline.series[name][min(1, row)] for name in names), default=0)


def _share_of_length(before: ReportData, after: ReportData) -> float:
    old = before.timeline
    new = after.timeline
    if old.x and new.x and old.axis == new.axis and old.x[-1]:
        return new.x[-1] / old.x[-1]
    return after.iterations / max(1, before.iterations)


def _length_text(run: ReportData) -> str:
    return plural(run.iterations, "iteration")


def _verdict(run: ReportData) -> str:
    if run.leak is None:
        return "has no verdict"
    return f"leaks {_leak(run)}" if run.leak else "does not leak"


def _judge_fix(before: ReportData, after: ReportData) -> str:
    if before.leak is None:
        earlier = _no_verdict("the earlier run", before)
        return f"not enough evidence of a change: the later run {_verdict(after)}, but {earlier}"
    if not before.leak and not after.leak:
        return (
            f"neither run leaks. The peak of the whole process went from {_change(before.peak_bytes, after.peak_bytes)}"
        )
    if not before.leak:
        return f"worse: the earlier run did not leak, and the later one leaks {_leak(after)}"
    if not after.leak:
        return f"the fix worked: the leak is gone. It was {_leak(before)}{_holder(before)}"
    return _judge_two_leaks(before, after)


def _judge_two_leaks(before: ReportData, after: ReportData) -> str:
    if before.cause not in {after.cause, *(finding.cause for finding in _leaks(after))}:
        return f"the leak of {_leak(before)} is gone, but the later run has another: {_leak(after)}{_holder(after)}"
    (old, old_unit), (new, unit) = _rate(before), _rate(after)
    if old_unit != unit:
        return f"both runs leak: the earlier one {_leak(before)}, and the later one {_leak(after)}"
    if new < old * (1 - _NOISE):
        return f"smaller, but it still leaks: growth fell from {_change(old, new)} {unit}{_holder(after)}"
    if new > old * (1 + _NOISE):
        return f"worse: growth rose from {_change(old, new)} {unit}{_holder(after)}"
    return f"no change: it still leaks {_leak(after)}{_holder(after)}"


def _compare_ranks(runs: list[ReportData]) -> ReportData:
    leaking = [run for run in runs if run.leak]
    unknown = [run for run in runs if run.leak is None]
    healthy = [run for run in runs if run.leak is False]
    decisive = max(leaking or unknown or healthy, key=lambda run: (_rate(run)[0], run.peak_bytes))
    clauses = []
    if leaking:
        clauses.append(f"{_ranks(leaking, 'leaks', 'leak, at worst')} {_leak(decisive)}{_holder(decisive)}")
    if healthy:
        clauses.append(_ranks(healthy, "does not leak", "do not leak"))
    if unknown:
        are_short = all(run.iterations < thresholds.MIN_ITERATIONS for run in unknown)
        clauses.append(
            f"{_ranks(unknown, 'was', 'were')} too short to judge"
            if are_short
            else _ranks(unknown, "has no verdict", "have no verdict")
        )
    return _comparison(runs, decisive, "; ".join(clauses))


def _ranks(runs: list[ReportData], verb_for_one: str, verb_for_many: str) -> str:
    *others, last = (str(run.rank) for run in runs)
    return f"ranks {', '.join(others)} and {last} {verb_for_many}" if others else f"rank {last} {verb_for_one}"


def _leaks(run: ReportData) -> list[Finding]:
    return [finding for finding in run.findings if finding.leak]


def _rate(run: ReportData) -> tuple[float, str]:
    """The findings' own rates come first: they leave out growth that is harmless."""
    rate = sum(finding.bytes_per_iteration for finding in _leaks(run)) or run.bytes_per_iteration
    return (rate, "per iteration") if rate else (sum(finding.kept_bytes for finding in _leaks(run)), "per run")


def _leak(run: ReportData) -> str:
    rate, unit = _rate(run)
    return f"{format_bytes(rate)} {unit} in {_LEAKS.get(run.cause, run.cause)}"


def _holder(run: ReportData) -> str:
    leaks = _leaks(run)
    return f", held by `{leaks[0].holder}`" if leaks and leaks[0].holder else ""


def _change(old: float, new: float) -> str:
    return f"{format_bytes(old)} to {format_bytes(new)}"


def _no_verdict(name: str, run: ReportData) -> str:
    if run.iterations >= thresholds.MIN_ITERATIONS:
        return f"{name} has no verdict"
    return f"{name} is too short to judge with {_length_text(run)}; run it for longer"
