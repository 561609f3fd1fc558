"""Measuring the parts of a training step."""

from __future__ import annotations

from jupyter_memlens._recording.supplements import Supplement


class StepAnatomy(Supplement):
    activity = "measuring a step"
