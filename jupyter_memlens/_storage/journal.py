"""A run's report so far, kept on disk for the kernel that comes after a killed one."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from jupyter_memlens._model import ReportData
from jupyter_memlens._storage.codec import from_dict, to_dict
from jupyter_memlens._storage.journal_folder import (
    MAX_RECORD_BYTES,
    journal_folder,
    list_files,
    prune,
    read_record,
    write_record,
)

_SILENCE_SECONDS = 30  # after which a run on another host, whose process cannot be looked up, counts as killed
_CLOCK_SLACK_SECONDS = 2  # a process's start time moves when the clock is set
_KILLED = "the process ended in mid-run: it was killed, as happens when memory runs out, or it was restarted or crashed"


class _Writer(NamedTuple):
    host: str
    pid: int
    started: float


class _Entry(NamedTuple):
    written: float
    writer: _Writer
    data: ReportData


class Journal:
    """One run. Writes take turns between two files, so a torn one leaves the one before it whole."""

    def __init__(self, owner: str) -> None:
        self._stem = journal_folder() / f"{_digest(owner)}-{os.urandom(6).hex()}"
        self._writer = _Writer(platform.node(), os.getpid(), _start_time(os.getpid()) or 0.0)
        self._lock = threading.Lock()
        self._writes = 0
        self._ended = False

    def write(self, data: ReportData) -> None:
        if os.getpid() != self._writer.pid:  # a forked worker
            return
        with self._lock, suppress(Exception):  # no fault of the disk's, or of ours, is worth the user's run
            if self._ended and data.status == "running":
                return
            self._ended = data.status != "running"
            write_record(self._stem.with_suffix(f".{self._writes % 2}"), self._fit(data))
            self._writes += 1
            if self._writes == 1:
                prune(self._stem.parent)

    def _fit(self, data: ReportData) -> bytes:
        record = self._encode(data)
        if len(record) > MAX_RECORD_BYTES:
            notes = [*data.notes, "The journal had no room for the lines, the tensors and the lesser findings."]
            record = self._encode(replace(data, lines=[], tensors=[], findings=data.findings[:3], notes=notes))
        if len(record) > MAX_RECORD_BYTES:
            raise ValueError("the report does not fit in a journal")
        return record

    def _encode(self, data: ReportData) -> bytes:
        entry = {"sequence": self._writes, "written": time.time(), "writer": self._writer, "report": to_dict(data)}
        return json.dumps(entry, separators=(",", ":"), check_circular=False).encode()


def latest(owner: str) -> ReportData | None:
    """The owner's most recent run that has ended in any way; failing that, one that is still going."""
    prefix = _digest(owner)
    stems = {path.with_suffix("") for path in list_files(journal_folder()) if path.name.startswith(prefix)}
    entries = sorted(filter(None, map(_read_run, stems)), key=lambda entry: entry.written, reverse=True)
    for entry in entries:
        if entry.data.status != "running":
            return entry.data
        if not _still_running(entry):
            return replace(entry.data, status="killed", ending=_KILLED)
    return entries[0].data if entries else None


def current_owner(namespace: Mapping[str, Any] | None = None) -> str:
    """The notebook, or the working folder where that is unknown. `namespace` defaults to that of `__main__`."""
    if namespace is None:
        namespace = getattr(sys.modules.get("__main__"), "__dict__", {})
    folder = _starting_folder(namespace)
    # VS Code's comes first because it gives each of a notebook's sessions a new name.
    for name in (namespace.get("__vsc_ipynb_file__"), os.environ.get("JPY_SESSION_NAME"), namespace.get("__session__")):
        if isinstance(name, str) and name:
            return os.path.join(folder, name)
    return folder


def _starting_folder(namespace: Mapping[str, Any]) -> str:
    """A restarted kernel is back where it began, which IPython's folder history remembers across `%cd`."""
    history = namespace.get("_dh")
    if isinstance(history, list) and history and isinstance(history[0], (str, Path)):
        return str(history[0])
    try:
        return os.getcwd()
    except OSError:
        return ""


def _digest(owner: str) -> str:
    return hashlib.sha256(owner.encode(errors="backslashreplace")).hexdigest()[:16]


def _read_run(stem: Path) -> _Entry | None:
    slots = {}
    for suffix in (".0", ".1"):
        with suppress(ValueError, TypeError, KeyError, RecursionError):  # torn, or from another version
            entry = json.loads(read_record(stem.with_suffix(suffix)) or b"")
            slots[entry["sequence"]] = _Entry(entry["written"], _Writer(*entry["writer"]), from_dict(entry["report"]))
    return slots[max(slots)] if slots else None


def _still_running(entry: _Entry) -> bool:
    if entry.writer.host != platform.node():
        return time.time() - entry.written < _SILENCE_SECONDS
    started = _start_time(entry.writer.pid)
    return started is not None and abs(started - entry.writer.started) < _CLOCK_SLACK_SECONDS


def _start_time(pid: int) -> float | None:
    """It tells a process from a later one with the same pid. None for one that has ended."""
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except (psutil.Error, OSError):
        return None
