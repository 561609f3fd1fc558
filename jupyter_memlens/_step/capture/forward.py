"""Measuring one outermost call of a model: its modules, its rise, and what it returns."""

from __future__ import annotations

from typing import Any

from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._step.capture.arguments import (
    ModuleCall,
    is_cache,
    parts_of_result,
    sizes_of_caches,
    tensors_beside_cache,
)
from jupyter_memlens._step.capture.live_tensors import LiveTensors, hidden_temporaries
from jupyter_memlens._step.capture.models import Models, storages_of
from jupyter_memlens._step.capture.passes import Pass
from jupyter_memlens._step.capture.tensor_sizes import sizes_of


class ForwardCall:
    """It fills in `seen`. It holds some of the user's objects, and lasts no longer than the call."""

    def __init__(self, seen: Pass, models: Models, call: ModuleCall, *, is_first: bool) -> None:
        self.seen = seen
        self.is_first = is_first  # of its pass
        self.heads: list[Any] = []  # the newest tensors with history
        self._models = models
        self._reader = TensorReader()
        self._given_caches = call.caches
        self._caches: dict[int, Any] = {}  # those that its modules are given, and fill in place
        self._live: LiveTensors | None = None
        self._latest_input: list[Any] = []  # with history
        self._hidden = 0  # of the latest call, for as long as it has made no other
        if is_first:
            seen.cache_before = sizes_of_caches(call.caches)
            known = seen.weights.parameters | seen.weights.buffers | storages_of(call.inputs)
            self._live = LiveTensors(known.keys())

    def enter(self, call: ModuleCall) -> None:
        log = self.seen.log
        if live := self._tensors_without_graph():
            live.note(call.inputs, log.running_name)
            self._caches.update((id(cache), cache) for cache in call.caches if type(cache) not in (list, tuple))
            self._hidden = hidden_temporaries(call.module, call.inputs)
        self._latest_input = list(filter(self._reader.has_history, call.inputs))[:1] or self._latest_input
        log.enter(call.module, self._models.name_of(call.module), call.inputs, self._reader)

    def leave(self, result: Any) -> None:
        log = self.seen.log
        parts = parts_of_result(result)
        live = self._tensors_without_graph()
        if live:
            live.note(tensors_beside_cache(parts), log.running_name)
            self.seen.hidden = max(self.seen.hidden, self._hidden)
            self._hidden = 0
        log.leave()
        if self.is_first and not log.depth:
            self._note_result(parts, live)

    def _tensors_without_graph(self) -> LiveTensors | None:
        """A graph tells its own tensors, so they are followed only until there is one."""
        if self._live and not self.seen.log.is_without_graph:
            self._live = None
        return self._live

    def _note_result(self, parts: list[Any], live: LiveTensors | None) -> None:
        seen = self.seen
        tensors = tensors_beside_cache(parts)
        self.heads = list(filter(self._reader.has_history, tensors)) or self._latest_input
        seen.returned = sizes_of(tensors)
        if live:
            seen.returned = {at: tensor._replace(module=live.maker_of(at)) for at, tensor in seen.returned.items()}
            given = sizes_of_caches(self._given_caches)
            seen.cache = sizes_of_caches([*self._caches.values(), *filter(is_cache, parts)]) or given
            seen.replaced_cache = {address: tensor for address, tensor in given.items() if address not in seen.cache}
            seen.fullest = live.fullest
