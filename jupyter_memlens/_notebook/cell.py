"""One profiled cell, from its syntax tree to its report."""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any

from IPython.core.error import UsageError

from jupyter_memlens._api.session import Session
from jupyter_memlens._investigation.inspector import Setting
from jupyter_memlens._loops.rewriting import Instrumenter, hook_statement
from jupyter_memlens._loops.rewritten import Hooks
from jupyter_memlens._notebook.arguments import parse_arguments
from jupyter_memlens._notebook.host import NotebookHost
from jupyter_memlens._recording.recorder import Options
from jupyter_memlens._source.files import Source
from jupyter_memlens._source.syntax import LOOP_STATEMENTS


class ProfiledCell:
    """Making one raises UsageError for arguments that are no good. `tree` is instrumented in place."""

    def __init__(self, host: NotebookHost, line: str, tree: ast.Module, source: Source) -> None:
        self._host, self._source = host, source
        self._arguments = arguments = parse_arguments(line)
        self._instrumenter = Instrumenter(arguments.loop)
        self.is_stacked = _is_only_a_cell_magic(tree)
        self._has_begun = self.is_finished = False
        lines = sorted({node.lineno for node in ast.walk(tree) if isinstance(node, LOOP_STATEMENTS)})
        self._instrumenter.visit(tree)
        if arguments.loop is not None and not (self._instrumenter.loops or self.is_stacked or arguments.loop in lines):
            hint = f"Loops begin on line {', '.join(map(str, lines))}" if lines else "This cell has no loop statement"
            raise UsageError(f"--loop: no loop begins on line {arguments.loop}. {hint}; %%memlens is line 1.")
        self._setting = Setting(source.label, host.shell.user_ns, host.sources(), history=host.history)
        try:
            options = Options(arguments.limit, arguments.watches)
            self._session = Session(self._setting, options, save=arguments.save, quiet=arguments.quiet)
        except ValueError as error:
            raise UsageError(f"%%memlens: {error}") from None
        clock = self._session.recorder.clock
        self._hooks = Hooks(self._instrumenter.loops, clock, arguments.loop is not None, self._begin)
        self._hooks.install()
        tree.body.insert(0, hook_statement("begin", ast.Pass(lineno=1, col_offset=0)))

    def adopt(self, tree: ast.Module) -> None:
        """The body of a cell magic under ours, such as `%%time`, as that magic is about to run it."""
        self.is_stacked = False
        ast.increment_lineno(tree, 2)
        self._instrumenter.visit(tree)
        self._hooks.install()
        tree.body.insert(0, hook_statement("begin", ast.Pass(lineno=2, col_offset=0)))

    def _begin(self, frame: FrameType) -> None:
        filename = frame.f_code.co_filename
        self._setting.sources.add(filename, self._source)
        self._host.remember(filename, self._source)
        self._setting.origin = filename, frame.f_code.co_name
        if self._has_begun:
            return
        self._has_begun = True
        self._session.start()
        recorder, chosen = self._session.recorder, self._arguments.loop
        if chosen is None or not (self._instrumenter.loops or self.is_stacked):
            with recorder.faults.noted("looking for a loop"):
                recorder.follow_hidden_loops(None if chosen is None else (filename, chosen))

    def finish(self, error: BaseException | None) -> None:
        try:
            self._session.finish(error, self._hooks.leave_all)
        finally:
            self._hooks.remove()
            if self._arguments.output:
                self._host.shell.user_ns[self._arguments.output] = self._session.report
            self.is_finished = self._session.report is not None


def _is_only_a_cell_magic(tree: ast.Module) -> bool:
    call: Any = getattr(tree.body[0], "value", None) if len(tree.body) == 1 else None
    return isinstance(call, ast.Call) and getattr(call.func, "attr", None) == "run_cell_magic"
