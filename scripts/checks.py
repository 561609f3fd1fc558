"""dev.py test, dev.py long-tests and dev.py cases"""

from __future__ import annotations

import os
import shutil
import sys

from scripts.environment import ROOT, Environment, run
from scripts.node import find_npm

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_QUICK = ["tests/unit", "tests/storage", "tests/views", "tests/test_comparison.py", "tests/test_sizes.py"]


def main(arguments: list[str]) -> None:
    """Run the linters and the tests. With --quick, only the tests that take moments, for use while editing. Further
    arguments go to pytest."""
    if "--quick" in arguments:
        _with_checkout("dev").run("-m", "pytest", *_QUICK, *(each for each in arguments if each != "--quick"))
        return
    npm = find_npm()
    skipped = _skipped(has_node=npm is not None)
    if skipped and os.environ.get("CI", "").lower() == "true":
        sys.exit(f"With CI=true nothing may be skipped, and this would skip {skipped}")
    environment = Environment(ROOT / ".venv")
    environment.once("dev", lambda: environment.install_groups("dev"))
    if npm:
        environment.variables["MEMLENS_LABEXTENSION"] = "require"
        for command in (["ci"], ["run", "check"]):
            run(npm, *command, cwd=ROOT / "labextension", env=environment.variables)
    environment.install_checkout()  # every time, because it builds the extension and copies it
    _check_python(environment)
    try:
        run_tests(environment, "-m", "not long", *(["--ignore=tests/browser"] if skipped else []), *arguments)
    finally:
        if skipped:
            print(f"Skipped {skipped}")


def long_tests(arguments: list[str]) -> None:
    """Run the tests that dev.py test leaves out: the example notebooks, more frameworks, the remedies, and
    larger inputs. Further arguments go to pytest."""
    run_tests(_with_checkout("cases"), "-m", "long", *arguments)


def cases(arguments: list[str]) -> None:
    """Run every leak case, of which dev.py test has the core and edit cases only. Further arguments go to pytest."""
    run_tests(_with_checkout("cases"), "tests/test_cases.py", "--all-cases", *arguments)


def record_cases(arguments: list[str]) -> None:
    """Save the leak cases' recordings anew, for the quick tests to replay. Give parts of names to save only some."""
    _with_checkout("cases").run("tests/cases/record.py", *arguments)


def replay(arguments: list[str]) -> None:
    """Print the report of a recording that MEMLENS_DEBUG=1 has written. Give its path."""
    _with_checkout("dev").run("scripts/replay_job.py", *map(os.path.abspath, arguments))


def run_tests(environment: Environment, *arguments: str) -> None:
    # Under PYTHONDONTWRITEBYTECODE, each of some hundred kernels would compile the package again.
    environment.run("-m", "compileall", "-q", "jupyter_memlens")
    # Many tests wait for a kernel, so three workers keep two cores busy.
    environment.run("-m", "pytest", "-n", "3", "--dist", "worksteal", *arguments)


def _with_checkout(group: str) -> Environment:
    environment = Environment(ROOT / ".venv")
    environment.once(group, lambda: environment.install_groups(group))
    environment.once("checkout", environment.install_checkout)
    return environment


def _skipped(*, has_node: bool) -> str | None:
    if not has_node:
        return "the JavaScript checks, the extension's build and the browser tests. They need Node.js 20.19 or newer."
    if not os.environ.get("MEMLENS_CHROMIUM") and not any(map(shutil.which, _BROWSERS)):
        return "the browser tests. They need Chromium or Chrome on PATH, or its path in MEMLENS_CHROMIUM."
    return None


def _check_python(environment: Environment) -> None:
    environment.run("-m", "ruff", "check")
    environment.run("-m", "ruff", "format", "--check")
    environment.run("-m", "mypy")
    run(environment.bin / "lint-imports", env=environment.variables | {"PYTHONUTF8": "1"})
