"""What to say of a device on which an allocation has failed: who held it, and what to do next."""

from __future__ import annotations

import re

from jupyter_memlens._diagnose.loop_memory import place_at
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._recording.steps import Origin, Shortage, Variable
from jupyter_memlens._report.model import Anatomy, Finding, OutOfMemory, Part, ReportData
from jupyter_memlens._step.analysis.step_sizes import keeps_enough
from jupyter_memlens._units import format_bytes

_RELEASE_FIRST = "First run `%memlens release`, since the error's traceback keeps the failed step's memory."
_MOST_NAMED = 6
_MOST_DELETED = 3
_WORTH_A_ROW = 0.005  # of all that is held
_FRAGMENTED = 0.1  # of the capacity, cached and of no use
_ORIGINS: dict[Origin, str] = {
    "earlier": "earlier cells' variables",
    "own": "this run's variables",
    "history": "earlier outputs and the last traceback",
}
_ORIGINS_IN_SCRIPT: dict[Origin, str] = {**_ORIGINS, "earlier": "earlier variables", "history": "the last traceback"}
_PHASES = {"forward": " in the forward pass", "backward": " in the backward pass", "optimizer": " in the optimizer"}


def explain_shortage(report: ReportData, recording: Recording, shortage: Shortage) -> Finding:
    """Fills in `report.out_of_memory` too."""
    refusal = shortage.refusal
    device = shortage.refusal.device
    leaks = [finding for finding in report.findings if finding.leak and finding.device == device]
    held = _holders(shortage, leaks, _ORIGINS if recording.in_notebook else _ORIGINS_IN_SCRIPT)
    report.out_of_memory = OutOfMemory(device, refusal.requested, refusal.limit or shortage.capacity, held)
    finding = Finding("none", False, _summary(shortage), shortage.allocated, device=device)
    place_at(finding, recording.error_stack)
    anatomy = next((each for each in report.anatomy if each.device == device), None)
    if not leaks:
        finding.advice = _next_step(recording, shortage, anatomy)
    return finding


def _summary(shortage: Shortage) -> str:
    refusal = shortage.refusal
    who = "The host" if refusal.device == HOST else refusal.device
    room = "" if shortage.capacity is None else f" of the {format_bytes(shortage.capacity)} that torch could use"
    asked = "" if refusal.requested is None else f", and torch asked for {format_bytes(refusal.requested)} more"
    return (
        f"{who} ran out of memory{_PHASES.get(shortage.phase or '', '')}. "
        f"{format_bytes(shortage.allocated)}{room} was in use{asked}."
    )


def _holders(shortage: Shortage, leaks: list[Finding], origins: dict[Origin, str]) -> list[Part]:
    device = shortage.refusal.device
    leaked = min(shortage.allocated, sum(leak.kept_bytes for leak in leaks))
    leaking = {match[0] for leak in leaks if (match := re.match(r"\w+", leak.holder or ""))}
    variables = [variable for variable in shortage.variables if variable.name not in leaking]
    held = [Part("a leak", leaked, parts=[Part(leak.holder, leak.kept_bytes) for leak in leaks if leak.holder])]
    left = shortage.allocated - leaked
    for origin, name in origins.items():
        own = [Part(variable.name, variable.size, device=device) for variable in variables if variable.origin == origin]
        held.append(Part(name, min(left, sum(each.kept_bytes for each in own)), parts=own[:_MOST_NAMED]))
        left -= held[-1].kept_bytes
    held.append(Part("the step", min(left, shortage.step)))
    held.append(Part("the rest of the process" if device == HOST else "other tensors", left - held[-1].kept_bytes))
    held += [Part("torch's cache", shortage.cached, "free, but in pieces"), *_outside_torch(shortage)]
    total = sum(each.kept_bytes for each in held)
    for part in held:
        part.device, part.parts = device, [each for each in part.parts if each.kept_bytes > _WORTH_A_ROW * total]
    return sorted((each for each in held if each.kept_bytes > _WORTH_A_ROW * total), key=lambda each: -each.kept_bytes)


def _outside_torch(shortage: Shortage) -> list[Part]:
    """Only where the driver lists the card's processes can they be told from this one's context."""
    refusal = shortage.refusal
    reserved = shortage.allocated + shortage.cached
    if refusal.total is None or refusal.free is None or refusal.is_capped:
        return []
    outside = max(0, refusal.total - refusal.free - reserved)
    if refusal.in_process is None:
        return [Part("other processes and the context", outside)]
    context = min(outside, max(0, refusal.in_process - reserved))
    return [Part("other processes", outside - context), Part("the context and libraries", context)]


def _next_step(recording: Recording, shortage: Shortage, anatomy: Anatomy | None) -> str:
    """What costs nothing comes first, where it would be enough."""
    missing = _missing(shortage, anatomy)
    capacity = shortage.refusal.limit or shortage.allocated
    considerable = max(missing, thresholds.A_GOOD_PART * capacity)
    history = sum(variable.size for variable in shortage.variables if variable.origin == "history")
    if history >= missing and recording.in_notebook:
        return f"Run `%memlens release`, which frees the {format_bytes(history)} that IPython keeps, and try again."
    unused = [variable for variable in shortage.variables if variable.origin == "earlier"][:_MOST_DELETED]
    if sum(each.size for each in unused) >= considerable:
        return _deleting(unused, considerable, recording)
    others = next((each.kept_bytes for each in _outside_torch(shortage)), 0)
    if others >= considerable:
        return (
            f"Stop what else uses {shortage.refusal.device}, such as other notebooks' kernels: it holds "
            f"{format_bytes(others)}. The driver's tool (nvidia-smi, xpu-smi) lists the processes."
        )
    is_fragmented = shortage.cached >= max(missing, shortage.refusal.requested or 0, _FRAGMENTED * capacity)
    if is_fragmented and shortage.refusal.device in recording.expandable:
        return (
            "The cache has the room, but not in one piece. Restart with "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True in the environment."
        )
    advice = advice_on_step(recording, anatomy) if anatomy else "Work in smaller pieces, or with a narrower dtype."
    return f"{_RELEASE_FIRST} {advice}" if shortage.phase and recording.in_notebook else advice


def _missing(shortage: Shortage, anatomy: Anatomy | None) -> int:
    """At least so much more would have been needed."""
    free = 0 if shortage.capacity is None else shortage.capacity - shortage.allocated - shortage.cached
    for_request = max(1, (shortage.refusal.requested or 0) - max(0, free))
    if anatomy is None or anatomy.limit_bytes is None:
        return for_request
    return max(for_request, anatomy.peak_bytes - anatomy.limit_bytes)


def _deleting(variables: list[Variable], needed: float, recording: Recording) -> str:
    names = []
    size = 0
    for variable in variables:
        if size < needed:
            names.append(variable.name)
            size += variable.size
    deletion = f"`del {', '.join(names)}`"
    if recording.in_notebook:
        return (
            f"Earlier cells left {format_bytes(size)} that this run did not make. If you no longer need it, run "
            f"{deletion}, and then `%memlens release`."
        )
    return f"{format_bytes(size)} was held before this code began. If it is not needed here, put {deletion} first."


def advice_on_step(recording: Recording, anatomy: Anatomy) -> str:
    """The one change for a step that does not fit, after what has to go before the next attempt."""
    names = [name for parts in recording.step_parts for name in parts.kept_by]
    if not (names and recording.in_notebook):
        return _change_to_step(anatomy)
    return f"Run `del {', '.join(names)}`, which frees the failed step's graph. {_change_to_step(anatomy)}"


def _change_to_step(anatomy: Anatomy) -> str:
    shorter = f"the sequence length to {anatomy.longest_sequence:,}" if anatomy.longest_sequence else ""
    if anatomy.largest_batch:
        is_mild = keeps_enough(anatomy.longest_sequence, anatomy.sequence_length)
        return f"Lower the batch size to {anatomy.largest_batch:,} or less{f', or {shorter}' if is_mild else ''}."
    if shorter:
        return f"Lower {shorter} or less."
    if anatomy.largest_batch is None:
        return "Halve the batch size until a step fits. Profile that step with --peak to get the largest batch size."
    missing = anatomy.peak_bytes - (anatomy.limit_bytes or 0)
    enough = [saving for saving in anatomy.savings if saving.saved_bytes >= missing]
    leaner = [saving for saving in anatomy.savings if saving.kind == "optimizer"]
    if enough or leaner:
        return (enough or leaner)[0].advice
    return "The weights are too large for any batch: load them in a narrower dtype, or freeze or offload some."
