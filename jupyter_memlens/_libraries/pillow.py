"""Pillow: the pixels of an image."""

from __future__ import annotations

from typing import Any

from jupyter_memlens._libraries.library import Insides, InsidesReader, Library
from jupyter_memlens._platform.runtime.objects import class_name

_ONE_BYTE_MODES = ("1", "L", "P")


def _reader_for(cls: type) -> InsidesReader | None:
    return _inside_image if class_name(cls) == "ImagingCore" else None


def _inside_image(image: Any) -> Insides:
    width, height = image.size
    if image.mode in _ONE_BYTE_MODES:
        return Insides(width * height)
    return Insides(width * height * (2 if image.mode.startswith("I;16") else 4))


LIBRARY = Library("Pillow", _reader_for)
