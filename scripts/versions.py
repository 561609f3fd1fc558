"""dev.py versions"""

from __future__ import annotations

import shutil
import subprocess
import sys
from itertools import takewhile

from scripts.checks import run_tests
from scripts.environment import ROOT, Environment, run

# The 3.12 is one from before 3.12.10, as Ubuntu 24.04 has: reading a frame's variables there can overwrite them.
_INTERPRETERS = {"3.10": "=3.10", "3.11": "=3.11", "3.12": ">=3.12,<3.12.10", "3.13": "=3.13", "3.14": "=3.14"}
_COLABS = "3.13"
_OLDER_TORCH = {
    "torch-2.4": "2.4",
    "torch-2.9": "2.9",
}  # the oldest that is supported, and the last without `SavedTensor.data`
_NO_EXTENSION = {"MEMLENS_LABEXTENSION": "skip"}


def main(arguments: list[str]) -> None:
    """Run the tests, with torch, on Python 3.10 to 3.14 from conda-forge, with torch 2.4 and 2.9, on Colab's
    stack and with the portable probes. Name some of 3.10 ... 3.14, torch-2.4, torch-2.9, colab and portable to run only
    those. Further arguments go to pytest."""
    known = [*_INTERPRETERS, *_OLDER_TORCH, "colab", "portable"]
    targets = list(takewhile(known.__contains__, arguments))
    if not shutil.which("micromamba"):
        sys.exit("dev.py versions gets its interpreters and torch from conda-forge. Put micromamba on PATH.")
    tests = ["--ignore=tests/browser", *arguments[len(targets) :]]
    passed = {target: _passes(target, tests) for target in targets or known}
    for target, success in passed.items():
        print(f"{'passed' if success else 'FAILED'}  {target}")
    sys.exit(not all(passed.values()))


def _passes(target: str, pytest_arguments: list[str]) -> bool:
    try:
        run_tests(_environment(target), *pytest_arguments)
    except (subprocess.CalledProcessError, RuntimeError) as error:
        print(error, file=sys.stderr)
        return False
    return True


def _environment(target: str) -> Environment:
    if target == "colab":
        environment = Environment(ROOT / ".venv-colab", str(_from_conda_forge(_COLABS, {}).python), _NO_EXTENSION)
        environment.once("colab", lambda: _install_beside_colab_stack(environment))
        return environment
    is_portable = target == "portable"
    environment = _from_conda_forge(
        _COLABS if is_portable else target, {"MEMLENS_PROBES": "portable"} if is_portable else {}
    )
    environment.once("tests", lambda: environment.install_groups("tests"))
    environment.once("checkout", environment.install_checkout)
    return environment


def _from_conda_forge(version: str, variables: dict[str, str]) -> Environment:
    folder = ROOT / f".venv-{version}"
    if not folder.exists():
        packages = ["pip", *_python_and_torch(version)]
        run("micromamba", "create", "--yes", "--quiet", "--prefix", folder, "--channel", "conda-forge", *packages)
    return Environment(folder, variables=_NO_EXTENSION | variables)


def _python_and_torch(version: str) -> list[str]:
    if version in _OLDER_TORCH:
        return ["python=3.11", f"pytorch={_OLDER_TORCH[version]}.*=cpu_generic*"]
    return [f"python{_INTERPRETERS[version]}", "pytorch-cpu"]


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
