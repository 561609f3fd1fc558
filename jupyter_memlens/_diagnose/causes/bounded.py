"""`bounded`: warm-up, a cache or buffer with a limit, or graphs that a later backward frees."""

from __future__ import annotations

from operator import attrgetter

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.causes.generation import generation_finding
from jupyter_memlens._diagnose.holder_growth import was_kept_for_backward
from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes


def find_bounded(attribution: Attribution) -> list[Finding]:
    memory = attribution.memory
    findings = [
        _filling(memory, holding) for holding in attribution.limited if memory.kept_now(holding) > thresholds.NOTABLE
    ]
    large = [holding for holding in attribution.of_generation if memory.kept_now(holding) > thresholds.NOTABLE]
    findings += [generation_finding(memory, holding) for holding in large]
    consumed = [
        holding
        for holding in attribution.settled
        if was_kept_for_backward(holding) and holding.kept > thresholds.NOTABLE
    ]
    findings += [_kept_for_backward(memory, each, each.kept) for each in consumed]
    if findings or attribution.garbage > thresholds.NOTABLE:
        return findings
    return list(filter(None, [_sawtooth(attribution) or _plateau(attribution)]))


def _filling(memory: LoopMemory, holding: Holding) -> Finding:
    capacity = format_bytes(holding.capacity or 0)
    kept = format_bytes(memory.kept_now(holding))
    if holding.max_items:
        summary = f"`{holding.holder}` holds {kept}, and stops at {holding.max_items:,} items, about {capacity}."
        advice = "That fits in memory, so nothing has to change. To keep less, lower that number of items."
    else:
        summary = (
            f"`{holding.holder}` takes memory only as it is filled in: {kept} so far, and {capacity} when it is full."
        )
        advice = "The array was allocated beforehand and does not grow. Only a smaller array or dtype would take less."
    finding = memory.held_finding("bounded", False, summary, holding)
    finding.advice = advice
    return finding


def _at_most(memory: LoopMemory, holding: Holding, summary: str, size: float) -> Finding:
    finding = memory.held_finding("bounded", False, summary, holding)
    finding.kept_bytes, finding.bytes_per_iteration = round(size), 0.0
    return finding


def _kept_for_backward(memory: LoopMemory, holding: Holding, size: float) -> Finding:
    summary = f"`{holding.holder}` keeps graphs until a backward pass uses them: up to {format_bytes(size)}."
    finding = _at_most(memory, holding, summary, size)
    finding.advice = "Do not detach these: training needs their history. Calling backward more often lowers the peak."
    return finding


def _sawtooth(attribution: Attribution) -> Finding | None:
    """A holder that is emptied now and then leaves teeth many iterations high. Noise does not."""
    memory = attribution.memory
    swing = attribution.memory.trend.swing
    gaining = [holding for holding in attribution.settled if attribution.makes_teeth(holding) or holding.new_nodes > 0]
    holding = max(gaining, key=lambda each: each.progress.top_rate, default=None)
    if holding is None:
        return None
    if holding.grown < thresholds.A_GOOD_PART * swing and holding.progress.top_rate <= swing / 1000:
        return None
    if swing < max(thresholds.NOTABLE, 2.5 * holding.progress.top_rate, memory.trend.rise / 2):
        return None
    if holding.usage.needs_history:
        return _kept_for_backward(memory, holding, swing)
    summary = f"`{holding.holder}` fills and is emptied again, taking up to {format_bytes(swing)}."
    finding = _at_most(memory, holding, summary, swing)
    finding.advice = holding.remedy or "Emptying it more often lowers the peak."
    if holding.is_graph:
        finding.advice += " Its tensors carry autograd history: unless a backward pass needs that, detach them."
    return finding


def _plateau(attribution: Attribution) -> Finding | None:
    memory = attribution.memory
    trend = attribution.memory.trend
    explained = attribution.held + attribution.garbage + attribution.compiled + attribution.queued
    rise = trend.rise - max(trend.grown, explained + attribution.unexplained)
    if rise < max(thresholds.NOTABLE, trend.swing) or trend.may_step_again:
        return None
    when = "" if trend.levels_off_at is None else f" after {memory.moment_text(trend.levels_off_at)}"
    holding = max(
        (holding for holding in attribution.settled if holding.grown >= rise / 5), key=attrgetter("grown"), default=None
    )
    if holding is None:
        if rise - attribution.shown_to_be_free < thresholds.NOTABLE:
            return None
        summary = f"Memory{memory.where} rose by {format_bytes(rise)}, then levelled off{when}."
        finding = memory.finding("bounded", False, summary, rise)
    else:
        summary = f"`{holding.holder}` grew to {format_bytes(holding.kept)}, then levelled off{when}."
        finding = _at_most(memory, holding, summary, holding.kept)
    if holding and holding.max_items:
        finding.evidence.append(f"It has a limit of {holding.max_items:,} items.")
    finding.advice = "Nothing has to change: this is warm-up, or a cache or buffer that is now full."
    return finding
