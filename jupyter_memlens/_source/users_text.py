"""All of the user's source as one text, for questions about the whole of it."""

from __future__ import annotations

import functools
import linecache
import sys

from jupyter_memlens._source.files import loaded_modules
from jupyter_memlens._source.ownership import is_users, is_users_module


def users_text() -> str:
    """The cells that have run, the script, and the user's modules."""
    return _text_while(len(sys.modules), _cached_files())


def _cached_files() -> tuple[tuple[str, int], ...]:
    """IPython keeps its cells in `linecache`. An entry is replaced where a file is read again."""
    return tuple((filename, id(entry)) for filename, entry in linecache.cache.copy().items() if is_users(filename))


@functools.lru_cache(maxsize=1)
def _text_while(modules: int, cached_files: tuple[tuple[str, int], ...]) -> str:
    filenames = {filename for filename, _ in cached_files}
    for variables in loaded_modules().values():
        if is_users_module(variables) and variables["__file__"].endswith(".py"):
            filenames.add(variables["__file__"])
    return "\n".join("".join(linecache.getlines(filename)) for filename in filenames)
