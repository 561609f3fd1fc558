"""matplotlib: the pixels of a canvas."""

from __future__ import annotations

from typing import Any

from jupyter_memlens._libraries.library import Insides, InsidesReader, Library
from jupyter_memlens._platform.runtime.objects import class_name


def _reader_for(cls: type) -> InsidesReader | None:
    return _inside_canvas if class_name(cls) == "RendererAgg" else None


def _inside_canvas(renderer: Any) -> Insides:
    with memoryview(renderer) as pixels:
        return Insides(pixels.nbytes)


MATPLOTLIB = Library("matplotlib", _reader_for)
