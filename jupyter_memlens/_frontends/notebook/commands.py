"""What the commands of `%memlens` do."""

from __future__ import annotations

from typing import Any

from IPython.core.error import UsageError
from IPython.display import Pretty, display

from jupyter_memlens._diagnose.growth import rise
from jupyter_memlens._frontends.api.host import Process
from jupyter_memlens._frontends.api.kernel import cells, top_in, why_in
from jupyter_memlens._frontends.api.report import Report
from jupyter_memlens._frontends.api.reports import compare, introduced, last, load
from jupyter_memlens._frontends.api.scan import scan_scope, size_kept_by_host
from jupyter_memlens._frontends.notebook.arguments import split_line
from jupyter_memlens._frontends.notebook.auto import AutoWatcher
from jupyter_memlens._frontends.notebook.fixing import apply_last_fix
from jupyter_memlens._frontends.notebook.host import NotebookHost
from jupyter_memlens._heap.scope import Scope
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._units import format_bytes

_COMMANDS = "top [EXPR], why EXPR, auto on|off, cells, scan [EXPR], fix, last, compare [A B], load FILE, release"
_WATCHING = """\
memlens is watching every cell, and will speak up only when it matters. %memlens cells shows memory by cell.
For every kernel, put these lines in ~/.ipython/profile_default/startup/memlens.ipy:
    %load_ext jupyter_memlens
    %memlens auto on"""


class Commands:
    def __init__(self, host: NotebookHost) -> None:
        self._host = host
        self._watcher: AutoWatcher | None = None

    def close(self) -> None:
        """The extension is being unloaded."""
        self._stop_watching()
        Process.cells = None

    def run(self, line: str) -> None:
        try:
            shown = self._ask_about_kernel(line) or self._carry_out(split_line(line))
        except (ValueError, LookupError, OSError) as error:
            raise UsageError(f"%memlens: {error}") from None
        display(shown)  # as the cell's value, it would take the place of the user's `_`

    def _ask_about_kernel(self, line: str) -> Report | None:
        """These take an expression, which is not split into words."""
        namespace = self._host.shell.user_ns
        command, *rest = line.split(maxsplit=1) or [""]
        expression = _unquoted("".join(rest))
        if command == "scan":
            return scan_scope(Scope(namespace, list_roots=self._host.roots), expression or None)
        if command == "top":
            return top_in(namespace, expression or None)
        if command == "why" and not expression:
            raise ValueError("why needs the object to ask about, as in `%memlens why model`.")
        if command == "why":
            return why_in(namespace, expression)
        return None

    def _carry_out(self, words: list[str]) -> Any:
        match words:
            case ["last"]:
                Process.shown_since_run = None
                return introduced(last())
            case ["compare", *runs]:
                return compare(*map(self._report_or_file, runs))
            case ["load", path]:
                Process.shown_since_run = load(path)
                return Process.shown_since_run
            case ["auto", "on"]:
                return Pretty(self._watch())
            case ["auto", "off"]:
                self._stop_watching()
                return Pretty("memlens is not watching cells.")
            case ["auto", *_]:
                state = "on" if self._watcher else "off"
                raise ValueError(f"auto takes on or off, as in `%memlens auto on`. It is {state} now.")
            case ["cells"]:
                return cells()
            case ["fix"]:
                return Pretty(apply_last_fix(self._host))
            case ["release"]:
                return Pretty(self._release())
        raise ValueError(f"{' '.join(words)!r} is none of: {_COMMANDS}. To profile a cell, start it with %%memlens.")

    def _watch(self) -> str:
        self._watcher = self._watcher or AutoWatcher(self._host)
        Process.cells = self._watcher.report
        return _WATCHING

    def _stop_watching(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.close()

    def _report_or_file(self, word: str) -> Report | str:
        if not word.isidentifier():
            return word
        value = self._host.shell.user_ns.get(word)
        if not isinstance(value, Report | str):
            raise ValueError(f"{word} is not a report. Bind one with `%%memlens -o {word}`, or name a saved file.")
        return value

    def _release(self) -> str:
        reader = CheckpointReader(Gauge())
        before = reader.read()
        # Without malloc's figures, no reading shows memory that is freed and stays with the process.
        held = 0 if before.pools else size_kept_by_host(Scope(self._host.shell.user_ns, list_roots=self._host.roots))
        self._host.release()
        after = reader.read()
        freed = max(0, held, -rise(before, after), before.resident - after.resident)
        return (
            f"Freed {format_bytes(freed)}: IPython's cell results, printed text and last traceback, and unused memory."
        )


def _unquoted(text: str) -> str:
    """Quotes around it all, and a comment in its place, as the other commands take them."""
    if text.startswith(("'", '"', "#")):
        return " ".join(split_line(text))
    return text
