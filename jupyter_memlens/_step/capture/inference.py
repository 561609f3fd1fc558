"""From a pass that built no graph to the parts of a step: one forward pass, or a whole generation."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from heapq import nlargest
from operator import attrgetter

from jupyter_memlens._recording.steps import StepMoment, StepParts
from jupyter_memlens._step.capture.arguments import length_of_cache
from jupyter_memlens._step.capture.models import Models, by_device
from jupyter_memlens._step.capture.passes import Pass
from jupyter_memlens._step.capture.tensor_sizes import SizedTensor, largest_groups, total_on

KV_CACHE = "the KV cache"
_REPLACED = "the KV cache of the token before, which the caller still has"
_COPIED = "a tensor of the KV cache, while it is copied to add a token"
OUTPUTS = "the model's output"
_FLOAT32 = "torch.float32"


class InferenceAnalysis:
    """A pass that is given a filled cache decodes a token. Later ones that are not measured only extend it."""

    def __init__(self, seen: Pass, models: Models) -> None:
        self.seen = seen
        self._models = models
        self._call = next((call for call in seen.log.calls if call.name), seen.log.calls[0])
        self.parameters = seen.weights.parameters
        self.batch_size = self._call.batch_size
        self.is_decoding = bool(seen.cache_before)
        # What an encoder has left in the cache keeps its shape, and so does all of a static cache.
        shapes_before = {tensor.shape for tensor in seen.cache_before.values()}
        self._growing = {at: tensor for at, tensor in seen.cache.items() if tensor.shape not in shapes_before}
        self._constant = {at: tensor for at, tensor in seen.cache.items() if at not in self._growing}
        self._stretch = 1.0  # of the cache, since it was measured
        known = seen.cache.keys() | self._call.data.keys() | self.parameters.keys()
        returned = (tensor for address, tensor in seen.returned.items() if address not in known)
        self._outputs = [tensor._replace(role=OUTPUTS) for tensor in returned]

    @property
    def kind(self) -> Hashable:
        return self._call.name, self.is_decoding, self.batch_size

    @property
    def size(self) -> int:
        """Of its known tensors, to tell the larger of two passes by."""
        return sum(self._moment(device, self._inside(device)).size for device in self.devices())

    def extend_to(self, positions: int) -> None:
        """The generation is going on to so many."""
        if self._growing:
            self._stretch = max(self._stretch, positions / length_of_cache(self._growing))

    def extend_past(self, cache_bytes: int) -> None:
        """A later call of the generation has been given a cache of that size, and adds a token to it."""
        if not self._growing and cache_bytes > sum(tensor.size for tensor in self._constant.values()):
            # It only looked static, because this interpreter hides the new cache that the model returned.
            self._growing, self._constant = self._constant, {}
        if self._growing:
            growing, constant = (
                sum(tensor.size for tensor in part.values()) for part in (self._growing, self._constant)
            )
            self.extend_to(round((cache_bytes - constant) / growing * length_of_cache(self._growing)) + 1)

    def _length(self) -> int | None:
        if not self.is_decoding:
            return self._call.length or length_of_cache(self.seen.cache) or None
        return round(self._stretch * length_of_cache(self._growing)) + length_of_cache(self._constant) or None

    def devices(self) -> set[str]:
        return {*by_device(self.parameters.values()), *self.seen.fullest}

    def parts_on(self, device: str, parameters: int) -> StepParts:
        seen = self.seen
        inputs = by_device(self._call.data.values())[device]
        at_start = inputs + total_on(device, seen.cache_before.values())
        copied = self._copied(device)
        moments = [self._moment(device, tensors) for tensors in (copied, self._inside(device), self._outputs)]
        moments = seen.as_measured(device, moments, at_start)
        cache = [*self._constant.values(), *map(self._stretched, self._growing.values())]
        cache = [tensor._replace(role=KV_CACHE) for tensor in cache]
        replaced = [self._stretched(tensor)._replace(role=_REPLACED) for tensor in seen.replaced_cache.values()]
        added = total_on(device, cache + replaced) - moments[0].cache
        moments = [_with_more_cache(moment, added) for moment in moments]
        copied_at_end = [self._stretched(tensor) for tensor in copied]
        moments[0] = _with_more_passing(moments[0], total_on(device, copied_at_end) - total_on(device, copied))
        fullest = max(self._outputs, self._inside(device), copied_at_end, key=lambda group: total_on(device, group))
        return StepParts(
            device=device,
            moments=moments,
            basis=seen.basis,
            work="generation" if self.is_decoding else "inference",
            framework=seen.framework,
            parameters=parameters,
            weights_to_narrow=seen.weights.float32[device] if seen.weights.gain_from_half_precision(device) else 0,
            kv_cache=total_on(device, cache),
            outputs=total_on(device, self._outputs),
            tensors=largest_groups([*cache, *replaced, *fullest], device, self._models),
            small_block=min((tensor.size for tensor in cache if tensor.device == device), default=0),
            batch_size=self.batch_size,
            sequence_length=self._length(),
            other=max(0, seen.at_start[device] - at_start - parameters),
        )

    def _copied(self, device: str) -> list[SizedTensor]:
        """The largest tensor of the cache that the pass has exchanged for a longer one.

        The two are alive together only during `torch.cat`, which is too short for polling to be sure of.
        """
        if self.seen.replaced_cache:  # then all the old tensors are counted
            return []
        sizes_after = {tensor.size for tensor in self.seen.cache.values()}
        before = (tensor for tensor in self.seen.cache_before.values() if tensor.device == device)
        exchanged = [tensor._replace(role=_COPIED) for tensor in before if tensor.size not in sizes_after]
        return nlargest(1, exchanged, key=attrgetter("size"))

    def _inside(self, device: str) -> list[SizedTensor]:
        """Its layers are alike, so the last is as full as any, and by then the cache is whole."""
        fullest = self.seen.fullest.get(device, {})
        outputs = {tensor._replace(role=""): tensor for tensor in self._outputs}
        beside_cache = [
            tensor
            for address, tensor in fullest.items()
            if self.seen.cache.get(address) != tensor._replace(module=None)
        ]
        return [outputs.get(tensor, tensor) for tensor in beside_cache]

    def _moment(self, device: str, tensors: list[SizedTensor]) -> StepMoment:
        inputs = by_device(self._call.data.values())[device]
        cache = [*self.seen.cache.values(), *self.seen.replaced_cache.values()]
        square = (self._call.length, self._call.length)
        return StepMoment(
            phase="forward",
            module=None,
            gradients=0,
            fixed=0,
            saved=0,
            passing=inputs + total_on(device, tensors + cache),
            cache=total_on(device, cache),
            squared=total_on(device, (tensor for tensor in tensors if tensor.shape[2:] == square)),
            narrowed=total_on(device, (tensor for tensor in tensors + cache if tensor.dtype == _FLOAT32)) // 2,
        )

    def _stretched(self, tensor: SizedTensor) -> SizedTensor:
        shape = (*tensor.shape[:-2], round(self._stretch * tensor.shape[-2]), tensor.shape[-1])
        return tensor._replace(size=round(self._stretch * tensor.size), shape=shape)


def _with_more_cache(moment: StepMoment, added: int) -> StepMoment:
    return _with_more_passing(moment, added)._replace(cache=moment.cache + added)


def _with_more_passing(moment: StepMoment, added: int) -> StepMoment:
    """The added bytes are taken to have the same share of float32 as the known ones."""
    narrowed = round(moment.narrowed * (1 + added / max(1, moment.passing - moment.unseen)))
    return moment._replace(passing=moment.passing + added, narrowed=narrowed)


def as_generation(prompt: StepParts, decoding: StepParts) -> StepParts:
    """The pass over the prompt and the decoding that followed it, as one step."""
    held = _held_between_tokens(prompt, decoding)
    decoding = replace(decoding, moments=[_with_more_passing(moment, held) for moment in decoding.moments])
    peaks = [max(moment.size for moment in parts.moments) for parts in (prompt, decoding)]
    return replace(
        decoding,
        moments=prompt.moments + decoding.moments,
        tensors=prompt.tensors if peaks[0] > peaks[1] else decoding.tensors,
        outputs=max(prompt.outputs, decoding.outputs),
        prompt_length=prompt.sequence_length,
        other=min(prompt.other, decoding.other),
    )


def _held_between_tokens(prompt: StepParts, decoding: StepParts) -> int:
    """What the generating loop keeps beside the cache: an encoder's output, and the latest logits and their scores.

    It is the rise in level from the prompt to a later token. More than those tensors is the libraries' warm-up.
    """
    return min(max(0, decoding.other - prompt.other), prompt.outputs + 2 * decoding.outputs)
