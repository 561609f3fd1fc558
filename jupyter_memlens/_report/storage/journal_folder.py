"""The folder of journal files: private to its user, bounded, and safe against a torn write."""

from __future__ import annotations

import os
import re
import stat
import sys
import zlib
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from jupyter_memlens._platform.runtime.descriptors import OwnDescriptor, open_file
from jupyter_memlens._units import MB

MAX_RECORD_BYTES = 1 * MB
MAX_RUNS = 40
MAX_RUNS_AN_OWNER = 4

_NAME = re.compile(r"[0-9a-f]{16}-[0-9a-f]{12}\.[01]")  # owner, run, slot
_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def journal_folder() -> Path:
    if chosen := os.environ.get("MEMLENS_JOURNAL_DIR"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Application Support"
    else:
        base = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return Path(os.path.expanduser(base), "jupyter_memlens")


def write_record(path: Path, record: bytes) -> None:
    """Overwrite in place, behind a checksum: truncating or renaming would make ext4 flush to the disk each time."""
    if not _is_own_folder(path.parent):
        path.parent.mkdir(mode=0o700, parents=True)  # refuses where something else has the name
    with closing(OwnDescriptor(open_file(path, os.O_WRONLY | os.O_CREAT | _FLAGS))) as file:
        if _is_own_file(file.fileno()):
            unwritten = b"%08x %b\n" % (zlib.crc32(record), record)
            while unwritten:  # a full disk takes a part, and raises at the rest
                unwritten = unwritten[os.write(file.fileno(), unwritten) :]


def read_record(path: Path) -> bytes | None:
    """None where the file is torn, gone or someone else's."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | _FLAGS), "rb") as file:
        if _is_own_file(file.fileno()):
            checksum, _, record = file.readline(MAX_RECORD_BYTES + 10).removesuffix(b"\n").partition(b" ")
            if checksum == b"%08x" % zlib.crc32(record):
                return record
    return None


def list_files(folder: Path) -> list[Path]:
    """The journal files, and nothing else that may lie in the folder."""
    with suppress(OSError):
        if _is_own_folder(folder):
            return [folder / name for name in os.listdir(folder) if _NAME.fullmatch(name)]
    return []


def prune(folder: Path) -> None:
    """Keep the newest runs. An owner has few, so that a busy notebook cannot push out another's killed run."""
    runs: dict[str, list[Path]] = {}
    for path in sorted(list_files(folder), key=modified_at, reverse=True):
        runs.setdefault(path.stem, []).append(path)
    kept: Counter[str] = Counter()
    for run, paths in runs.items():
        owner = run.partition("-")[0]
        if kept[owner] < MAX_RUNS_AN_OWNER and kept.total() < MAX_RUNS:
            kept[owner] += 1
            continue
        for path in paths:
            with suppress(OSError):
                path.unlink()


def modified_at(path: Path) -> float:
    try:
        return path.lstat().st_mtime
    except OSError:
        return 0


def _is_own_folder(folder: Path) -> bool:
    try:
        status = folder.lstat()
    except FileNotFoundError:
        return False
    return stat.S_ISDIR(status.st_mode) and _is_own(status)


def _is_own_file(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return stat.S_ISREG(status.st_mode) and _is_own(status)


def _is_own(status: os.stat_result) -> bool:
    return sys.platform == "win32" or status.st_uid == os.geteuid()
