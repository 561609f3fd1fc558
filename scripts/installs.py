"""dev.py install-check"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from scripts.environment import ROOT, Environment, run
from scripts.node import find_npm, path_without_node


class _Way(NamedTuple):
    name: str
    requirement: str
    node: bool
    extension: bool


def main(arguments: list[str]) -> None:
    """Install the last commit as a wheel, as an sdist, and from git with and without Node, and profile a leak in
    each: in a kernel, and with the `memlens` command."""
    if arguments:
        sys.exit("install-check takes no arguments.")
    if not find_npm():
        sys.exit("install-check builds the JupyterLab extension, which needs Node.js 20.19 or newer.")
    with tempfile.TemporaryDirectory() as scratch:
        passed = {way.name: _works(way) for way in _ways(*_build(Path(scratch)))}
    for name, success in passed.items():
        print(f"{'passed' if success else 'FAILED'}  {name}")
    sys.exit(not all(passed.values()))


def _build(scratch: Path) -> tuple[Path, Path]:
    """From a clone, so that no file that git lacks can make it work."""
    run("git", "clone", "--quiet", ROOT, scratch / "clone")
    builder = Environment(scratch / "builder")
    builder.install("--quiet", "build")
    builder.run("-m", "build", "--outdir", scratch / "dist", cwd=scratch / "clone")
    return next(scratch.glob("dist/*.whl")), next(scratch.glob("dist/*.tar.gz"))


def _ways(wheel: Path, sdist: Path) -> list[_Way]:
    url = f"git+{ROOT.as_uri()}"
    return [
        _Way("wheel, without Node", str(wheel), node=False, extension=True),
        _Way("sdist, with Node", str(sdist), node=True, extension=True),
        _Way("git URL, with Node", url, node=True, extension=True),
        _Way("git URL, without Node", url, node=False, extension=False),
    ]


def _works(way: _Way) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        variables = {"MEMLENS_JOURNAL_DIR": str(scratch / "journals"), "IPYTHONDIR": str(scratch / "ipython")}
        if not way.node:
            variables["PATH"] = path_without_node(scratch)
        environment = Environment(scratch / "venv", variables=variables)
        try:
            environment.install("--quiet", "--no-compile", way.requirement, "ipykernel")
            expectation = "with-extension" if way.extension else "without-extension"
            environment.run("-I", ROOT / "scripts/main_job.py", expectation, cwd=scratch)
            environment.run("-I", ROOT / "scripts/command_job.py", cwd=scratch)
        except subprocess.CalledProcessError:
            return False
    return True
