"""`bounded`: warm-up, a cache or buffer with a limit, or graphs that a later backward frees."""

from __future__ import annotations

from jupyter_memlens._diagnosis.pool import NOTABLE, Pool
from jupyter_memlens._evidence import Holding
from jupyter_memlens._model import Finding
from jupyter_memlens._units import format_bytes


def has_room_to_fill(pool: Pool, holding: Holding) -> bool:
    """It has a limit, and that limit fits in memory."""
    headroom = min((each.size for each in pool.evidence.headrooms if each.device == pool.device), default=0)
    return holding.capacity is not None and holding.capacity - pool.kept_now(holding) <= 0.9 * headroom


def filling(pool: Pool, holding: Holding) -> Finding:
    capacity = format_bytes(holding.capacity or 0)
    kept = format_bytes(pool.kept_now(holding))
    if holding.max_items:
        summary = f"`{holding.holder}` holds {kept}, and stops at {holding.max_items:,} items, about {capacity}."
        advice = "That fits in memory. Lower the limit to keep less."
    else:
        summary = (
            f"`{holding.holder}` takes up its pages as they are first written: {kept} so far, of {capacity} in all."
        )
        advice = "The array was allocated beforehand and does not grow. Only a smaller array or dtype would take less."
    finding = pool.held_finding("bounded", False, summary, holding)
    finding.advice = advice
    return finding


def freed_by_backward(pool: Pool, holding: Holding, size: float) -> Finding:
    summary = f"`{holding.holder}` keeps graphs until a backward pass uses and frees them: up to {format_bytes(size)}."
    finding = pool.held_finding("bounded", False, summary, holding)
    finding.kept_bytes, finding.bytes_per_iteration = round(size), 0.0
    finding.advice = "Do not detach these: training needs their history. Calling backward more often lowers the peak."
    return finding


def find_plateau(pool: Pool, settled: list[Holding], explained: float) -> Finding | None:
    """`settled` are the holders that grew and then stopped, and `explained` is the rise that others account for."""
    trend = pool.trend
    # A holder that is emptied now and then leaves teeth many iterations high. Noise does not.
    emptied = [
        each for each in settled if (each.new_items > 0 or each.new_nodes > 0) and each.top_rate > trend.swing / 1000
    ]
    holder = max(emptied, key=lambda each: each.top_rate, default=None)
    if holder and trend.swing >= max(NOTABLE, 2.5 * holder.top_rate, trend.rise / 2):
        return _sawtooth(pool, holder)
    rise = trend.rise - max(trend.grown, explained)
    if rise < max(NOTABLE, trend.swing):
        return None
    when = "" if trend.levels_off_at is None else f" after {pool.moment_text(trend.levels_off_at)}"
    holder = max((each for each in settled if each.grown >= rise / 5), key=lambda each: each.grown, default=None)
    if holder is None:
        finding = pool.finding(
            "bounded", False, f"Memory{pool.where} rose {format_bytes(rise)}, then levelled off{when}.", rise
        )
    else:
        summary = f"`{holder.holder}` grew to {format_bytes(holder.kept)}, then levelled off{when}."
        finding = pool.held_finding("bounded", False, summary, holder)
        finding.bytes_per_iteration = 0.0
    if holder and holder.max_items:
        finding.evidence.append(f"It has a limit of {holder.max_items:,} items.")
    finding.advice = "This is warm-up, or a cache or buffer that has filled. A longer run will not take more."
    return finding


def _sawtooth(pool: Pool, holder: Holding) -> Finding:
    swing = pool.trend.swing
    if holder.store and holder.store.feeds_backward:
        return freed_by_backward(pool, holder, swing)
    summary = f"`{holder.holder}` fills and is emptied again, taking up to {format_bytes(swing)} each time."
    finding = pool.held_finding("bounded", False, summary, holder)
    finding.kept_bytes, finding.bytes_per_iteration = round(swing), 0.0
    finding.advice = "A longer run will not take more. Emptying it more often lowers the peak."
    if holder.is_graph:
        finding.advice += " Its tensors carry autograd history: unless a backward pass needs that, detach them."
    return finding
