"""Puts the JupyterLab extension into the wheel, building it where Node is at hand.

Everything else works without the extension, so its absence never fails an install, unless MEMLENS_LABEXTENSION is
"require". "skip" leaves it out.
"""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TARGET = "share/jupyter/labextensions/jupyter-memlens"


class LabExtensionHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        wish = os.environ.get("MEMLENS_LABEXTENSION")
        if wish == "skip":
            return
        folder = Path(self.root, "labextension")
        try:
            _build(folder)
        except (OSError, subprocess.SubprocessError) as error:
            if wish == "require":
                raise
            self.app.display_warning(f"Installing without the JupyterLab extension: {error}")
        else:
            build_data["shared_data"][str(folder / "dist")] = TARGET


def _build(folder: Path) -> None:
    npm = shutil.which("npm")
    if npm is None:
        if not any(folder.glob("dist/static/remoteEntry.*.js")):
            raise FileNotFoundError("building it needs Node.js 20.19 or later, and npm is not on PATH")
        return
    if not (folder / "node_modules/@jupyter/builder").is_dir():
        # The development packages are only for type checks and linting.
        subprocess.run([npm, "ci", "--omit=dev", "--ignore-scripts"], cwd=folder, check=True, timeout=600)
    subprocess.run([npm, "run", "build"], cwd=folder, check=True, timeout=600)
