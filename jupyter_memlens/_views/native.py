"""A frame of a C stack, as the views write it."""

from __future__ import annotations

import os

from jupyter_memlens._report.model import NativeFrame


def frame_row(frame: NativeFrame) -> list[str]:
    place = os.path.basename(frame.file or "")
    if place and frame.line:
        place += f":{frame.line}"
    return [frame.function, place, os.path.basename(frame.library or "")]
