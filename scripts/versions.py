"""dev.py versions"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from scripts.environment import ROOT, Environment

_OLDEST, _NEWEST = "3.10", "3.13"
_NO_EXTENSION = {"MEMLENS_LABEXTENSION": "skip"}


def main(arguments: list[str]) -> None:
    """Run the tests that need no torch or browser on Python 3.10, on 3.13, on Colab's stack and with the portable
    probes. Name some of 3.10, 3.13, colab and portable, or paths of interpreters, to run only those. Arguments from
    the first option on go to pytest."""
    split = next((index for index, argument in enumerate(arguments) if argument.startswith("-")), len(arguments))
    targets = arguments[:split] or [_OLDEST, _NEWEST, "colab", "portable"]
    set_ups = {target: _plan(target) for target in targets}  # a missing interpreter is reported before the long wait
    passed = {target: _passes(set_up, arguments[split:]) for target, set_up in set_ups.items()}
    for target, success in passed.items():
        print(f"{'passed' if success else 'FAILED'}  {target}")
    sys.exit(not all(passed.values()))


def _plan(target: str) -> Callable[[], Environment]:
    python = _find_python(_NEWEST if target in ("colab", "portable") else target)
    if target == "colab":
        return lambda: _colab_environment(python)
    return lambda: _plain_environment(python, {"MEMLENS_PROBES": "portable"} if target == "portable" else {})


def _passes(set_up: Callable[[], Environment], pytest_arguments: list[str]) -> bool:
    try:
        set_up().run("-m", "pytest", "-n", "2", "--ignore=tests/browser", *pytest_arguments)
    except (subprocess.CalledProcessError, RuntimeError) as error:
        print(error, file=sys.stderr)
        return False
    return True


def _plain_environment(python: str, variables: dict[str, str]) -> Environment:
    environment = Environment(ROOT / f".venv-{_version(python)}", python, _NO_EXTENSION | variables)
    environment.once("tests", lambda: environment.install_groups("tests"))
    environment.once("checkout", environment.install_checkout)
    return environment


def _colab_environment(python: str) -> Environment:
    environment = Environment(ROOT / ".venv-colab", python, _NO_EXTENSION)
    environment.once("colab", lambda: _install_beside_colab_stack(environment))
    return environment


def _install_beside_colab_stack(environment: Environment) -> None:
    environment.install_groups("colab", "tests")
    before = _packages(environment)
    environment.install_checkout()
    if replaced := before - _packages(environment):
        raise RuntimeError(
            f"Installing jupyter_memlens replaced {', '.join(sorted(replaced))}. Loosen its requirements."
        )


def _packages(environment: Environment) -> set[str]:
    return set(environment.output("-m", "pip", "list", "--format=freeze", "--exclude-editable").split())


def _find_python(wanted: str) -> str:
    """An interpreter from its path, or from its version by way of PATH, the Windows launcher and pyenv."""
    if os.path.isfile(wanted) and _version(wanted):
        return os.path.abspath(wanted)
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    candidates = [
        sys.executable,
        shutil.which(f"python{wanted}"),
        _ask(["py", f"-{wanted}"], "sys.executable"),
        *(str(folder / "bin/python") for folder in sorted(pyenv.glob("versions/*")) if folder.name.startswith(wanted)),
    ]
    for candidate in candidates:
        if candidate and _version(candidate) == wanted:
            return candidate
    sys.exit(f"Python {wanted} was not found. Put python{wanted} on PATH, or give an interpreter's path.")


def _version(python: str) -> str | None:
    return _ask([python], "'%d.%d' % sys.version_info[:2]")


def _ask(python: list[str], expression: str) -> str | None:
    command = [*python, "-c", f"import sys; print({expression})"]
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
