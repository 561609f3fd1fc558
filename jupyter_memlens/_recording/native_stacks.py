"""Finding the C stack behind memory that no Python object holds."""

from __future__ import annotations

from jupyter_memlens._recording.supplements import Supplement


class NativeStacks(Supplement):
    activity = "recording native stacks"
