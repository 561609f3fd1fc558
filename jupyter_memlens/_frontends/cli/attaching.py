"""`memlens top PID` and `memlens attach PID`: asking a process that is already running."""

from __future__ import annotations

import argparse
import contextlib
import math
import signal
import sys
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

import psutil

from jupyter_memlens._frontends.api.report import Report, as_report
from jupyter_memlens._frontends.api.saving import Destination
from jupyter_memlens._frontends.cli.arguments import UsageError
from jupyter_memlens._frontends.cli.terminal import CommandDisplay, Terminal
from jupyter_memlens._platform.runtime.signals import DeferredSignals
from jupyter_memlens._remote.channel import Channel, Switchboard
from jupyter_memlens._remote.injection import Refusal, inject
from jupyter_memlens._remote.messages import Message, Request
from jupyter_memlens._report.model import ReportData

_PATIENCE_SECONDS = 10  # for the process to run some Python
_WAIT_SECONDS = 0.05
_ENDED = "The process ended while it was being watched. This is the last report that it sent."


def ask_process(arguments: argparse.Namespace) -> Report:
    """Gets a report from the process. Raises UsageError where it cannot be reached."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `timeout` and `kill` get the report too
    try:
        destination = None if arguments.save is None else Destination(arguments.save, rank=None)
        with _connected(arguments.pid, arguments.command) as channel, contextlib.closing(Terminal(sys.stderr)) as shown:
            report = as_report(_follow(channel, arguments, shown))
    except (Refusal, ValueError) as error:
        raise UsageError(error) from None
    except KeyboardInterrupt:
        raise UsageError(f"interrupted. Process {arguments.pid} goes on as before.") from None
    if destination and (problem := destination.save(report)):
        report.notes.append(problem)
    return report


@contextlib.contextmanager
def _connected(pid: int, request: Request) -> Iterator[Channel]:
    if sys.platform == "win32":
        raise Refusal("a running process cannot be entered on Windows. Start it with `memlens run` instead.")
    with contextlib.closing(Switchboard()) as switchboard:
        with DeferredSignals(interrupts=True):
            inject(pid, switchboard)
        deadline = perf_counter() + _PATIENCE_SECONDS
        while not (channel := switchboard.take(pid)):
            if not psutil.pid_exists(pid):
                raise Refusal(f"process {pid} has just ended.")
            if perf_counter() > deadline:
                raise _stuck(pid)
            switchboard.wait(_WAIT_SECONDS)
    with contextlib.closing(channel):
        channel.ask(request)
        yield channel


def _stuck(pid: int) -> Refusal:
    return Refusal(
        f"the main thread of process {pid} has run no Python for {_PATIENCE_SECONDS} s: it is stuck in C code, or is "
        "waiting. Try again while it works; in an idle kernel, use `%memlens top`."
    )


def _follow(channel: Channel, arguments: argparse.Namespace, terminal: Terminal) -> ReportData:
    message = _first_answer(channel, arguments.pid)
    if arguments.command == "attach":
        length = "until Ctrl+C" if arguments.seconds is None else f"for {arguments.seconds:g} s"
        terminal.write(f"memlens: watching process {arguments.pid} {length}.")
        with contextlib.suppress(KeyboardInterrupt):
            for update in _messages(channel, arguments.seconds or math.inf, CommandDisplay(terminal)):
                message = update
        channel.ask("stop")
    if not message.is_last:
        *_, message = message, *_messages(channel, math.inf, None)
    if message.report is None:
        raise Refusal(f"process {arguments.pid} ended before it had answered.")
    return message.report if message.is_last else replace(message.report, status="killed", ending=_ENDED)


def _first_answer(channel: Channel, pid: int) -> Message:
    """The first one from the main thread. The time that our import takes there is not held against it."""
    deadline = math.inf
    while channel.is_open and perf_counter() < deadline:
        channel.wait(_WAIT_SECONDS)
        message = _checked(channel, pid)
        if message and message.has_begun:
            return message
        if message:
            deadline = perf_counter() + _PATIENCE_SECONDS
    raise _stuck(pid) if channel.is_open else Refusal(f"process {pid} ended before it had answered.")


def _messages(channel: Channel, seconds: float, display: CommandDisplay | None) -> Iterator[Message]:
    deadline = perf_counter() + seconds
    while channel.is_open and perf_counter() < deadline:
        channel.wait(_WAIT_SECONDS)
        if message := _checked(channel, None):
            yield message
            if message.is_last:
                return
            if display and message.report:
                display.update(message.report)


def _checked(channel: Channel, pid: int | None) -> Message | None:
    process = "the process" if pid is None else f"process {pid}"
    try:
        message = channel.latest()
    except ValueError:
        raise Refusal(f"{process} has another version of jupyter_memlens. Use its own `memlens` command.") from None
    if message and not message.is_ready:
        raise Refusal(
            f"jupyter_memlens is missing from the environment of {process}, or is another version there. "
            "Install this one with that environment's pip; the process need not be restarted."
        )
    if message and message.refusal:
        raise Refusal(f"{process} was left as it is: {message.refusal}")
    return message
