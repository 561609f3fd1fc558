"""The command line. Everything from the script's name on is the script's own."""

from __future__ import annotations

import argparse
import contextlib
import math
from typing import NoReturn

from jupyter_memlens._version import VERSION

LEAK_STATUS = 3  # apart from Python's 1 for an exception and 2 for bad usage

_TAKE_A_VALUE = ("--save", "--limit")
_RUN_USAGE = (
    "memlens run [--save FILE] [--limit SIZE] [--peak] [--native] [--fail-on-leak] [--quiet] "
    "(SCRIPT | -m MODULE) [ARGS...]"
)


class UsageError(Exception):
    """Shown as one line, with no traceback."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def parse_arguments(words: list[str]) -> argparse.Namespace:
    """For `run`, `program` is the script or module with its own arguments."""
    if words[:1] != ["run"]:
        return _parser().parse_args(words)
    ours, program = _split_at_program(words[1:])
    arguments, unknown = _parser().parse_known_args(["run", *ours])
    if unknown:
        raise UsageError(f"run has no flag {unknown[0]}. A script's own flags go after its name. Usage: {_RUN_USAGE}")
    if not program:
        raise UsageError(f"run needs a script or -m MODULE. Usage: {_RUN_USAGE}")
    arguments.program = program
    return arguments


def _split_at_program(words: list[str]) -> tuple[list[str], list[str]]:
    """argparse cannot be left to do this: it would read the script's flags, and drop its `--`."""
    at = 0
    while at < len(words) and words[at].startswith("-"):
        word = words[at]
        if word == "--":
            return words[:at], words[at + 1 :]
        if word.startswith("-m") and word != "-m":
            return [*words[:at], "-m"], [word.removeprefix("-m"), *words[at + 1 :]]
        at += 2 if word in _TAKE_A_VALUE else 1
    return words[:at], words[at:]


def _parser() -> _Parser:
    parser = _Parser(
        prog="memlens",
        description="Find out whether a loop leaks memory, what holds it, which line stored it, and what to change.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"memlens {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{run,attach,top,last,fix,show,compare}")
    _add_run_flags(
        commands.add_parser(
            "run",
            usage=_RUN_USAGE,
            help="run a script unchanged, and report on its memory",
            description="Run a script as python would, and report on its memory on stderr. "
            "Whatever follows the script or module is passed on to it.",
            allow_abbrev=False,
        )
    )
    attach = commands.add_parser("attach", help="watch a process that is already running", allow_abbrev=False)
    attach.add_argument("--seconds", metavar="N", type=_seconds, help="watch for so long; otherwise until Ctrl+C")
    top = commands.add_parser("top", help="what holds the memory of a running process now", allow_abbrev=False)
    for command in (attach, top):
        command.add_argument("--save", metavar="FILE", help="write the report to a .json or .html file")
        command.add_argument("pid", metavar="PID", type=_process_number, help="a Python process of yours")
    fix = commands.add_parser("fix", help="make the edit of the latest run in this folder, or of a saved report")
    fix.add_argument("file", metavar="FILE", nargs="?", help="a .json or .html file from --save")
    commands.add_parser("last", help="the latest run in this folder, also one that was killed")
    show = commands.add_parser("show", help="print a saved report")
    show.add_argument("file", metavar="FILE", help="a .json or .html file from --save")
    compare = commands.add_parser("compare", help="did the fix work? Or: which rank leaks?")
    compare.add_argument("before", metavar="A", help="the earlier report, or the first rank's")
    compare.add_argument("after", metavar="B", nargs="+", help="the later report, or the other ranks'")
    return parser


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(text.removesuffix("s"))) < math.inf:
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is no number of seconds, such as 60")


def _process_number(text: str) -> int:
    if not text.strip().isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is no process number. `pgrep -af python` lists them")
    return int(text)


def _add_run_flags(run: argparse.ArgumentParser) -> None:
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    run.add_argument("--save", metavar="FILE", help="write the report to a .json or .html file, one for each rank")
    run.add_argument(
        "--limit", metavar="SIZE", help="stop before the script and its workers hold more than this: 8GB, 80%%, or off"
    )
    run.add_argument("--peak", action="store_true", help="measure the parts of a training step")
    run.add_argument("--native", action="store_true", help="find the C stack behind a native leak; needs memray")
    run.add_argument(
        "--fail-on-leak", action="store_true", help=f"exit with {LEAK_STATUS} if the script succeeds, and leaks"
    )
    run.add_argument("--quiet", action="store_true", help="show neither progress nor the report")
