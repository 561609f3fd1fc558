"""A few items of a large container, with the rest left untouched.

Even to list an item writes its reference count, and so copies its page where that is shared with a fork.
"""

from __future__ import annotations

import math
from itertools import chain, islice
from typing import Any

from jupyter_memlens._heap.layouts import Layout
from jupyter_memlens._heap.references import KEYS, References
from jupyter_memlens._platform.runtime.arrays import listed
from jupyter_memlens._recording.paths import ITEM


def item_count(container: Any, layout: Layout) -> int:
    """0 for an object that is no container of other objects."""
    base = layout.base
    if layout.shape in ("dict", "sequence", "tuple"):
        return int(base.__len__(container))
    owns_objects = layout.shape == "array" and base.dtype.__get__(container).kind == "O"
    return int(base.size.__get__(container)) if owns_objects and base.base.__get__(container) is None else 0


def sample_of(container: Any, layout: Layout, count: int, offset: float = 0) -> References:
    """At most `count`: evenly spread where items can be indexed, from `offset` strides in, and otherwise the newest."""
    base = layout.base
    stride = max(1, math.ceil(item_count(container, layout) / count))
    spread = slice(int(offset * stride), None, stride)
    if base is list or base is tuple:
        yield ITEM, listed(chain.from_iterable(map(base.__getitem__, [container], [spread])))
    elif layout.shape == "array":
        yield ITEM, list(base.flat.__get__(container)[spread])
    elif base is dict:
        yield ITEM, listed(islice(reversed(dict.values(container)), count))
        yield KEYS, list(islice(reversed(dict.keys(container)), count))
    else:
        yield ITEM, listed(islice(getattr(base, "__reversed__", base.__iter__)(container), count))
