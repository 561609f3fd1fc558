"""One profiled cell, from its syntax tree to its report."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from IPython.core.error import UsageError

from jupyter_memlens._frontends.api.session import Session
from jupyter_memlens._frontends.notebook.arguments import parse_arguments
from jupyter_memlens._frontends.notebook.error_hook import ErrorHook
from jupyter_memlens._frontends.notebook.host import NotebookHost
from jupyter_memlens._loops.rewriting import Rewriter, announce_beginning, announce_end, announce_statements
from jupyter_memlens._loops.rewritten import RewrittenLoops
from jupyter_memlens._loops.statements import LoopFinder
from jupyter_memlens._platform.runtime.frames import calling_frame, end_traceback_before_our_frames, frames_from
from jupyter_memlens._record.investigation.inspector import Setting
from jupyter_memlens._record.plugins import Options
from jupyter_memlens._record.statements import outline_of
from jupyter_memlens._source.files import Source
from jupyter_memlens._source.syntax import LOOP_STATEMENTS

_MOST_STATEMENTS = 300  # each costs a reading
_NOT_REWRITTEN = "This cell could not be rewritten, so it ran as it is, and its loops were followed from outside."


def magic_lines(lines: Sequence[str]) -> int:
    """How many lines `%%memlens` takes, together with a cell magic under it and the blank lines between them."""
    second = next((number for number, line in enumerate(lines) if number and line.strip()), 0)
    return second + 1 if second and lines[second].lstrip().startswith("%%") else 1


class ProfiledCell:
    """Making one raises UsageError for arguments that are no good. `tree` is rewritten in place."""

    def __init__(self, host: NotebookHost, line: str, tree: ast.Module, source: Source) -> None:
        self._host = host
        self._source = source
        self._arguments = arguments = parse_arguments(line)
        self._rewriter = Rewriter(arguments.loop)
        self.is_stacked = _is_only_a_cell_magic(tree)
        self._finder: LoopFinder | None = None
        self._filenames: set[str] = set()
        self.is_finished = False
        lines = sorted({node.lineno for node in ast.walk(tree) if isinstance(node, LOOP_STATEMENTS)})
        self._statements = list(map(outline_of, tree.body))
        self._is_rewritten = self._rewriter.rewrite(tree)
        if arguments.loop is not None and not (self._rewriter.loops or self.is_stacked or arguments.loop in lines):
            hint = f"Loops begin on line {', '.join(map(str, lines))}" if lines else "This cell has no loop statement"
            raise UsageError(f"--loop: no loop begins on line {arguments.loop}. {hint}; %%memlens is line 1.")
        self._setting = Setting(source.label, host.shell.user_ns, host.sources(), list_roots=host.roots)
        try:
            options = Options(arguments.limit, arguments.watches, arguments.peak, arguments.native)
            self._session = Session(self._setting, options, save=arguments.save, quiet=arguments.quiet)
        except ValueError as error:
            raise UsageError(f"%%memlens: {error}") from None
        self._recorder = self._session.recorder
        self._hooks = RewrittenLoops(self._rewriter, self._recorder.tracker, self._begin, self._end, self._statement)
        self._hooks.install()
        self._error_hook = ErrorHook(host.shell, self._before_traceback)
        if not self.is_stacked:
            announce_end(tree)
            if len(tree.body) == len(self._statements) <= _MOST_STATEMENTS:
                announce_statements(tree)
        announce_beginning(tree, 1)

    def adopt(self, tree: ast.Module) -> None:
        """The body of a cell magic under ours, such as `%%time`, as that magic is about to run it."""
        self.is_stacked = False
        lines_above = max(2, magic_lines(self._source.lines))
        ast.increment_lineno(tree, lines_above)
        self._is_rewritten = self._rewriter.rewrite(tree)
        self._hooks.install()
        announce_beginning(tree, lines_above)

    def _begin(self, frame: FrameType) -> None:
        filename = frame.f_code.co_filename
        chosen = self._arguments.loop
        self._setting.sources.add(filename, self._source)
        self._host.remember(filename, self._source)
        self._setting.origin = filename, frame.f_code.co_name
        self._filenames.add(filename)
        is_first = self._finder is None
        self._finder = self._finder or self._recorder.find_loops(None if chosen is None else (filename, chosen))
        if self._is_rewritten:
            self._finder.rewritten.add(filename)
        else:
            self._recorder.faults.note(_NOT_REWRITTEN)
        if is_first:
            self._session.start()
            if chosen is None or not (self._rewriter.loops or self.is_stacked):
                self._recorder.follow_called_code(self._finder)

    def _statement(self, index: int) -> None:
        self._recorder.statements.begin(self._source, self._statements[index], len(self._statements))

    def _end(self) -> None:
        self._recorder.stop_watching(None)

    def _before_traceback(self) -> None:
        """A `%run` or a nested cell shows its own errors, and then this cell goes on."""
        error = sys.exc_info()[1]
        if not any(frame.f_code.co_filename in self._filenames for frame in frames_from(calling_frame())):
            self._recorder.stop_watching(error)
        if error and not isinstance(error, Exception):  # the limit or an interrupt, raised while we were counting
            end_traceback_before_our_frames(error)

    def finish(self, error: BaseException | None) -> None:
        try:
            self._session.finish(error)
        finally:
            self._hooks.remove()
            self._error_hook.remove()
            if self._arguments.output:
                self._host.shell.user_ns[self._arguments.output] = self._session.report
            self.is_finished = self._session.report is not None


def _is_only_a_cell_magic(tree: ast.Module) -> bool:
    call: Any = getattr(tree.body[0], "value", None) if len(tree.body) == 1 else None
    return isinstance(call, ast.Call) and getattr(call.func, "attr", None) == "run_cell_magic"
