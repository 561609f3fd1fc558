"""Node.js: finding it, and hiding it from a build that has to do without."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

_PROGRAMS = ("node", "nodejs", "npm", "npx")


def find_npm() -> str | None:
    return shutil.which("npm") if shutil.which("node") else None


def path_without_node(scratch: Path) -> str:
    """PATH, with each folder that has Node replaced by one in `scratch` that links to everything else in it."""
    folders = []
    for folder in os.get_exec_path():
        if not any(shutil.which(program, path=folder) for program in _PROGRAMS):
            folders.append(folder)
        elif os.name != "nt":  # on Windows, Node has a folder to itself
            folders.append(tempfile.mkdtemp(dir=scratch))
            for program in Path(folder).absolute().iterdir():
                if program.name not in _PROGRAMS:
                    Path(folders[-1], program.name).symlink_to(program)
    return os.pathsep.join(folders)
