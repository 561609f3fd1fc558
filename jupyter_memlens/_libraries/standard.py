"""Python's standard library, and the language itself: things that keep more than their users expect."""

from __future__ import annotations

from jupyter_memlens._libraries.library import Library, Remedy

LIBRARY = Library(
    "Python's standard library",
    remedies=(
        Remedy(
            "A functools cache keeps every argument and result, and on a method it keeps every instance. Give it a "
            "`maxsize`, or use `functools.cached_property`.",
            keeps=("functools._lru_cache_wrapper",),
        ),
        Remedy(
            "A default argument is built once and shared by all calls. Default to `None`, and build it inside the "
            "function.",
            keeps=(".__defaults__", ".__kwdefaults__"),
        ),
        Remedy(
            "`itertools.cycle` saves every item for its next round. Loop over the iterable again instead: "
            "`chain.from_iterable(repeat(loader))`.",
            keeps=("itertools.cycle",),
        ),
        Remedy(
            "A kept exception keeps its traceback, and with it the variables of every call that led to it. Keep "
            "`repr(error)` instead.",
            keeps=("builtins.traceback",),
        ),
        Remedy(
            "A finished future keeps its result. Drop each future once you have used its result.",
            keeps=("concurrent.Future",),
        ),
        Remedy(
            "A log record keeps its arguments, and this handler keeps its records. Log a short text instead of the "
            "object.",
            keeps=("logging.LogRecord",),
        ),
    ),
)
