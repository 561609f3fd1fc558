"""The changes that would lower a step's peak, each tried out on the step's sizes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.steps import StepMoment, StepParts
from jupyter_memlens._report.model import Saving
from jupyter_memlens._step.analysis import advice
from jupyter_memlens._step.analysis.step_sizes import (
    accumulating,
    keeps_enough,
    largest_batch,
    longest_sequence,
    lowered,
    peak_of,
    with_batch_scaled,
    with_length_scaled,
)

_WORTH_SAYING = 0.03  # of the peak
_LARGEST_BLOCK = 0.4  # of the activations: a checkpoint of more would bring most of them back at once
_SMALLEST_BLOCK = 0.1  # of the heaviest block
_CHUNKS = 8  # of a chunked loss
_MOST_NAMED = 3


class _Block(NamedTuple):
    """Modules that would go into one checkpoint."""

    names: list[str]
    dropped: int  # their activations, less the input that the checkpoint keeps


def find_savings(parts: StepParts) -> list[Saving]:
    """The largest first."""
    changes = [_smaller_batch, _shorter_sequences]
    if parts.lacks_backward:
        changes += [_no_grad]
    elif parts.work == "training":
        changes += [_checkpointing, _chunked_loss, _mixed_precision, _leaner_optimizer]
    elif parts.basis != "partial":
        changes += [_no_cache, _half_precision]
    found = [saving for change in changes for saving in change(parts)]
    worthwhile = [each for each in found if each.saved_bytes >= _WORTH_SAYING * peak_of(parts)]
    return sorted(worthwhile, key=lambda each: -each.saved_bytes)


def _saved_by(parts: StepParts, moments: list[StepMoment]) -> int:
    return peak_of(parts) - peak_of(parts, moments)


def _no_grad(parts: StepParts) -> Iterator[Saving]:
    """A layer's input and output are still there together."""
    working = 2 * max(parts.module_inputs.values(), default=0)
    moments = [moment._replace(fixed=0, saved=0, passing=max(moment.passing, working)) for moment in parts.moments]
    yield Saving("no-grad", _saved_by(parts, moments), advice.NO_GRAD)


def _smaller_batch(parts: StepParts) -> Iterator[Saving]:
    """Half, or as much smaller as it takes to fit."""
    batch = parts.batch_size
    moments = accumulating(parts)
    if batch == 1:
        return
    if batch is None:
        text = "Halve the batch, and use 2 gradient accumulation steps." if parts.gradients else "Halve the batch."
        yield Saving("batch", _saved_by(parts, with_batch_scaled(moments, 0.5)), text)
        return
    count = max(2, math.ceil(batch / (largest_batch(parts, moments) or batch)))
    count = next((even for even in range(count, count + count // 2 + 1) if batch % even == 0), count)
    smaller = math.ceil(batch / count)
    saved = _saved_by(parts, with_batch_scaled(moments, smaller / batch))
    yield Saving("batch", saved, advice.smaller_batch(parts, smaller, count))


def _shorter_sequences(parts: StepParts) -> Iterator[Saving]:
    """Half, or as much shorter as it takes to fit."""
    length = parts.sequence_length
    if length is None or length < 2:
        return
    shorter = min(length // 2, longest_sequence(parts) or length)
    if largest_batch(parts) and not keeps_enough(shorter, length):
        shorter = length // 2
    saved = _saved_by(parts, with_length_scaled(parts.moments, shorter / length))
    yield Saving("sequence-length", saved, advice.shorter_sequences(parts, shorter))


def _chunked_loss(parts: StepParts) -> Iterator[Saving]:
    if parts.sequence_length:
        moments = lowered(parts.moments, lambda moment: moment.logits * (1 - 1 / _CHUNKS))
        yield Saving("loss", _saved_by(parts, moments), advice.chunked_loss(_CHUNKS))


def _no_cache(parts: StepParts) -> Iterator[Saving]:
    if parts.work == "inference" and parts.framework != "torch":
        yield Saving("cache", _saved_by(parts, lowered(parts.moments, attrgetter("cache"))), advice.NO_CACHE)


def _half_precision(parts: StepParts) -> Iterator[Saving]:
    """Not for an evaluation within training, whose weights have to stay as they are."""
    if parts.device == HOST and not parts.has_bfloat16:  # such a CPU makes each product in float32 first
        return
    if parts.weights_to_narrow and not parts.optimizer and parts.framework not in ("Trainer", "Lightning"):
        moments = lowered(parts.moments, lambda moment: moment.narrowed + moment.unseen / 2)
        yield Saving(
            "precision", _saved_by(parts, moments) + parts.weights_to_narrow // 2, advice.half_precision(parts)
        )


def _checkpointing(parts: StepParts) -> Iterator[Saving]:
    if parts.is_checkpointed or not parts.gradients:
        return
    totals = _with_submodules(parts.modules)
    names = _blocks_below("", parts, totals)
    singly = [_Block([name], totals[name] - parts.module_inputs[name]) for name in names]
    heaviest = max((each.dropped for each in singly), default=0)
    heavy = [each for each in singly if each.dropped > max(0, _SMALLEST_BLOCK * heaviest)]
    plans = []
    layers = [_Block([name], totals[name] - size) for name, size in parts.module_inputs.items() if _is_layer(name)]
    if layers and (switch := advice.checkpointing_switch(parts)):
        plans.append((layers, switch))
    elif heavy:
        plans.append((heavy, advice.checkpointing(_list_of([block.names[0] for block in heavy]))))
    if runs := _runs_of_layers(names, parts, totals):
        parent = names[0].rpartition(".")[0]
        plans.append((runs, advice.checkpointing_in_segments(f"`{parent}`" if parent else "the model", len(runs))))
    savings = [Saving("checkpointing", _saved_by(parts, _checkpointed(parts, blocks)), text) for blocks, text in plans]
    yield from sorted(savings, key=lambda each: -each.saved_bytes)[:1]


def _is_layer(name: str) -> bool:
    """An item of a list of modules that is inside no other such list."""
    *outer, last = name.split(".")
    return last.isdigit() and not any(map(str.isdigit, outer))


def _with_submodules(own: dict[str, int]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for name, size in own.items():
        for each in _lineage(name):
            totals[each] += size
    return totals


def _lineage(name: str) -> list[str]:
    """From the model down to the module."""
    steps = name.split(".") if name else []
    return [".".join(steps[:end]) for end in range(len(steps) + 1)]


def _blocks_below(parent: str, parts: StepParts, totals: Counter[str]) -> list[str]:
    """The modules that it calls, in that order, with any that is too large replaced by those that it calls."""
    blocks = []
    for name in parts.module_inputs:
        callers = [each for each in _lineage(name)[:-1] if each in parts.module_inputs or not each]
        if callers[-1:] == [parent]:
            inner = _blocks_below(name, parts, totals) if totals[name] > _LARGEST_BLOCK * totals[""] else []
            has_twin = any(_are_alike(name, other) and other != name for other in parts.module_inputs)
            blocks += [name] if has_twin and totals[name] < (1 - _LARGEST_BLOCK) * totals[""] else inner or [name]
    return blocks


def _are_alike(one: str, other: str) -> bool:
    """Items of the same list of modules."""
    (parent, _, index), (other_parent, _, other_index) = one.rpartition("."), other.rpartition(".")
    return parent == other_parent and index.isdigit() and other_index.isdigit()


def _runs_of_layers(names: list[str], parts: StepParts, totals: Counter[str]) -> list[_Block]:
    """A single layer of a Sequential saves little more than its input, so several go into each checkpoint."""
    is_sequential = len(names) >= 4 and all(_are_alike(names[0], name) for name in names)
    if not is_sequential or names[0].rpartition(".")[0] not in parts.module_inputs:
        return []
    count = round(math.sqrt(len(names)))
    length = len(names) // count
    runs = [names[at * length : (at + 1) * length if at < count - 1 else None] for at in range(count)]
    return [_Block(run, max(0, sum(totals[name] for name in run) - parts.module_inputs[run[0]])) for run in runs]


def _checkpointed(parts: StepParts, blocks: list[_Block]) -> list[StepMoment]:
    """A block's activations are gone until backward comes to it."""
    index_of = {name: at for at, block in enumerate(blocks) for name in block.names}
    dropped = dict(enumerate(block.dropped for block in blocks))
    still_dropped = sum(dropped.values())
    moments = []
    for moment in parts.moments:
        for name in _lineage(moment.module or ""):
            still_dropped -= dropped.pop(index_of.get(name, -1), 0)
        moments.append(moment._replace(saved=max(0, moment.saved - still_dropped)))
    return moments


def _list_of(names: list[str]) -> str:
    if len(names) > 2 and all(_are_alike(names[0], name) for name in names):
        return f"each of `{names[0]}` to `{names[-1]}`"
    shown = [f"`{name}`" for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        shown.append(f"{len(names) - _MOST_NAMED} more")
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def _mixed_precision(parts: StepParts) -> Iterator[Saving]:
    """Autocast also saves a half-size copy of each weight, until backward has been through it."""
    if not (parts.weights_to_narrow and parts.activations):
        return
    moments = []
    for moment in lowered(parts.moments, attrgetter("narrowed")):
        copies = round(parts.weights_to_narrow / 2 * min(1, moment.saved / parts.activations))
        moments.append(moment._replace(fixed=moment.fixed + copies))
    yield Saving("precision", _saved_by(parts, moments), advice.mixed_precision(parts))


def _leaner_optimizer(parts: StepParts) -> Iterator[Saving]:
    if not parts.optimizer:
        return
    moments = [moment._replace(fixed=0) if moment.phase == "optimizer" else moment for moment in parts.moments]
    saved = peak_of(parts) - peak_of(replace(parts, optimizer=0), moments)
    yield Saving("optimizer", saved, advice.leaner_optimizer(parts))
