"""Virtual environments, and running commands in them."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run(*command: str | Path, cwd: Path = ROOT, env: Mapping[str, str] | None = None) -> None:
    print("$", *command, flush=True)
    subprocess.run(command, cwd=cwd, env=env, check=True)


class Environment:
    """A virtual environment, which is made if it is not there yet. `variables` are set for its commands."""

    def __init__(self, folder: Path, base: str = sys.executable, variables: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        self.bin = folder / ("Scripts" if os.name == "nt" else "bin")
        self.python = self.bin / ("python.exe" if os.name == "nt" else "python")
        self.variables = {**os.environ, **(variables or {})}
        # As if activated: a kernel is started as plain "python".
        self.variables["PATH"] = os.pathsep.join([str(self.bin), self.variables.get("PATH", "")])
        for name in ("PYTHONPATH", "PYTHONHOME"):
            self.variables.pop(name, None)
        if not self.python.exists() or not any(self.bin.glob("pip*")):
            self._create(base)

    def run(self, *arguments: str | Path, cwd: Path = ROOT) -> None:
        run(self.python, *arguments, cwd=cwd, env=self.variables)

    def output(self, *arguments: str) -> str:
        return subprocess.check_output([str(self.python), *arguments], cwd=self.folder, env=self.variables, text=True)

    def install(self, *arguments: str | Path) -> None:
        self.run("-m", "pip", "install", "--disable-pip-version-check", *arguments)

    def install_groups(self, *groups: str) -> None:
        """Install dependency groups of pyproject.toml."""
        self.install("--quiet", "pip>=25.1")  # the first to know them
        print("Installing packages, which can take some minutes.")
        self.install("--quiet", *(f"--group={group}" for group in groups))

    def once(self, name: str, step: Callable[[], None]) -> None:
        """Take a set-up step, unless it has succeeded since pyproject.toml last changed."""
        stamp = self.folder / f"{name}.done"
        digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
        if not stamp.exists() or stamp.read_text() != digest:
            step()
            stamp.write_text(digest)

    def install_checkout(self) -> None:
        self.install("--quiet", "--editable", ".")

    def _create(self, base: str) -> None:
        try:
            run(base, "-m", "venv", self.folder)
        except subprocess.CalledProcessError:
            sys.exit(f"{base} could not make a virtual environment. On Debian and Ubuntu, install python3-venv.")
