"""`memlens run`: one script, from its first line to its report and its exit status."""

from __future__ import annotations

import argparse
import ast
import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable
from types import CodeType, ModuleType, TracebackType

import jupyter_memlens._record.step_plugin  # noqa: F401  # later, the script's files could shadow what it imports
from jupyter_memlens._frontends.api.host import Process
from jupyter_memlens._frontends.api.report import Report
from jupyter_memlens._frontends.api.session import Session
from jupyter_memlens._frontends.cli.arguments import LEAK_STATUS, UsageError
from jupyter_memlens._frontends.cli.program import Program, load_module, load_script, replace_main_module
from jupyter_memlens._frontends.cli.terminal import CommandHost, Terminal
from jupyter_memlens._frontends.cli.termination import Termination
from jupyter_memlens._loops.rewriting import Rewriter
from jupyter_memlens._loops.rewritten import RewrittenLoops
from jupyter_memlens._platform.runtime.frames import end_traceback_before_our_frames
from jupyter_memlens._platform.runtime.interpreter import C_CALLS_COUNT_AS_RECURSION
from jupyter_memlens._platform.runtime.signals import DeferredSignals
from jupyter_memlens._platform.runtime.thread_state import RecursionRoom
from jupyter_memlens._record.guard import MemoryLimitExceeded
from jupyter_memlens._record.investigation.inspector import Setting
from jupyter_memlens._record.plugins import Options
from jupyter_memlens._source.ownership import is_launcher, is_ours, is_users


def run(arguments: argparse.Namespace) -> int:
    """Returns the exit status, or raises what the script raised for the interpreter to deal with as usual."""
    try:
        with contextlib.closing(Terminal(sys.stderr)) as terminal:
            return _run(arguments, terminal)
    except MemoryLimitExceeded as error:
        sys.exit(f"memlens: {error}" if arguments.quiet else 1)  # the report has said it
    except (UsageError, SystemExit):
        raise
    except BaseException:
        sys.excepthook = functools.partial(_show_without_our_frames, sys.excepthook)
        raise


def _run(arguments: argparse.Namespace, terminal: Terminal) -> int:
    Process.host = CommandHost(terminal)
    main = replace_main_module()
    script = ProfiledScript(main, arguments)
    load = load_module if arguments.is_module else load_script
    report = script.run(load(main, arguments.program))
    if report is None or not (arguments.fail_on_leak and report.leak):
        return 0
    terminal.write(f"memlens: failing for a leak in {report.title}. {report.summary}")
    return LEAK_STATUS


class ProfiledScript:
    """Making one raises UsageError for flags that are no good."""

    def __init__(self, main: ModuleType, arguments: argparse.Namespace) -> None:
        self._namespace = vars(main)
        host = Process.host
        self._setting = Setting(arguments.program[0], self._namespace, host.sources(), list_roots=host.roots)
        options = Options(arguments.limit, peak=arguments.peak, native=arguments.native)
        try:
            self._session = Session(self._setting, options, save=arguments.save, quiet=arguments.quiet)
        except ValueError as error:
            raise UsageError(error) from None
        self._recorder = self._session.recorder
        self._finder = self._recorder.find_loops()
        self._rewriter = Rewriter(None)
        self._hooks = RewrittenLoops(self._rewriter, self._recorder.tracker)
        self._termination = Termination(self._session)
        self._pid = os.getpid()

    def run(self, program: Program) -> Report | None:
        """None in a copy that the script has forked, and that has run to the script's end."""
        code = self._prepare(program)
        room = RecursionRoom()
        in_launcher = room.depth() + C_CALLS_COUNT_AS_RECURSION - program.depth
        try:
            with DeferredSignals(interrupts=True):
                self._begin()
            with room.widened(in_launcher):  # the script may recurse exactly as deep as under `python`
                exec(code, self._namespace)
        except BaseException as error:
            is_success = _is_success(error)
            self._finish(None if is_success else error)
            if not is_success:
                raise
        else:
            self._finish(None)
        return self._session.report

    def _prepare(self, program: Program) -> CodeType:
        """The script's own loops are rewritten to count themselves, as a cell's are."""
        filename = program.code.co_filename
        self._setting.origin = filename, program.code.co_name
        self._setting.sources[filename]  # read now, since the file may be edited during a long run
        if program.source is None or not is_users(filename):
            return program.code
        with warnings.catch_warnings(), contextlib.suppress(SyntaxError, RecursionError):
            warnings.simplefilter("ignore")  # compiling the original has shown them
            tree = ast.parse(program.source)
            if self._rewriter.rewrite(tree):
                code = compile(tree, filename, "exec", dont_inherit=True)
                self._finder.rewritten.add(filename)
                return code
        return program.code

    def _begin(self) -> None:
        # The threads are ours, and are made to be forked. Since Python 3.12 a script's `os.fork()` would warn of them.
        warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded", DeprecationWarning)
        self._hooks.install()
        self._session.start()
        self._termination.watch()
        self._recorder.follow_called_code(self._finder)

    def _finish(self, error: BaseException | None) -> None:
        if os.getpid() != self._pid:
            return
        # The script is over, so an interrupt only cuts the diagnosis short.
        with self._termination.postponed(), contextlib.suppress(KeyboardInterrupt):
            self._session.finish(error)
        self._hooks.remove()


def _is_success(error: BaseException) -> bool:
    if not isinstance(error, SystemExit):
        return False
    return error.code is None or (isinstance(error.code, int) and error.code == 0)


def _show_without_our_frames(
    hook: Callable[..., object], kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    sys.excepthook = hook
    while trace and _is_on_the_way_in(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    sys.last_traceback = error.__traceback__ = trace
    if not isinstance(error, Exception):  # an interrupt may have come while we were counting
        end_traceback_before_our_frames(error)
    hook(kind, error, trace)


def _is_on_the_way_in(filename: str) -> bool:
    return is_ours(filename) or is_launcher(filename) or filename.endswith(("runpy.py", "runpy>"))
