"""matplotlib: the pixels of a canvas, the figures that pyplot keeps, and the artists that an Axes keeps."""

from __future__ import annotations

from typing import Any

from jupyter_memlens._libraries.library import Insides, InsidesReader, Library, Remedy
from jupyter_memlens._platform.runtime.objects import class_name
from jupyter_memlens._recording.paths import FIGURES


def _reader_for(cls: type) -> InsidesReader | None:
    return _inside_canvas if class_name(cls) == "RendererAgg" else None


def _inside_canvas(renderer: Any) -> Insides:
    with memoryview(renderer) as pixels:
        return Insides(pixels.nbytes)


LIBRARY = Library(
    "matplotlib",
    _reader_for,
    wholes=("matplotlib.Axes",),
    remedies=(
        Remedy(
            "An Axes keeps all that was ever drawn in it. Call `ax.clear()` before drawing again, or draw once and "
            "update the line with `line.set_data(x, y)`.",
            through=("matplotlib.Axes",),
        ),
        Remedy(
            "pyplot keeps every figure until it is closed. Call `plt.close(fig)` once it is shown or saved.",
            through=(".figs", FIGURES),
        ),
    ),
)
