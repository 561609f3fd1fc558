"""SQLAlchemy: the objects that a Session has yet to write."""

from __future__ import annotations

from jupyter_memlens._libraries.library import Library, Remedy

LIBRARY = Library(
    "SQLAlchemy",
    wholes=("sqlalchemy.Session",),
    remedies=(
        Remedy(
            "A Session keeps every added or changed object until it has been written. Call `session.flush()` every "
            "few rows. That does not commit, so the transaction stays whole.",
            through=("sqlalchemy.Session",),
            keeps=("._new", "._modified"),
        ),
    ),
)
