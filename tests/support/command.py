"""The `memlens` command, in a process of its own."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from support.kernel import write_files

MEMLENS = (sys.executable, "-m", "jupyter_memlens")
LEAKING = """
    kept = []
    for step in range(40):
        kept.append(b"x" * (2_000_000 + step))
"""


def in_folder(folder: Path) -> dict[str, Any]:
    """Options for `subprocess`."""
    inherited = {name: value for name, value in os.environ.items() if name != "JPY_SESSION_NAME"}
    env = inherited | {"MEMLENS_JOURNAL_DIR": str(folder / "journals"), "PYTHONUTF8": "1"}
    return {"cwd": folder, "env": env, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}


@contextlib.contextmanager
def running(code: str, folder: Path, *launcher: str, arguments: Sequence[str] = ()) -> Iterator[subprocess.Popen]:
    """The code as job.py, from when it has printed "ready". `launcher` goes between the interpreter and the file."""
    write_files(folder, {"job.py": code})
    command = [sys.executable, *launcher, "job.py", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, **in_folder(folder)) as job:
        try:
            assert job.stdout.readline() == "ready\n"
            yield job
        finally:
            job.kill()
