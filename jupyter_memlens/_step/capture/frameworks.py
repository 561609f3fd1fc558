"""Which framework runs a step, so that the advice can name its settings."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType

from jupyter_memlens._libraries import transformers
from jupyter_memlens._recording.steps import Framework
from jupyter_memlens._step.capture.models import Models

_TRAINERS: dict[str, Framework] = {  # by the module that has the training loop
    "transformers.trainer": "Trainer",
    "lightning.pytorch.trainer.trainer": "Lightning",
    "pytorch_lightning.trainer.trainer": "Lightning",
}


def framework_of(frames: Iterable[FrameType], models: Models) -> Framework:
    for frame in frames:
        name = frame.f_globals.get("__name__")
        if type(name) is str and name in _TRAINERS:
            return _TRAINERS[name]
    if any(transformers.is_model(module) for _, module in models.modules()):
        return "transformers"
    return "torch"
