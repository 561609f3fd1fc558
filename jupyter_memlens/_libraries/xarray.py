"""xarray: the values that a lazily opened file has cached."""

from __future__ import annotations

from jupyter_memlens._libraries.library import Library, Remedy

LIBRARY = Library(
    "xarray",
    wholes=("xarray.Dataset", "xarray.DataArray"),
    remedies=(
        Remedy(
            "xarray keeps each variable of an opened file once its values have been read. Open the file with "
            "`cache=False`, as in `xr.open_dataset(path, cache=False)`.",
            through=("xarray.Dataset", "xarray.DataArray"),
            keeps=("xarray.MemoryCachedArray",),
        ),
    ),
)
