"""Making `%%memlens` an ordinary cell.

Run from a magic, a cell would lose top-level `await`, its trailing `;` and its line numbers. So an input transformer
turns the magic's line into a string, and leaves the rest to IPython. An AST transformer then finds that string and
instruments the cell, and IPython's events tell when it has ended.
"""

from __future__ import annotations

import ast
import contextlib
import re
import threading
from itertools import takewhile
from typing import Any

from IPython.core.error import UsageError

from jupyter_memlens._frontends.api.host import Host, Process
from jupyter_memlens._frontends.notebook.cell import ProfiledCell, magic_lines
from jupyter_memlens._frontends.notebook.display import preload
from jupyter_memlens._frontends.notebook.host import NotebookHost
from jupyter_memlens._frontends.notebook.magics import MemlensMagics
from jupyter_memlens._platform.runtime.faults import describe_fault
from jupyter_memlens._platform.runtime.signals import DeferredSignals
from jupyter_memlens._report.storage.owner import remember_owner
from jupyter_memlens._source.files import Source

_MAGIC = re.compile(r"%%memlens(?:\s+(.*?))?\s*")
_ATTRIBUTE = "_memlens_extension"


def load_extension(shell: Any) -> None:
    unload_extension(shell)
    preload()
    remember_owner(shell.user_ns)
    setattr(shell, _ATTRIBUTE, _Extension(shell))


def unload_extension(shell: Any) -> None:
    if extension := vars(shell).pop(_ATTRIBUTE, None):
        extension.unload()


class _Extension:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._host = Process.host = NotebookHost(shell)
        self._typed: list[str] = []
        self._cell: ProfiledCell | None = None
        self._depth = 0  # of cells that the profiled one is running
        self._thread = 0  # that runs it
        self._is_unloading = False
        shell.input_transformers_cleanup.append(self._mark)
        shell.ast_transformers.append(self)
        self._listeners = {"pre_run_cell": self._on_cell, "pre_execute": self._on_start, "post_execute": self._on_end}
        for event, listener in self._listeners.items():
            shell.events.register(event, listener)
        # Ahead of the others: matplotlib's, which draws the cell's figures, is no part of the run.
        callbacks = shell.events.callbacks["post_execute"]
        callbacks.insert(0, callbacks.pop())
        self._magics = MemlensMagics(self._host, self._run_as_magic)
        shell.register_magics(self._magics)

    def unload(self) -> None:
        shell = self._shell
        shell.input_transformers_cleanup.remove(self._mark)
        if self in shell.ast_transformers:
            shell.ast_transformers.remove(self)
        self._magics.close()
        for magics in shell.magics_manager.magics.values():
            magics.pop("memlens", None)
        shell.magics_manager.registry.pop(MemlensMagics.__name__, None)
        Process.host = Host()
        self._is_unloading = True
        if self._cell is None:  # otherwise a profiled cell is unloading us, and has yet to end
            self._stop_listening()

    def _stop_listening(self) -> None:
        for event, listener in self._listeners.items():
            self._shell.events.unregister(event, listener)

    def _mark(self, lines: list[str]) -> list[str]:
        if not (lines and _MAGIC.fullmatch(lines[0])):
            return lines
        self._typed = [line.rstrip("\r\n") for line in lines]
        body = self._cleaned(lines[1:])
        if stacked := magic_lines(self._typed) - 1:  # IPython looks for a cell magic on the first line only
            name, _, arguments = lines[stacked].strip()[2:].partition(" ")
            body = [f"get_ipython().run_cell_magic({name!r}, {arguments!r}, {''.join(body[stacked:])!r})\n"]
        return [f"{lines[0].strip()!r}\n", *body]

    def _cleaned(self, body: list[str]) -> list[str]:
        """As IPython would a cell that began here, such as one indented as a whole, with the lines left in place."""
        cleaned = body
        for transform in self._shell.input_transformers_cleanup:
            if transform != self._mark and cleaned:
                cleaned = transform(cleaned)
        return ["\n"] * (len(body) - len(cleaned)) + cleaned

    def visit(self, tree: ast.Module) -> ast.Module:
        """IPython's AST transformers are called by this name. One that raises is unregistered, so the cell raises."""
        try:
            return self._instrumented(tree)
        except UsageError as error:
            return _refusal(str(error))
        except Exception as error:
            fault = describe_fault("preparing the cell", error)
            return _refusal(f"{fault} The cell was not run. It will run without %%memlens.")
        except KeyboardInterrupt:  # from here it would make IPython 7 give the next cell this one's number
            return ast.parse("raise KeyboardInterrupt")

    def _instrumented(self, tree: ast.Module) -> ast.Module:
        marker = getattr(getattr(tree.body[0], "value", None), "value", None) if tree.body else None
        magic = _MAGIC.fullmatch(marker) if isinstance(marker, str) and isinstance(tree.body[0], ast.Expr) else None
        if magic is None:
            if self._cell and self._cell.is_stacked:
                self._cell.adopt(tree)
            return tree
        del tree.body[0]
        if self._cell:
            raise UsageError("%%memlens: this cell is being profiled already. Use the magic once.")
        with DeferredSignals(interrupts=True):
            self._cell, self._depth = ProfiledCell(self._host, magic[1] or "", tree, self._source(marker)), 0
            self._thread = threading.get_ident()
        return tree

    def _source(self, marker: Any) -> Source:
        shell = self._shell
        typed = self._typed if self._typed and self._typed[0].strip() == marker else [marker]
        skipped = magic_lines(typed)
        body = "\n".join(typed[skipped:])
        blank = len(list(takewhile(lambda line: not line.strip(), typed[skipped:])))  # IPython drops these
        python = "\n" * (skipped + blank) + shell.transform_cell(body)
        return Source(self._host.current_cell(), typed, python)

    def _on_cell(self, info: object) -> None:
        """An interrupt that hits IPython's events can leave a profiled cell unfinished."""
        self._host.note_cell(info)
        if self._cell and self._thread == threading.get_ident() and self._host.running_cell() is None:
            self._finish(KeyboardInterrupt())

    def _on_start(self) -> None:
        self._depth += 1

    def _on_end(self) -> None:
        self._depth -= 1
        if self._cell and self._depth < 0:
            result = self._shell.last_execution_result
            with contextlib.suppress(KeyboardInterrupt):  # the cell is over, and IPython would only print it
                self._finish(getattr(result, "error_in_exec", None) or getattr(result, "error_before_exec", None))

    def _finish(self, error: BaseException | None) -> None:
        cell = self._cell
        try:
            if cell:
                cell.finish(error)
        finally:
            if cell is None or cell.is_finished:
                self._cell = None
                if self._is_unloading:
                    self._stop_listening()

    def _run_as_magic(self, line: str, body: str) -> Any:
        """For `run_cell_magic`, which has no cell of its own to transform."""
        shell = self._shell
        python = shell.transform_cell(f"%%memlens {line}\n{body}")
        filename = shell.compile.cache(python, shell.execution_count)
        was_running = self._cell
        tree = shell.transform_ast(shell.compile.ast_parse(python, filename))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        error = None
        try:
            exec(shell.compile(tree, filename, "exec"), shell.user_global_ns, shell.user_ns)
            if isinstance(last, ast.Expr):
                return eval(
                    shell.compile(ast.Expression(last.value), filename, "eval"), shell.user_global_ns, shell.user_ns
                )
        except BaseException as raised:
            error = raised
            raise
        finally:
            if not was_running:
                self._finish(error)
            del error


def _refusal(message: str) -> ast.Module:
    """A cell that only shows the message as its error."""
    return ast.parse(f"raise __import__('IPython').core.error.UsageError({message!r})")
