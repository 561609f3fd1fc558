"""The verdict on one loop: its findings by rank, or why the evidence is not enough."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.causes.allocator import find_allocator
from jupyter_memlens._diagnose.causes.bounded import find_bounded
from jupyter_memlens._diagnose.causes.cycles import find_cycles
from jupyter_memlens._diagnose.causes.file_backed import find_file_backed
from jupyter_memlens._diagnose.causes.flat import flat_finding
from jupyter_memlens._diagnose.causes.graph import find_graphs
from jupyter_memlens._diagnose.causes.input_size import find_input_size
from jupyter_memlens._diagnose.causes.native import find_unheld, may_be_free
from jupyter_memlens._diagnose.causes.objects import find_objects, remarks_on_objects
from jupyter_memlens._diagnose.causes.queued import find_queued
from jupyter_memlens._diagnose.causes.recompilation import find_recompilation
from jupyter_memlens._diagnose.causes.workers import find_workers
from jupyter_memlens._diagnose.holder_growth import proves_leak
from jupyter_memlens._diagnose.loop_memory import LoopMemory, memories_of
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.run import LoopRecording, Recording
from jupyter_memlens._report.model import Cause, Finding
from jupyter_memlens._units import format_bytes, format_seconds, plural

CAUSES: tuple[Callable[[Attribution], Iterable[Finding]], ...] = (
    find_graphs,
    find_objects,
    find_recompilation,
    find_unheld,
    find_queued,
    find_bounded,
    find_cycles,
    find_workers,
    find_file_backed,
    find_input_size,
    find_allocator,
)
NO_LOOP = "To check for a leak, profile a loop that repeats this code."
SAME_SIZE = "The size of the process did not change"  # all that is known without malloc's figures
_PILES = ("cycles", "bounded")


@dataclass
class LoopVerdict:
    loop: LoopRecording
    attributions: list[Attribution]  # the host's first
    findings: list[Finding]
    summary: str
    leak: bool | None = None
    cause: Cause = "none"
    bytes_per_iteration: float = 0
    is_judged: bool = True  # otherwise it has too few iterations
    has_open_question: bool = False  # it keeps much memory, and nothing tells whether that would go on

    @property
    def memories(self) -> list[LoopMemory]:
        return [attribution.memory for attribution in self.attributions]


def judge_loop(recording: Recording, loop: LoopRecording) -> LoopVerdict:
    attributions = list(map(Attribution, memories_of(recording, loop)))
    findings = _ranked([finding for attribution in attributions for find in CAUSES for finding in find(attribution)])
    if not _can_judge(recording, loop, findings):
        return _too_short(attributions, findings)
    verdict = _by_findings(attributions, findings)
    if verdict.leak:
        return verdict
    return _unexplained_growth(attributions, findings) or _too_soon_after_step(attributions, findings) or verdict


def _can_judge(recording: Recording, loop: LoopRecording, findings: list[Finding]) -> bool:
    """A short loop is judged where a holder proves a leak, or where the growth has used up the memory."""
    if loop.steps >= thresholds.MIN_ITERATIONS:
        return True
    if recording.ran_out and loop.steps >= thresholds.MIN_ITERATIONS_WITH_PROOF:
        return True
    proven = {holding.holder for holding in loop.holdings if proves_leak(holding, loop.steps)}
    return any(finding.leak and finding.holder in proven for finding in findings[:1])


def _by_findings(attributions: list[Attribution], findings: list[Finding]) -> LoopVerdict:
    host = attributions[0].memory
    shown = list(findings) or [flat_finding(host)]
    for attribution in attributions:
        shown += remarks_on_objects(attribution, findings)
    top = shown[0]
    leaks = [finding for finding in findings if finding.leak and finding.device == top.device]
    rate = sum(finding.bytes_per_iteration for finding in leaks or [top])
    return LoopVerdict(host.loop, attributions, shown, top.summary, top.leak, top.cause, rate)


def _unexplained_growth(attributions: list[Attribution], findings: list[Finding]) -> LoopVerdict | None:
    attribution = max(attributions, key=Attribution.open_question)
    memory = attribution.memory
    rate = attribution.open_question()
    if not rate:
        return None
    if memory.recording.status == "running":
        why = "memlens is looking for what holds it"
    elif attribution.may_be_queued:
        why = (
            "JAX had not finished the work that the loop queued, which holds memory until it is done. "
            "End the code with `jax.block_until_ready(...)` on its result, and profile it again"
        )
    elif memory.loop.has_searched and may_be_free(memory):
        why = (
            "no Python object holds it. It is either a leak in C code, or freed memory that has not been returned "
            "to the system. Run the loop for longer: only a leak goes on growing"
        )
    else:
        why = "memlens did not find what holds it. Run the loop for more iterations"
    summary = f"Memory grows by {memory.rate_text(rate)}, and {why}."
    verdict = LoopVerdict(attributions[0].memory.loop, attributions, findings, summary, has_open_question=True)
    verdict.bytes_per_iteration = memory.per_iteration(rate)
    return verdict


def _too_soon_after_step(attributions: list[Attribution], findings: list[Finding]) -> LoopVerdict | None:
    if any(finding.cause == "input-size" for finding in findings):
        return None
    for attribution in attributions:
        memory = attribution.memory
        if memory.trend.may_step_again and memory.change >= thresholds.ALARM and not _has_settled(memory):
            when = memory.moment_text(memory.trend.levels_off_at or 0)
            summary = (
                f"Memory{memory.where} rose {format_bytes(memory.change)} after {when}, and the run ended too soon to "
                "tell whether that repeats. Run the loop for more iterations."
            )
            loop = attributions[0].memory.loop
            return LoopVerdict(loop, attributions, list(_grown_so_far(memory)), summary, has_open_question=True)
    return None


def _has_settled(memory: LoopMemory) -> bool:
    """Whether the loop has run to its end, and its step was not spread over its last, unmeasured iterations."""
    if memory.recording.status != "finished":
        return False
    before_last, last = memory.rows[-2:]
    is_one_iteration = memory.loop.axis != "second" and last.x - before_last.x <= 1
    return memory.trend.levels_off_at != last.x or is_one_iteration


def _ranked(findings: list[Finding]) -> list[Finding]:
    """Leaks first, then by size."""
    leaked = {finding.device: finding.kept_bytes for finding in findings if finding.leak}
    named = {finding.holder for finding in findings if finding.leak}

    def is_explained_by_a_leak(finding: Finding) -> bool:
        if finding.cause == "input-size":
            return finding.kept_bytes <= 2.5 * leaked.get(finding.device, 0)
        return finding.cause == "bounded" and finding.holder is not None and finding.holder in named

    findings = [
        finding for finding in findings if not (is_explained_by_a_leak(finding) or _is_slight_part(finding, findings))
    ]
    return sorted(findings, key=lambda each: (not each.leak, _is_by_product(each, findings), -each.kept_bytes))


def _is_slight_part(finding: Finding, findings: list[Finding]) -> bool:
    """Of a holder that has more on another device, as the nodes of a GPU's graphs are on the host."""
    if finding.holder is None or finding.kept_bytes >= thresholds.NOTABLE:
        return False
    elsewhere = [each for each in findings if each.holder == finding.holder and each.device != finding.device]
    return any(thresholds.A_GOOD_PART * each.kept_bytes > finding.kept_bytes for each in elsewhere)


def _is_by_product(finding: Finding, findings: list[Finding]) -> bool:
    """Memory that is kept free after a large input, or around a pile of its own order of size, is their doing."""
    return finding.cause == "allocator" and any(
        other.cause == "input-size" or (other.cause in _PILES and finding.kept_bytes < 4 * other.kept_bytes)
        for other in findings
        if other.device == finding.device
    )


def _too_short(attributions: list[Attribution], findings: list[Finding]) -> LoopVerdict:
    memories = [attribution.memory for attribution in attributions]
    recording = memories[0].recording
    loop = memories[0].loop
    shown = [finding for finding in findings if finding.cause == "file-backed"]
    shown += [replace(finding, leak=False) for finding in findings if finding.cause == "workers" and finding.holder]
    for memory in memories:
        shown += _grown_so_far(memory)
    change = _change_text(memories)
    if recording.status == "running":
        summary = f"Watching. A verdict needs {thresholds.MIN_ITERATIONS} iterations."
    elif loop.location is None:
        summary = f"{change} in {format_seconds(recording.seconds)}. {NO_LOOP}"
    else:
        summary = f"{change}. {too_few_iterations(loop.iterations)}"
    keeps_much = loop.kept >= thresholds.ALARM
    return LoopVerdict(loop, attributions, shown, summary, is_judged=False, has_open_question=keeps_much)


def too_few_iterations(count: int) -> str:
    return (
        f"The loop ran {plural(count, 'iteration')}, which is too few to tell a leak from warm-up. "
        f"Run at least {thresholds.MIN_ITERATIONS}, and 30 if you can."
    )


def _change_text(memories: list[LoopMemory]) -> str:
    """Of the memory that changed most."""

    def change(memory: LoopMemory) -> int:
        start = memory.loop.rows[0].reading
        in_use = memory.growth.level(memory.last) - memory.growth.level(start)
        if not memory.is_host:
            return in_use
        # The chart shows both, and new data may lie in freed memory that was resident already.
        return max(memory.last.resident - start.resident, in_use, key=abs)

    memory = max(memories, key=lambda each: abs(change(each)))
    size = change(memory)
    if abs(size) < thresholds.NOISE:
        return f"Memory use{memory.where} did not change" if memory.sees_malloc or not memory.is_host else SAME_SIZE
    return f"Memory{memory.where} {'rose' if size > 0 else 'fell'} by {format_bytes(abs(size))}"


def _grown_so_far(memory: LoopMemory) -> Iterator[Finding]:
    for holding in memory.holdings:
        if holding.is_owned and holding.grown > thresholds.NOTABLE:
            summary = f"`{holding.holder}` has grown by {format_bytes(holding.grown)} so far."
            finding = memory.held_finding("graph" if holding.is_graph else "objects", False, summary, holding)
            finding.kept_bytes = holding.kept
            yield finding
