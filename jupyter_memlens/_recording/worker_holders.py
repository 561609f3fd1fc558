"""Finding the holders inside workers that grow."""

from __future__ import annotations

from jupyter_memlens._recording.supplements import Supplement


class WorkerHolders(Supplement):
    activity = "looking inside workers"
