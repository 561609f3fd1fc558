"""accelerate: what an Accelerator keeps of all that it has prepared."""

from __future__ import annotations

from jupyter_memlens._libraries.library import Library, Remedy

LIBRARY = Library(
    "accelerate",
    wholes=("accelerate.Accelerator",),
    remedies=(
        Remedy(
            "An Accelerator keeps every model, optimizer and data loader that it has prepared. Call "
            "`accelerator.free_memory()` when you are done with them, before you prepare the next.",
            through=("accelerate.Accelerator",),
        ),
    ),
)
