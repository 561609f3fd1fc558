"""PEFT: the adapters that a model keeps."""

from __future__ import annotations

from jupyter_memlens._libraries.library import Library, Remedy

LIBRARY = Library(
    "PEFT",
    remedies=(
        Remedy(
            "The model keeps every adapter that was loaded or added. When you are done with one, switch to another "
            "with `model.set_adapter(...)`, and call `model.delete_adapter(name)`.",
            through=("peft.BaseTunerLayer",),
            keeps=("torch.ModuleDict", "torch.ParameterDict"),
        ),
    ),
)
