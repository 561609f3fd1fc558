"""Running one program in each of the three ways in which it can be watched, and unwatched."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import pytest

from support.command import MEMLENS, in_folder
from support.kernel import Kernel, source, write_files

WAYS = ("script", "cell", "auto")
WAYS_WHEN_SLOW = (pytest.param("script", marks=pytest.mark.long), "cell", pytest.param("auto", marks=pytest.mark.long))


def printed_by(code: str, way: str, folder: Path, flags: str = "", *, is_watched: bool = True) -> str:
    """Its standard output, in a process of its own. It may fail. `auto` takes no flags."""
    folder.mkdir(exist_ok=True)
    if way == "script":
        write_files(folder, {"train.py": code})
        launcher = [*MEMLENS, "run", *flags.split()] if is_watched else [sys.executable]
        return subprocess.run([*launcher, "train.py"], timeout=200, **in_folder(folder)).stdout
    with Kernel(folder=folder, env={"MEMLENS_JOURNAL_DIR": str(folder / "journals")}) as kernel:
        if is_watched:
            kernel.run("%load_ext jupyter_memlens" + "\n%memlens auto on" * (way == "auto"))
        magic = f"%%memlens {flags}\n" if is_watched and way == "cell" else ""
        return kernel.attempt(magic + source(code), timeout=200).stream("stdout")
