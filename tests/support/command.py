"""The `memlens` command, in a process of its own."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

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
