"""pandas: a frame by its columns. Their data is numpy's or Arrow's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jupyter_memlens._libraries.library import Column, Library
from jupyter_memlens._platform.runtime.objects import instance_variables, is_a, loaded_class
from jupyter_memlens._source.privacy import literal

_MOST_COLUMNS_NAMED = 4


def _columns_if_frame(value: Any) -> Iterator[Column] | None:
    return _columns_of(value) if is_a(value, loaded_class("pandas", "DataFrame")) else None


def _columns_of(frame: Any) -> Iterator[Column]:
    """pandas keeps columns of one dtype together, and then none of them can be freed alone."""
    manager = instance_variables(frame)["_mgr"]
    labels, index = manager.axes
    for block in manager.blocks:
        positions = block.mgr_locs.as_array
        names = [literal(labels[at : at + 1].tolist()[0]) or "..." for at in positions[:_MOST_COLUMNS_NAMED]]
        names += ["..."] * (len(positions) > _MOST_COLUMNS_NAMED)
        listed = ", ".join(names)
        step = f"[{listed}]" if len(names) == 1 else f"[[{listed}]]"
        removal = "" if "..." in names else f"{{}}.drop(columns=[{listed}], inplace=True)"
        yield Column(step, block.values, f"del {{}}{step}" if removal and len(names) == 1 else removal)
    yield Column(".index", index)


LIBRARY = Library("pandas", columns_of=_columns_if_frame, wholes=("pandas.NDFrame",))
