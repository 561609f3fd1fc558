"""`workers`: child processes grow."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.loop_memory import LINE_FROM_SOURCE, LoopMemory
from jupyter_memlens._diagnose.trend import Trend, find_trend
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import Path
from jupyter_memlens._recording.readings import HOST, WorkerGrowth
from jupyter_memlens._recording.run import InsideWorkers, Recording
from jupyter_memlens._recording.workers import copied_by
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes, plural

_WORTH_A_FINDING = 0.1  # a holder's share of the workers' growth
_WORTH_LISTING = 0.05  # of the growth of the largest worker
_MOST_LISTED = 8
_WARM_UP = 0.1  # of their time: workers copy pages and fill their queues over several iterations
_FEWEST_AFTER_WARM_UP = 4  # readings
_RUN_IT_HERE = (
    "The code that the workers run keeps memory. Profile it in this process (num_workers=0, n_jobs=1, map in place of "
    "pool.map) to get the holder and the line, or restart them now and then (maxtasksperchild, "
    "persistent_workers=False)."
)
_KEEP_IN_ARRAYS = (
    "Reading a Python object writes its reference count, so each worker ends up with a copy of the dataset. "
    "Keep the data in numpy arrays, tensors or Arrow tables rather than in lists or dicts."
)
_NO_CONTAINER_FOUND = (
    "The workers may be copying a dataset, or their own code may be filling free memory that they inherited. To tell "
    "which, profile it with num_workers=0. If nothing grows then, keep the dataset in numpy arrays, tensors or Arrow "
    "tables rather than in lists or dicts."
)


def _trend(memory: LoopMemory) -> Trend:
    """Of the checkpoints at which there were workers."""
    fresh = [(row.x, row.reading.workers) for row in memory.rows if row.reading.workers]
    while len(fresh) > 1 and fresh[-1][1] < 0.7 * fresh[-2][1]:  # they were shutting down
        fresh.pop()
    xs = [x for x, _ in fresh]
    sizes = [size for _, size in fresh]
    warm = sum(x <= xs[0] + _WARM_UP * (xs[-1] - xs[0]) for x in xs[1 : -_FEWEST_AFTER_WARM_UP + 1])
    return replace(find_trend(xs[warm:], sizes[warm:]), rise=find_trend(xs, sizes).rise)


@dataclass
class _Pile:
    """One holder, summed over the workers that have it."""

    holding: Holding  # one of theirs, with the storing line where any has it
    sizes: dict[int, float] = field(default_factory=dict)  # by pid
    keeps_growing: bool = False

    @property
    def size(self) -> float:
        return sum(self.sizes.values())


def find_workers(attribution: Attribution) -> Iterator[Finding]:
    memory = attribution.memory
    if not (memory.is_host and memory.recording.workers):
        return
    trend = _trend(memory)
    piles = _piles(memory.recording)
    held = sum(pile.size for pile in piles)
    keeps_growing = trend.grown >= thresholds.ALARM
    size = max(trend.grown, trend.rise) if keeps_growing else 0
    if max(size, held) < thresholds.ALARM:
        return
    for pile in piles:
        if pile.size >= _WORTH_A_FINDING * max(size, held):
            yield _held(memory, pile, trend)
    if size - held >= thresholds.ALARM or not piles:
        rest = _unheld(memory, size - held, held)
        # Beside a holder, a smaller rest is what any worker copies once, as its collector passes over all objects.
        if rest.holder or size - held > held:
            yield rest


def _piles(recording: Recording) -> list[_Pile]:
    """Each worker's recording is judged as any loop's is."""
    piles: dict[Path, _Pile] = {}
    for worker in recording.inside_workers.recordings:
        attribution = Attribution(LoopMemory(recording, worker.loop, HOST))
        growing = [*attribution.graphs, *attribution.objects]
        for holding in [*growing, *attribution.limited, *attribution.settled]:
            if holding.grown < thresholds.NOISE:
                continue
            pile = piles.setdefault(holding.path, _Pile(holding))
            if holding.store and holding.store.observed:
                pile.holding = holding
            pile.sizes[worker.pid] = pile.sizes.get(worker.pid, 0) + holding.kept
            pile.keeps_growing |= holding in growing
    return list(piles.values())


def _held(memory: LoopMemory, pile: _Pile, trend: Trend) -> Finding:
    holding = pile.holding
    workers = plural(len(pile.sizes), "worker")
    were_replaced = memory.recording.inside_workers.were_replaced
    has_room = holding.capacity is not None and _fits(memory, len(pile.sizes) * holding.capacity - pile.size)
    is_unseen_growth = pile.keeps_growing and not were_replaced  # the timeline may have too few readings of workers
    is_limited = has_room or not (trend.grown >= thresholds.ALARM or is_unseen_growth)
    rate = 0 if is_limited else pile.size / max(1, memory.span)
    if not is_limited:
        summary = f"`{holding.holder}` keeps growing in {workers}: {memory.growth_text(rate, pile.size)}."
    elif were_replaced:
        summary = (
            f"`{holding.holder}` grows to {format_bytes(pile.size)} in {workers}, and is freed when they are replaced."
        )
    else:
        outlook = "its size has a limit" if has_room else "has stopped growing"
        summary = f"`{holding.holder}` holds {format_bytes(pile.size)} in {workers}, and {outlook}."
    finding = memory.finding("workers", not is_limited, summary, pile.size, rate)
    finding.exact, finding.holder, finding.path, finding.pids = False, holding.holder, holding.hops, sorted(pile.sizes)
    finding.evidence.append(f"Each worker fills its own copy: {_sizes_by_pid(pile.sizes)}.")
    if were_replaced:
        finding.evidence.append("New workers start again from this process's copy, so what was stored is lost.")
    if store := holding.store:
        finding.location, finding.calls = store.location, store.calls
        if not store.observed:
            finding.evidence.append(LINE_FROM_SOURCE)
    finding.advice = (
        "What a worker stores is not shared with the others, so a cache costs up to its full size in each. Drop it, "
        "bound it (functools.lru_cache(maxsize=...)), or fill one array or tensor before the workers start."
    )
    return finding


def _fits(memory: LoopMemory, size: float) -> bool:
    return memory.headroom is not None and size <= memory.headroom.size


def _unheld(memory: LoopMemory, size: float, held: float) -> Finding:
    """The growth that no holder in a worker accounts for."""
    workers = sorted(memory.recording.workers, key=lambda each: -each.private)
    growing = [worker for worker in workers if worker.private > _WORTH_LISTING * workers[0].private]
    rate = size / max(1, memory.span)
    summary = f"Worker processes keep growing: {memory.growth_text(rate, size)}."
    finding = memory.finding("workers", True, summary, size, rate)
    finding.exact = False
    finding.evidence += [
        f"Process {each.pid} ({each.name}) grew by {format_bytes(each.private)}, start-up included."
        for each in growing[:_MOST_LISTED]
    ]
    inside = memory.recording.inside_workers
    if sum(map(copied_by, growing)) <= (sum(each.private for each in growing) - held) / 2:
        finding.evidence.append("The workers allocated it themselves. It was not copied from this process.")
        finding.evidence += _why_no_holder(inside, growing)
        finding.advice = _RUN_IT_HERE
        return finding
    finding.evidence.append(
        "Each worker copies the parent's memory as it reads it (copy-on-write). RSS does not show that."
    )
    container = next((each for each in inside.copied if each.share >= thresholds.A_GOOD_PART), None)
    if container is None:
        finding.advice = _NO_CONTAINER_FOUND
        return finding
    finding.summary = (
        f"Worker processes are each making a copy of `{container.holder}`: {memory.growth_text(rate, size)}."
    )
    finding.holder, finding.advice = container.holder, _KEEP_IN_ARRAYS
    finding.pids = sorted(each.pid for each in growing if copied_by(each) > 0)
    finding.evidence.append(
        f"The copied pages are those of the {container.items:,} items of this {container.type_name}, "
        f"which take {format_bytes(container.size)}. Each worker may come to copy all of that, and then stops growing."
    )
    return finding


def _why_no_holder(inside: InsideWorkers, growing: list[WorkerGrowth]) -> list[str]:
    if inside.recordings:
        return ["None of your variables in them holds it, so a library or C code may keep it."]
    for worker in growing:
        if worker.pid in inside.obstacles:
            return [f"Their variables could not be read: {inside.obstacles[worker.pid]}"]
    return [
        "Their variables were not read. That takes Python workers of `multiprocessing`, a DataLoader or joblib, "
        "and a second or so of growth."
    ]


def _sizes_by_pid(sizes: dict[int, float]) -> str:
    listed = [f"{format_bytes(size)} in process {pid}" for pid, size in sorted(sizes.items())[:_MOST_LISTED]]
    more = len(sizes) - len(listed)
    return ", ".join(listed) + (f", and {more} more" if more else "")
