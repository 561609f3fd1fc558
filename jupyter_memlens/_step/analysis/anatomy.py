"""From the parts of a step to its peak, and the largest batch that fits."""

from __future__ import annotations

from functools import lru_cache
from operator import attrgetter

from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._recording.steps import StepParts
from jupyter_memlens._report.limit_names import within_limit
from jupyter_memlens._report.model import Anatomy, ModuleActivations
from jupyter_memlens._step.analysis.savings import find_savings
from jupyter_memlens._step.analysis.step_sizes import largest_batch, longest_sequence, peak_of, room_of, unexplained_in
from jupyter_memlens._units import KB, format_bytes

_WORK = {"training": "A step", "inference": "A forward pass", "generation": "A generation"}
_SLIGHT = 100 * KB  # beside a GPU, the host has a few scalars of the step


def anatomies_of(recording: Recording) -> list[Anatomy]:
    """The one that ran out first, and then the fullest."""
    largest = max(map(_tensor_bytes, recording.step_parts), default=0)
    shown = [parts for parts in recording.step_parts if _tensor_bytes(parts) >= min(_SLIGHT, largest)]
    anatomies = [(parts.ran_out, _anatomy(parts)) for parts in shown]
    return [each for _, each in sorted(anatomies, key=lambda pair: (not pair[0], -_fullness(pair[1])))]


def _tensor_bytes(parts: StepParts) -> int:
    """Without temporaries: on the host, those include what a GPU's libraries take as they load."""
    return parts.parameters + parts.gradients + parts.optimizer + parts.activations + parts.kv_cache + parts.outputs


def _fullness(anatomy: Anatomy) -> float:
    return anatomy.peak_bytes / max(1, anatomy.limit_bytes) if anatomy.limit_bytes is not None else 0


@lru_cache(maxsize=8)  # the live view asks again at each update
def _anatomy(parts: StepParts) -> Anatomy:
    """On the host, the rest of the process is taken off the limit. On a GPU it is in the peak, as torch counts it."""
    other = 0 if parts.device == HOST else parts.other
    room = room_of(parts)
    per_sample = _bytes_per_sample(parts)
    return Anatomy(
        device=parts.device,
        parameters=parts.parameters,
        gradients=parts.gradients,
        optimizer=parts.optimizer,
        activations=parts.activations,
        peak_bytes=peak_of(parts) + other,
        peak_phase=max(parts.moments, key=attrgetter("size")).phase,
        limit_bytes=None if room is None else max(0, room + other),
        modules=[
            ModuleActivations(name, size, parts.module_types.get(name, "")) for name, size in parts.modules.items()
        ],
        batch_size=parts.batch_size,
        bytes_per_sample=per_sample,
        largest_batch=largest_batch(parts),
        limit=parts.limit,
        other=other,
        basis=parts.basis,
        savings=find_savings(parts),
        work=parts.work,
        kv_cache=parts.kv_cache,
        outputs=parts.outputs,
        unexplained=unexplained_in(parts),
        sequence_length=parts.sequence_length,
        bytes_per_token=per_sample // parts.sequence_length if per_sample and parts.sequence_length else None,
        longest_sequence=longest_sequence(parts),
        tensors=parts.tensors,
    )


def _bytes_per_sample(parts: StepParts) -> int | None:
    """Of the activations, or else of the KV cache, or else of all that the batch takes."""
    if not parts.batch_size or parts.basis == "partial":
        return None
    size = parts.activations - parts.weight_copies or parts.kv_cache
    return (size or max(moment.for_batch for moment in parts.moments)) // parts.batch_size


def describe_step(anatomy: Anatomy) -> str:
    """A sentence or two for a summary."""
    verb = {"measured": "needs", "estimated": "needs about", "partial": "needs at least"}[anatomy.basis]
    where = "" if anatomy.device == HOST else f" on {anatomy.device}"
    batch = "" if anatomy.batch_size is None else f" with batch size {anatomy.batch_size:,}"
    if batch and anatomy.sequence_length:
        batch += f" and sequence length {anatomy.sequence_length:,}"
    parts = {
        "activations": anatomy.activations,
        "parameters": anatomy.parameters,
        "gradients": anatomy.gradients,
        "optimizer state": anatomy.optimizer,
        "KV cache": anatomy.kv_cache,
        "outputs": anatomy.outputs,
        "unexplained memory": anatomy.unexplained,
    }
    name = max(parts, key=parts.__getitem__)
    peak = f"{_WORK[anatomy.work]}{batch} {verb} {format_bytes(anatomy.peak_bytes)}{where}"
    text = f"{peak}, including {format_bytes(parts[name])} of {name}."
    if anatomy.limit_bytes is not None and anatomy.limit_bytes < anatomy.peak_bytes:
        text += f" Only {format_bytes(anatomy.limit_bytes)} was available to it {within_limit(anatomy.limit)}."
    if anatomy.largest_batch == 0:
        return f"{text} No batch size is small enough to fit."
    if anatomy.largest_batch:
        return f"{text} A batch size of up to {anatomy.largest_batch:,} fits."
    return text
