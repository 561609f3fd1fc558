"""The balance: the growth of the process on each device, split into parts that add up to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.growth import rise_by_device
from jupyter_memlens._recording.readings import HOST, Reading
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._report.model import Balance, Part

GARBAGE = "garbage"
FREE = "free but not returned"
COMPILED = "compiled code"
SET_UP = "imports and set-up"
WARM_UP = "warm-up"
UNEXPLAINED = "unexplained"
FREED = "freed, or not yet written"
_DETAILS = {
    GARBAGE: "in reference cycles, which the collector frees",
    FREE: "the allocators will use it again",
    COMPILED: "kept by jax.jit or torch.compile",
    SET_UP: "taken outside the loop's iterations",
    WARM_UP: "taken in the loop, and no longer growing",
    UNEXPLAINED: "no holder was found",
    FREED: "what was there before has gone, or what is allocated has no pages yet",
}


def taken_on(device: str, reading: Reading) -> int:
    """What the process has from the system."""
    return reading.resident if device == HOST else reading.on(device).reserved


def free_on(device: str, reading: Reading) -> int:
    if device == HOST:
        return reading.free
    return reading.on(device).reserved - reading.on(device).allocated


def make_balance(device: str, grown: int, held: Counter[str], others: dict[str, int]) -> Balance:
    """`held` has the holders' bytes, and `others` those of the named parts. The rest is a part of its own."""
    parts = [Part(holder, size, device=device) for holder, size in held.most_common() if size > 0]
    rest = grown - sum(part.kept_bytes for part in parts) - sum(others.values())
    for name, size in {**others, UNEXPLAINED if rest > 0 else FREED: rest}.items():
        if size:
            parts.append(Part(name, size, _DETAILS[name], device))
    return Balance(device, grown, parts)


def unexplained_in(balance: Balance) -> int:
    return sum(part.kept_bytes for part in balance.parts if (part.name, part.detail) == _UNEXPLAINED_PART)


_UNEXPLAINED_PART = UNEXPLAINED, _DETAILS[UNEXPLAINED]  # a variable may have that name too


def balances_of(recording: Recording, attributions: Sequence[Attribution]) -> list[Balance]:
    """Of a run that has ended, the host first. `attributions` are those of all its loops."""
    if len(recording.checkpoints) < 2 or recording.status == "running":
        return []
    return [
        _balance_on(device, recording, [found for found in attributions if found.memory.device == device])
        for device in (HOST, *recording.checkpoints[-1].devices)
    ]


def _balance_on(device: str, recording: Recording, attributions: list[Attribution]) -> Balance:
    first = recording.checkpoints[0]
    last = recording.checkpoints[-1]
    grown = taken_on(device, last) - taken_on(device, first)
    held = _held_on(device, recording, attributions)
    free = free_on(device, last) - free_on(device, first)
    free += round(max((attribution.shown_to_be_free for attribution in attributions), default=0))
    others = {FREE: free}
    rest = grown - held.total() - free
    others[GARBAGE] = max(0, min(rest, recording.garbage.get(device, 0)))
    rest -= others[GARBAGE]
    others[COMPILED] = max(0, min(rest, round(sum(attribution.compiled for attribution in attributions))))
    rest -= others[COMPILED] + round(max((attribution.unexplained for attribution in attributions), default=0))
    # These two are known by when they were taken, so they get only what no holder has, and what has stopped growing.
    taken_in_loops = sum(_rise_in_loop(attribution) for attribution in attributions)
    for name, most in ((SET_UP, _set_up_on(device, recording)), (WARM_UP, taken_in_loops)):
        others[name] = max(0, min(rest, most))
        rest -= others[name]
    return make_balance(device, grown, held, others)


def _held_on(device: str, recording: Recording, attributions: Iterable[Attribution]) -> Counter[str]:
    """A variable that got its value in the run counts in full, and any other holder with what it gained."""
    names = [name for name in recording.names if name.device == device]
    held = Counter({name.holder: name.size for name in names if name.was_bound})
    counted = set(held)
    observed = set()
    for holder, root, size in _lasting_growth(attributions):
        if root not in counted:
            held[holder] = max(held[holder], size)  # two loops may have seen the same growth
            observed.add(root)
    held.update({name.holder: name.size for name in names if name.holder not in counted | observed})
    return held


def _lasting_growth(attributions: Iterable[Attribution]) -> Iterator[tuple[str, str, int]]:
    """Each holder that is still there as the run ends, with its variable and what it gained."""
    for attribution in attributions:
        for holding in attribution.memory.holdings:
            root = holding.path[0]
            was_seen_last = holding.progress.seen_at == attribution.memory.loop.steps or not holding.has_stopped
            if was_seen_last and root.kind != "local" and not (holding.temporary or holding.released):
                yield holding.holder, root.name, holding.grown


def _rise_in_loop(attribution: Attribution) -> int:
    """Less what its holders, its garbage and its unexplained growth have."""
    memory = attribution.memory
    if memory.loop.location is None and not memory.loop.steps:
        return 0
    rise = rise_by_device(memory.loop.rows[0].reading, memory.last)[memory.device]
    explained = sum(size for *_, size in _lasting_growth([attribution])) + attribution.unexplained
    explained += memory.recording.garbage.get(memory.device, 0)
    in_first_iteration = rise - rise_by_device(memory.first, memory.last)[memory.device]
    return max(0, in_first_iteration, round(rise - explained))


def _set_up_on(device: str, recording: Recording) -> int:
    """What came with imports, what the loops' functions had as they began, and what came before a loop was noticed."""
    with_imports = sum(
        _rise_in_use(device, earlier, later)
        for earlier, later in pairwise(recording.checkpoints)
        if later.modules > earlier.modules
    )
    size = with_imports
    for loop in recording.loops:
        before_loop = _rise_in_use(device, recording.checkpoints[0], loop.rows[0].reading)
        was_seen_from_start = loop.is_exact and loop.rows[0].x == 0
        if was_seen_from_start:
            before_loop = min(before_loop, with_imports + loop.held_in_locals)
        size = max(size, before_loop)
    return size


def _rise_in_use(device: str, earlier: Reading, later: Reading) -> int:
    """In the balance's own terms, which also count what no allocator has, such as a loaded library's data."""
    if device == HOST:
        return max(0, later.occupied - earlier.occupied)
    return max(0, later.on(device).allocated - earlier.on(device).allocated)
