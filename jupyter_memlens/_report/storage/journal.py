"""A run's report so far, kept on disk for the kernel that comes after a killed one."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import threading
import time
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._report.storage.codec import from_dict, to_dict
from jupyter_memlens._report.storage.journal_folder import (
    MAX_RECORD_BYTES,
    journal_folder,
    list_files,
    modified_at,
    prune,
    read_record,
    write_record,
)
from jupyter_memlens._report.storage.migrations import claim_without_owner
from jupyter_memlens._report.storage.owner import Claim, JournalOwner, Reader
from jupyter_memlens._report.storage.ranks import job_of_process, rank_of_process, whole_job
from jupyter_memlens._source.identity import source_of, without_cell_texts

_SILENCE_SECONDS = 30  # after which a run on another host, whose process cannot be looked up, counts as killed
_CLOCK_SLACK_SECONDS = 2  # a process's start time moves when the clock is set
_KILLED = "The process died during this run: it was killed, as when memory runs out, or it was restarted or crashed."
_CERTAIN = (Claim.SAME_KERNEL, Claim.OWN)


class _Writer(NamedTuple):
    host: str
    pid: int
    started: float


class _JournaledRun(NamedTuple):
    written: float
    writer: _Writer
    digest: str  # of the owner's name
    owner: JournalOwner | None
    data: ReportData
    job: str  # that it is a rank of


class _Unreadable(NamedTuple):
    written: float
    stem: Path
    why: str

    def describe(self, run: str) -> str:
        when = time.strftime("%Y-%m-%d at %H:%M", time.localtime(self.written))
        return f"The journal of {run}, written on {when}, cannot be read ({self.stem}.*). {self.why}"


class Journal:
    """One run. Writes take turns between two files, so a torn one leaves the one before it whole."""

    def __init__(self, owner: JournalOwner) -> None:
        # A name that its notebook has given up goes to the next one, whose runs must not push this one out.
        is_renamed = owner.notebook is not None and not owner.is_on_disk
        group = f"{owner.name} {owner.kernel}" if is_renamed else owner.name
        self._job = job_of_process()
        if self._job:  # nor must one rank's push out another's
            group += f" rank {rank_of_process()}"
        self._stem = journal_folder() / f"{_digest(group)}-{os.urandom(6).hex()}"
        self._owner = owner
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
            write_record(self._stem.with_suffix(f".{self._writes % 2}"), self._fit(without_cell_texts(data)))
            self._writes += 1
            if self._writes == 1:
                prune(self._stem.parent)

    def discard(self) -> None:
        """The run needs no explaining. The journal may be written again."""
        if os.getpid() == self._writer.pid:
            with self._lock, suppress(OSError):
                for suffix in (".0", ".1"):
                    self._stem.with_suffix(suffix).unlink(missing_ok=True)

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
        entry["owner"] = vars(self._owner)
        entry["job"] = self._job
        return json.dumps(entry, separators=(",", ":"), check_circular=False).encode()


def latest(owner: JournalOwner) -> ReportData | None:
    """The owner's most recent run, also one that is still going in another process. Of a rank, it is its job.

    A journal of the owner's that cannot be read is never passed over in silence: a later one is told of in the run's
    ending, and where there is no run to show it raises ValueError.
    """
    entries, unreadable = _read_runs()
    entry = _latest_of(entries, Reader(owner))
    digests = {_digest(owner.name), _digest(owner.folder), _digest(f"{owner.name} {owner.kernel}")}
    lost = next((journal for journal in unreadable if journal.stem.name.partition("-")[0] in digests), None)
    if entry is None:
        if lost:
            raise ValueError(lost.describe("the last run"))
        return None
    data = whole_job(_ranks_beside(entry, entries)) if entry.job else entry.data
    if lost is None or lost.written < entry.written:
        return data
    return _with_remark(data, lost.describe("a later run"))


def _ranks_beside(entry: _JournaledRun, entries: list[_JournaledRun]) -> list[ReportData]:
    """The latest run of each rank of its job. Every rank writes its journal as it begins."""

    def job_of(run: _JournaledRun) -> tuple[object, ...]:
        return run.job, run.owner and run.owner.folder, run.data.title.rpartition(", rank ")[0]

    return list({run.data.rank: run.data for run in reversed(entries) if job_of(run) == job_of(entry)}.values())


def _latest_of(entries: list[_JournaledRun], reader: Reader) -> _JournaledRun | None:
    """A later run that may be the owner's goes first if it was killed. Its ending then says whose it is."""
    claimed = [(entry, _claim_on(entry, reader)) for entry in entries]
    ended = [(entry, claim) for entry, claim in claimed if entry.data.status != "running"]
    if running := _begun_since(claimed, next((entry for entry, claim in ended if claim in _CERTAIN), None)):
        return running
    own, claim = next(((entry, claim) for entry, claim in ended if claim in _CERTAIN), (None, None))
    if own and (claim is Claim.SAME_KERNEL or own.data.status == "killed"):
        return own  # no other run can be the one that is asked for
    for entry, claim in ended:
        if claim in _CERTAIN:
            return entry
        if claim is Claim.SAME_NAME or (claim is Claim.SAME_FOLDER and entry.data.status == "killed"):
            return entry._replace(data=_with_its_owner(entry, reader))
    return next((entry for entry, claim in claimed if claim in _CERTAIN), None)


def _begun_since(claimed: list[tuple[_JournaledRun, Claim]], ended: _JournaledRun | None) -> _JournaledRun | None:
    """A run of the owner's that another process is still making, unless one that began later has ended."""
    for entry, claim in claimed:
        is_elsewhere = (entry.writer.host, entry.writer.pid) != (platform.node(), os.getpid())
        if entry.data.status == "running" and claim in _CERTAIN and is_elsewhere:
            return entry if ended is None or entry.data.started >= ended.data.started else None
    return None


def find_run(title: str, started: str) -> ReportData | None:
    """The run that a live view was showing."""
    entries, _ = _read_runs()
    return next((entry.data for entry in entries if (entry.data.title, entry.data.started) == (title, started)), None)


def _claim_on(entry: _JournaledRun, reader: Reader) -> Claim:
    if entry.owner:
        return reader.claim_on(entry.owner, _cell_id(entry.data))
    return claim_without_owner(lambda name: _digest(name) == entry.digest, reader.owner)


def _cell_id(data: ReportData) -> str | None:
    source = source_of(data, data.title)
    return source.cell_id if source else None


def _with_its_owner(entry: _JournaledRun, reader: Reader) -> ReportData:
    data = entry.data
    named = entry.owner and entry.owner.notebook
    if saved_in := reader.notebook_with(_cell_id(data)):
        place = os.path.basename(saved_in)
    elif named:
        place = f"a notebook that was opened as {os.path.basename(named)}"
    else:
        place = reader.owner.folder
    when = data.started[:16].replace("T", " at ")
    whose = f"This may be another notebook's run: it is {data.title} in {place}, begun on {when}."
    return _with_remark(data, whose)


def _with_remark(data: ReportData, remark: str) -> ReportData:
    """In its ending, which stands right under the verdict."""
    return replace(data, ending=" ".join(filter(None, [data.ending, remark])))


def _digest(owner: str) -> str:
    return hashlib.sha256(owner.encode(errors="backslashreplace")).hexdigest()[:16]


def _read_runs() -> tuple[list[_JournaledRun], list[_Unreadable]]:
    """The runs, and the journals that cannot be read, each with the newest first."""
    entries = []
    unreadable = []
    paths = list_files(journal_folder())
    for stem in {path.with_suffix("") for path in paths}:
        try:
            entries.append(_read_run(stem))
        except ValueError as error:
            written = max(modified_at(path) for path in paths if path.stem == stem.name)
            unreadable.append(_Unreadable(written, stem, str(error)))
    by_time = attrgetter("written")
    return sorted(entries, key=by_time, reverse=True), sorted(unreadable, key=by_time, reverse=True)


def _read_run(stem: Path) -> _JournaledRun:
    """Raises ValueError with the reason. One torn file of the two is no fault: a kill can come in mid-write."""
    records = list(filter(None, (read_record(stem.with_suffix(suffix)) for suffix in (".0", ".1"))))
    if not records:
        raise ValueError("It is torn or damaged.")
    try:
        newest = max(map(json.loads, records), key=itemgetter("sequence"))
        entry = _decode(newest, stem.name.partition("-")[0])
    except (TypeError, KeyError, RecursionError, json.JSONDecodeError):
        raise ValueError("It is damaged, or from a newer version of jupyter_memlens.") from None
    if entry.data.status == "running" and not _still_running(entry):
        return entry._replace(data=replace(entry.data, status="killed", ending=_KILLED))
    return entry


def _decode(record: dict[str, Any], digest: str) -> _JournaledRun:
    owner = JournalOwner(**record["owner"]) if "owner" in record else None
    data = from_dict(record["report"])
    return _JournaledRun(record["written"], _Writer(*record["writer"]), digest, owner, data, record.get("job", ""))


def _still_running(entry: _JournaledRun) -> bool:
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
