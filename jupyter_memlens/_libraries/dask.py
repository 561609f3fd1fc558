"""dask: the inputs that a lazy collection keeps in its task graph."""

from __future__ import annotations

from jupyter_memlens._libraries.library import Library, Remedy

LIBRARY = Library(
    "dask",
    wholes=("dask.DaskMethodsMixin",),
    remedies=(
        Remedy(
            "A dask collection is lazy, and keeps every input that went into it. Call `.persist()` on it in the loop, "
            "which computes it and lets the inputs go.",
            keeps=("dask.DaskMethodsMixin",),
        ),
    ),
)
