"""How the user's torch differs from the others, as named questions."""

from __future__ import annotations

import functools
import re
import sys

from jupyter_memlens._platform.runtime.objects import instance_variables

_OLDEST_KNOWN = (2, 4)


def _version() -> tuple[int, ...]:
    """Empty where torch is not imported."""
    text = instance_variables(sys.modules.get("torch.version")).get("__version__")
    return _numbers_in(text) if type(text) is str else ()


@functools.cache
def _numbers_in(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def is_too_old() -> bool:
    """Then no graph is read, and no step is measured."""
    return () < _version() < _OLDEST_KNOWN


def too_old_note() -> str:
    return (
        f"memlens needs torch 2.4 or later to read autograd graphs and to measure a step, and this is torch "
        f"{'.'.join(map(str, _version()))}. What graphs keep is left out of the sizes."
    )


def shows_saved_tensors() -> bool:
    """`SavedTensor` has `data` and `unpack_hook`."""
    return _version() >= (2, 10)


def keeps_version_counter_in_saved_tensor() -> bool:
    return _version() < (2, 5)
