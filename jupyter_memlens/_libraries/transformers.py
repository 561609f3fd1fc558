"""transformers: its KV caches, its models, its Trainer's evaluation, and how far `generate` is going to run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from jupyter_memlens._libraries.library import Library, Remedy
from jupyter_memlens._platform.runtime.frames import frame_variables
from jupyter_memlens._platform.runtime.objects import instance_variables, is_a, loaded_class
from jupyter_memlens._platform.runtime.tensors import tensor_class

_CACHES = "transformers.cache_utils"


def is_cache(value: object) -> bool:
    return is_a(value, loaded_class(_CACHES, "Cache"))


def tensors_in_cache(cache: object) -> Iterator[Any]:
    """Its keys and values. A cache may have them in lists, in layers, or in one cache for each kind of attention."""
    for attribute in instance_variables(cache).values():
        for value in attribute if type(attribute) in (list, tuple) else (attribute,):
            if is_a(value, tensor_class()):
                yield value
            elif is_cache(value) or is_a(value, loaded_class(_CACHES, "CacheLayerMixin")):
                yield from tensors_in_cache(value)


def is_model(module: object) -> bool:
    return is_a(module, loaded_class("transformers.modeling_utils", "PreTrainedModel"))


def planned_length(frames: Iterable[FrameType]) -> int | None:
    """The prompt and all new tokens that a running `generate` allows itself."""
    for frame in frames:
        if frame.f_globals.get("__name__") == "transformers.generation.utils":
            length = instance_variables(frame_variables(frame).get("generation_config")).get("max_length")
            if type(length) is int:
                return length
    return None


LIBRARY = Library(
    "transformers",
    wholes=("transformers.Cache", "transformers.EvalLoopContainer"),
    remedies=(
        Remedy(
            "With `compute_metrics`, the Trainer gathers the logits of every batch. Reduce them first: "
            "`Trainer(..., preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1))`.",
            through=("transformers.EvalLoopContainer",),
        ),
        Remedy(
            "This KV cache is passed to every call, and each call adds its tokens to it. If the calls are independent, "
            "make a new cache for each. To reuse a prompt, cut it back after each call with `cache.crop(...)`.",
            through=("transformers.Cache",),
        ),
        Remedy(
            "Each output is kept together with its KV cache. Keep only the field that you need, such "
            "as `.sequences` or `.loss`, or pass `use_cache=False` to a plain forward pass.",
            keeps=("transformers.Cache",),
        ),
    ),
)
