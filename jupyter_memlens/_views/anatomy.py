"""The anatomy of a step, and the holders of a device that ran out, as sections of a report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from jupyter_memlens._report.limit_names import within_limit
from jupyter_memlens._report.model import Anatomy, ModuleActivations, OutOfMemory, Part, PeakTensors, ReportData
from jupyter_memlens._units import format_bytes, plural
from jupyter_memlens._views.breakdown import Breakdown, Segment
from jupyter_memlens._views.facts import sentences
from jupyter_memlens._views.sections import Fact, Section

_Path = tuple[str, ...]
_PHASES = {"forward": "the forward pass", "backward": "the backward pass", "optimizer": "the optimizer's update"}
_TITLES = {"training": "One step", "inference": "One forward pass", "generation": "One generation"}
_MOST_TENSORS = 3
_WORTH_NAMING = 0.05  # of the peak
_BASES = {
    "estimated": "The step ran out before its end, so the rest of it is estimated from the part that finished.",
    "partial": (
        "Only a part of the step could be seen, so the activations and the peak are lower bounds. "
        "For exact figures, profile a smaller batch with --peak."
    ),
}


def anatomy_sections(data: ReportData) -> Iterator[Section]:
    if data.out_of_memory:
        yield Section(breakdown=_of_failure(data.out_of_memory))
    for anatomy in data.anatomy:
        yield Section(breakdown=_of_step(anatomy))
        yield Section(list(_facts(anatomy)))


def _of_failure(failure: OutOfMemory) -> Breakdown:
    parts = list(map(_segment, failure.held))
    if failure.requested_bytes:
        parts.append(
            Segment("the failed request", failure.requested_bytes, "asked for, and refused", is_remainder=True)
        )
    who = "RAM" if failure.device == "cpu" else f"memory on {failure.device}"
    return Breakdown(f"What held the {who}", parts, failure.capacity_bytes, "of capacity")


def _segment(part: Part) -> Segment:
    return Segment(part.name, part.kept_bytes, part.detail, parts=list(map(_segment, part.parts)))


def _of_step(anatomy: Anatomy) -> Breakdown:
    parts = [
        Segment("parameters", anatomy.parameters),
        Segment("gradients", anatomy.gradients),
        Segment("optimizer state", anatomy.optimizer),
        Segment("activations", anatomy.activations, "saved for backward", parts=_modules(anatomy)),
        Segment("KV cache", anatomy.kv_cache, "the keys and values of every token"),
        Segment("outputs", anatomy.outputs, "what the model returns"),
        Segment("unexplained", anatomy.unexplained, "measured, but not in any tensor of the step", is_remainder=True),
        Segment("other tensors", anatomy.other, "on the device, but not used by the step", is_remainder=True),
    ]
    temporaries = anatomy.peak_bytes - sum(part.size for part in parts)
    parts.append(Segment("temporaries", temporaries, "made and dropped within the step", is_remainder=True))
    shown = [part for part in parts if part.size > 0]
    limit_name = f"available to it {within_limit(anatomy.limit)}"
    remarks = list(_remarks(anatomy, overlap=-temporaries))
    return Breakdown(f"{_TITLES[anatomy.work]} on {anatomy.device}", shown, anatomy.limit_bytes, limit_name, remarks)


def _modules(anatomy: Anatomy) -> list[Segment]:
    tree = _tree({tuple(filter(None, module.name.split("."))): module for module in anatomy.modules}, 0)
    outside = anatomy.activations - sum(module.activations for module in anatomy.modules)
    if tree and outside > 0:
        tree.append(Segment("outside the model", outside, "such as the loss", is_remainder=True))
    return tree


def _tree(modules: dict[_Path, ModuleActivations], depth: int) -> list[Segment]:
    """The paths agree in their first `depth` steps. A module with one child alone is shown as that child."""
    groups: defaultdict[_Path, dict[_Path, ModuleActivations]] = defaultdict(dict)
    for path, module in modules.items():
        groups[path[: depth + 1]][path] = module
    segments = []
    for path, group in groups.items():
        name = ".".join(path)
        size = sum(each.activations for each in group.values())
        if len(path) <= depth:
            segments.append(Segment(name or "the model", size, "its own operations"))
        elif group.keys() == {path}:
            segments.append(Segment(name, size, group[path].type))
        else:
            inside = _tree(group, depth + 1)
            segments.append(inside[0] if len(inside) == 1 else Segment(name, size, parts=inside))
    return sorted(segments, key=lambda each: -each.size)


def _remarks(anatomy: Anatomy, overlap: int) -> Iterator[str]:
    if overlap > _WORTH_NAMING * anatomy.peak_bytes / 10:
        yield "The parts add up to more than the peak, because they are not all at their largest at the same time."
    if anatomy.basis in _BASES:
        yield _BASES[anatomy.basis]


def _facts(anatomy: Anatomy) -> Iterator[Fact]:
    when = f", in {_PHASES[anatomy.peak_phase]}" if anatomy.peak_phase else ""
    large = [each for each in anatomy.tensors[:_MOST_TENSORS] if each.kept_bytes >= _WORTH_NAMING * anatomy.peak_bytes]
    most = f"The most that it needs at once is {format_bytes(anatomy.peak_bytes)}{when}."
    yield sentences("peak", [most, *map(_alive_at_peak, large)], "list")
    if anatomy.batch_size is not None:
        yield sentences("batch", [_batch(anatomy)])
    savings = [f"About {format_bytes(saving.saved_bytes)}: {saving.advice}" for saving in anatomy.savings]
    if len(savings) > 1:
        savings.append("Each saving is for that change alone, so they do not add up.")
    if savings:
        yield sentences("to save", savings, "list")


def _alive_at_peak(tensors: PeakTensors) -> str:
    what = f"{plural(tensors.count, 'tensor')} of {tensors.dtype} {tensors.shape}"
    text = f"{format_bytes(tensors.kept_bytes)} of that is in {what}"
    if tensors.module and not tensors.role.startswith("the "):  # those with an article say more than a module does
        text += (
            f" from module `{tensors.module}`" if tensors.count == 1 else f", the first from module `{tensors.module}`"
        )
    return f"{text}: {tensors.role}." if tensors.role else f"{text}."


def _batch(anatomy: Anatomy) -> str:
    text = f"The batch size is {anatomy.batch_size:,}"
    if anatomy.sequence_length:
        text += f" and the sequence length {anatomy.sequence_length:,}"
    what = " of activations" if anatomy.activations else " of KV cache" if anatomy.kv_cache else ""
    if anatomy.bytes_per_token:
        text += f", at {format_bytes(anatomy.bytes_per_token)}{what} per token"
    elif anatomy.bytes_per_sample:
        text += f", at {format_bytes(anatomy.bytes_per_sample)}{what} per sample"
    return f"{text}.{_what_fits(anatomy)}"


def _what_fits(anatomy: Anatomy) -> str:
    if anatomy.largest_batch is None:
        return " Part of the peak is unexplained, so the batch that fits is not known." if anatomy.unexplained else ""
    text = f" The largest batch size that fits is {anatomy.largest_batch:,}"
    if not anatomy.largest_batch:
        text = " No batch size fits"
    if anatomy.longest_sequence:
        text += f" at this length, and the longest sequence at this batch size is {anatomy.longest_sequence:,}"
    if anatomy.largest_batch and anatomy.device == "cpu":
        text += ". That leaves a margin for the gaps between tensors. For small tensors on the CPU, it is over half"
    return f"{text}."
