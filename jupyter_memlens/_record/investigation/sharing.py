"""Whether other code can reach the lists and dicts in a value that has just been stored, by their reference counts."""

from __future__ import annotations

from types import FrameType
from typing import Any

from jupyter_memlens._platform.runtime.frames import frame_variables, is_top_level
from jupyter_memlens._platform.runtime.objects import ONE_OWNER, is_a, reference_counts

_MOST_VISITED = 2000


def has_shared_container(stored: list[Any], frame: FrameType) -> bool:
    """Beside its holder, a value may have one name in the frame that stored it, whose uses the source shows.

    `stored` must be the caller's only reference to the values, and is emptied.
    """
    variables = frame.f_globals if is_top_level(frame.f_code) else frame_variables(frame)
    named = set(map(id, list(variables.values())))
    del variables
    visited = 0
    while stored:
        visited += len(stored)
        counts = reference_counts(stored)
        for index, references in enumerate(counts):
            is_mutable = is_a(stored[index], list) or is_a(stored[index], dict)
            if is_mutable and references > ONE_OWNER + (id(stored[index]) in named):
                return True
        if visited > _MOST_VISITED:
            return True
        stored[:] = [item for value in stored for item in _containers_in(value)]
        named = set()
    return False


def _containers_in(value: Any) -> list[Any]:
    if is_a(value, dict):
        items = list(dict.values(value))
    else:
        items = next((list(base.__iter__(value)) for base in (list, tuple) if is_a(value, base)), [])
    return [item for item in items if is_a(item, dict) or is_a(item, list) or is_a(item, tuple)]
