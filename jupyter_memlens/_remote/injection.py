"""Getting a Python process that never imported us to run the doorbell, at a point where it may run Python.

From 3.14 the interpreter has a way for that, `sys.remote_exec`. Before, gdb stops the process for a moment, and only
queues a pending call in it. Either way, the main thread later does no more than start one thread.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from jupyter_memlens._platform.probes.procfs import number, read_once
from jupyter_memlens._remote.channel import Switchboard
from jupyter_memlens._remote.gdb_script import QUEUED, prepare_gdb

_VERSION = re.compile(r"python3\.(\d+)", re.IGNORECASE)
_OLDEST = 10
_FIRST_WITH_REMOTE_EXEC = 14
_REMOTE_EXEC = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2])"
# `threading` takes the thread that first imports it for the main one.
_START = """\
try:
    __import__("threading")
    __import__("_thread").start_new_thread(exec, ({source!r}, {{}}))
except Exception:
    pass
"""
_REMOVE_SCRIPT = """\
try:
    __import__("os").unlink({script!r})
    __import__("os").rmdir({folder!r})
except OSError:
    pass
"""


class Refusal(Exception):
    """Why a process cannot be reached, and what to do, in one line. The process is as it was."""


class _Interpreter(NamedTuple):
    executable: str
    has_remote_exec: bool


def doorbell_source(call: str, address: str) -> str:
    """The text of the doorbell, followed by a call of one of its functions."""
    return f"{Path(__file__).with_name('doorbell.py').read_text(encoding='utf-8')}\n{call}({address!r})\n"


def inject(pid: int, switchboard: Switchboard, *, waits: bool = True) -> None:
    """Raises Refusal. Without `waits` it returns at once, and leaves no child process for the caller to see."""
    interpreter = _interpreter_of(pid)
    script = Path(switchboard.folder, f"{pid}.py")
    start = _START.format(source=doorbell_source("answer", switchboard.address))
    if interpreter.has_remote_exec:
        script.write_text(start + _REMOVE_SCRIPT.format(script=str(script), folder=switchboard.folder))
        done = _run([interpreter.executable, "-I", "-S", "-c", _REMOTE_EXEC, str(pid), str(script)], waits=True)
        has_failed = done.returncode != 0
    else:
        done = _queue_with_gdb(pid, script, start, waits=waits)
        has_failed = waits and QUEUED not in done.stdout
    if has_failed:
        script.unlink(missing_ok=True)
        reason = (done.stderr.strip().splitlines() or ["no reason was given"])[-1].rstrip(".")
        raise Refusal(f"process {pid} could not be entered ({reason}). Start it with `memlens run` instead.")


def _queue_with_gdb(pid: int, script: Path, start: str, *, waits: bool) -> subprocess.CompletedProcess[str]:
    if sys.platform != "linux":
        raise Refusal("on this system only Python 3.14 and later can be entered. Start it with `memlens run` instead.")
    gdb = shutil.which("gdb")
    if gdb is None:
        raise Refusal(
            "gdb is needed for Python before 3.14, and is not on PATH. Install it, as with `apt install gdb`."
        )
    stem = script.with_suffix("")
    try:
        arguments = prepare_gdb(pid, start, stem)
    except OSError as error:
        raise Refusal(f"process {pid} could not be entered ({error.strerror}). Check that it still runs.") from None
    tidying = 'stem=$1; shift; "$@"; rm -f "$stem".*; rmdir "${stem%/*}" 2>/dev/null'
    shell = tidying if waits else f"({tidying}) &"
    return _run(["/bin/sh", "-c", shell, "sh", str(stem), gdb, *arguments], waits=waits)


def _run(command: list[str], *, waits: bool) -> subprocess.CompletedProcess[str]:
    """In a session of its own, so that nothing which ends us ends it while it holds the process."""
    output = subprocess.PIPE if waits else subprocess.DEVNULL
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        text=True,
        errors="replace",
        env=environment,
        start_new_session=True,
    ) as helper:
        stdout, stderr = helper.communicate()
    return subprocess.CompletedProcess(command, helper.returncode, stdout, stderr)


def _interpreter_of(pid: int) -> _Interpreter:
    try:
        process = psutil.Process(pid)
        _check_reachable(process)
        executable = process.exe()
        name = process.name()
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        raise Refusal(f"there is no process {pid}. `pgrep -af python` lists those that run Python.") from None
    except psutil.AccessDenied:
        raise Refusal(_no_right(pid)) from None
    libraries = re.findall(r"libpython\S+|python3\.\d+/lib-dynload", os.fsdecode(read_once(f"/proc/{pid}/maps")))
    version = _VERSION.search(" ".join([os.path.basename(executable), *libraries]))
    is_interpreter = os.path.basename(executable).lower().startswith("python")
    if not (version or is_interpreter):
        raise Refusal(f"process {pid} is {name}, not Python. If it has started Python, give that process's number.")
    if version and int(version[1]) < _OLDEST:
        raise Refusal(f"process {pid} runs Python 3.{version[1]}. memlens needs 3.{_OLDEST} or later.")
    return _Interpreter(
        executable, is_interpreter and version is not None and int(version[1]) >= _FIRST_WITH_REMOTE_EXEC
    )


def _check_reachable(process: psutil.Process) -> None:
    pid = process.pid
    if process.status() == psutil.STATUS_ZOMBIE:
        raise psutil.NoSuchProcess(pid)
    if pid == os.getpid():
        raise Refusal(f"process {pid} is this command itself. `pgrep -af python` lists those that run Python.")
    if process.uids().effective != os.geteuid():
        raise Refusal(f"process {pid} belongs to {process.username()}. Run this command as that user.")
    if tracer := number(read_once(f"/proc/{pid}/status"), b"TracerPid:"):
        raise Refusal(f"process {pid} is held by a debugger (process {tracer}). Detach that first.")
    if process.status() == psutil.STATUS_STOPPED:
        raise Refusal(f"process {pid} is stopped. Let it go on first, with `kill -CONT {pid}`.")
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))  # this needs the same right as tracing
    except PermissionError:
        raise Refusal(_no_right(pid)) from None
    except FileNotFoundError:
        pass


def _no_right(pid: int) -> str:
    return (
        f"you have no right to trace process {pid}. Allow it with `sudo sysctl kernel.yama.ptrace_scope=0`, "
        "or start the container with `--cap-add SYS_PTRACE`."
    )
