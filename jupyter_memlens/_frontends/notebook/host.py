"""What IPython knows and keeps: the cells' sources, results and last error."""

from __future__ import annotations

import gc
import linecache
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from IPython.display import DisplayHandle, Pretty

from jupyter_memlens._frontends.api.host import Display, Host
from jupyter_memlens._frontends.notebook.display import CellDisplay
from jupyter_memlens._frontends.notebook.roots import notebook_roots, printed_by_cell
from jupyter_memlens._heap.roots import Root
from jupyter_memlens._libraries.registry import release_pools
from jupyter_memlens._platform.probes.heap import trim_heap
from jupyter_memlens._platform.runtime.frames import frames_from
from jupyter_memlens._source.files import Source, Sources, TypedCell
from jupyter_memlens._source.identity import digest_of

_RESULT = re.compile(r"_{1,3}|_\d+")
_MOST_REMEMBERED = 100
_SEARCHED_CELLS = 5000


class NotebookHost(Host):
    is_notebook = True

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self._profiled: dict[str, Source] = {}  # as they were typed, which IPython does not keep by file name
        self._progress: Any = None
        self._cell_ids: dict[int, str] = {}  # by their place in the input history

    def _cells(self) -> dict[str, str]:
        numbers = dict(getattr(self.shell.compile, "_filename_map", None) or self._number_by_text())
        return {filename: f"In[{numbers[filename]}]" for filename in sorted(numbers, key=numbers.__getitem__)}

    def _number_by_text(self) -> dict[str, int]:
        """IPython 7 keeps no table of its cells' file names, only their text."""
        numbers = {text.strip(): number for number, text in enumerate(self.shell.history_manager.input_hist_parsed)}
        entries = getattr(linecache, "_ipython_cache", {}).items()
        return {
            filename: numbers[text] for filename, entry in entries if (text := "".join(entry[2]).strip()) in numbers
        }

    def current_cell(self) -> str:
        """The one whose magic is running, or else the one that has just been compiled."""
        return self.running_cell() or next(reversed(self._cells().values()), f"In[{self.shell.execution_count}]")

    def running_cell(self) -> str | None:
        """The outermost on this thread's stack."""
        cells = self._cells()
        running = [frame.f_code.co_filename for frame in frames_from(sys._getframe())]
        return next((cells[name] for name in reversed(running) if name in cells), None)

    def note_cell(self, info: Any) -> None:
        """One that is about to run, and to be added to the history."""
        if cell_id := getattr(info, "cell_id", None):
            self._cell_ids[len(self.shell.history_manager.input_hist_raw)] = cell_id

    def _typed(self, label: str) -> TypedCell | None:
        """None where the history has other code under that number, as it has for code that was run silently."""
        history = self.shell.history_manager
        number = int(label[3:-1])
        if number >= len(history.input_hist_raw):
            return None
        filenames = [filename for filename, other in self._cells().items() if other == label]
        compiled = ["".join(linecache.getlines(filename)).strip() for filename in filenames]
        if history.input_hist_parsed[number].strip() not in compiled:
            return None
        return TypedCell(self._cell_ids.get(number), history.input_hist_raw[number])

    def cell_with(self, digest: str | None) -> str | None:
        """The text of a cell that this kernel or an earlier one has run, from IPython's history."""
        history = self.shell.history_manager
        earlier = (text for *_, text in history.get_tail(_SEARCHED_CELLS, include_latest=True))
        return next((text for text in chain(history.input_hist_raw, earlier) if digest_of(text) == digest), None)

    def remember(self, filename: str, source: Source) -> None:
        self._profiled[filename] = replace(source)  # without its syntax tree
        for old in list(self._profiled)[:-_MOST_REMEMBERED]:
            del self._profiled[old]

    def sources(self) -> Sources:
        sources = Sources(self._cells, self._typed)
        for filename, source in self._profiled.items():
            sources.add(filename, replace(source))
        return sources

    def display(self) -> Display:
        return CellDisplay(self.shell)

    def show_progress(self, text: str) -> None:
        if not hasattr(self.shell, "kernel"):
            super().show_progress(text)
        elif self._progress is None:
            self._progress = DisplayHandle()
            self._progress.display(Pretty(text))
        else:
            self._progress.update(Pretty(text))
        if not text:
            self._progress = None

    def roots(self, namespace: Mapping[str, Any]) -> list[Root]:
        return notebook_roots(self.shell, namespace)

    def release(self) -> None:
        """Drops outputs and the last error, and returns free memory. A user's variable with such a name stays."""
        shell = self.shell
        hook = self.shell.displayhook
        results = {id(value) for value in (*shell.user_ns.get("_oh", {}).values(), hook._, hook.__, hook.___)}
        for name in list(filter(_RESULT.fullmatch, filter(lambda name: type(name) is str, shell.user_ns))):
            is_ipythons = name in shell.user_ns_hidden and shell.user_ns_hidden[name] is shell.user_ns[name]
            if is_ipythons and id(shell.user_ns[name]) in results:
                del shell.user_ns[name]
        for name in list(filter(_RESULT.fullmatch, shell.user_ns_hidden)):
            del shell.user_ns_hidden[name]
        hook._ = hook.__ = hook.___ = ""
        shell.user_ns.get("_oh", {}).clear()
        printed_by_cell(shell).clear()
        self._release_error()
        gc.collect()
        trim_heap()
        release_pools()

    def _release_error(self) -> None:
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            if hasattr(sys, name):
                delattr(sys, name)
        self.shell.last_execution_result = self.shell.InteractiveTB.tb = None
