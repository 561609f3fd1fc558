"""datasets: tables that are built in memory, and the rows that `map` buffers."""

from __future__ import annotations

from jupyter_memlens._libraries.library import Library, Remedy

LIBRARY = Library(
    "datasets",
    wholes=("datasets.Dataset",),
    remedies=(
        Remedy(
            "`Dataset.map` buffers 1,000 rows before it writes them. Pass a smaller `writer_batch_size`.",
            through=("datasets.ArrowWriter",),
        ),
        Remedy(
            "Rows that are added to a Dataset stay in memory. Build it with `Dataset.from_generator(...)` instead, "
            "which writes them to disk and maps the file.",
            through=("datasets.Dataset",),
            keeps=("datasets.InMemoryTable", "datasets.ConcatenationTable"),
        ),
    ),
)
