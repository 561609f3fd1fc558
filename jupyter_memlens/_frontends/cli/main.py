"""The `memlens` command: its subcommands, and what it does with bad input."""

from __future__ import annotations

import argparse
import contextlib
import sys

from jupyter_memlens._frontends.api.fixing import apply_fixes
from jupyter_memlens._frontends.api.host import write_to_stderr
from jupyter_memlens._frontends.api.report import Report
from jupyter_memlens._frontends.api.reports import compare, introduced, last, load
from jupyter_memlens._frontends.cli.arguments import UsageError, parse_arguments
from jupyter_memlens._frontends.cli.attaching import ask_process
from jupyter_memlens._frontends.cli.running import run
from jupyter_memlens._frontends.cli.terminal import Terminal
from jupyter_memlens._views.wording import printable

USAGE_STATUS = 2  # as `python` gives for a missing script


def main() -> int:
    try:
        arguments = parse_arguments(sys.argv[1:])
        if arguments.command == "run":
            return run(arguments)
        if arguments.command == "fix":
            return _fix(_saved_report(arguments))
        report = ask_process(arguments) if arguments.command in ("attach", "top") else _saved_report(arguments)
    except UsageError as error:
        write_to_stderr(f"memlens: {printable(str(error))}\n")
        return USAGE_STATUS
    with contextlib.closing(Terminal(sys.stdout)) as terminal:
        terminal.write_report(report)
    return 0


def _fix(report: Report) -> int:
    try:
        outcome = apply_fixes(report, edit_cell=None)
    except ValueError as error:
        write_to_stderr(f"memlens: {error}\n")
        return 1
    with contextlib.closing(Terminal(sys.stdout)) as terminal:
        terminal.write(outcome)
    return 0


def _saved_report(arguments: argparse.Namespace) -> Report:
    try:
        if arguments.command == "show" or getattr(arguments, "file", None):
            return load(arguments.file)
        if arguments.command == "compare":
            return compare(arguments.before, *arguments.after)
        return introduced(last())
    except LookupError:
        raise UsageError("no run has been recorded in this folder. Start one with: memlens run SCRIPT") from None
    except ValueError as error:
        raise UsageError(error) from None
