"""dev.py lab"""

from __future__ import annotations

import os
import signal

from scripts.environment import ROOT, Environment


def main(arguments: list[str]) -> None:
    """Open the quickstart in JupyterLab. Further arguments go to JupyterLab."""
    environment = Environment(ROOT / ".venv")
    environment.once("lab", lambda: environment.install_groups("lab"))
    environment.once("checkout", environment.install_checkout)
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    # As the default address, so that the one that is printed under --no-browser opens it too.
    quickstart = "--LabApp.default_url=/lab/tree/examples/quickstart.ipynb"
    command = ["-m", "jupyterlab", quickstart, *as_root, *arguments]
    # JupyterLab itself has to get the signals: it asks before it quits, and shuts its kernels down.
    if os.name == "nt":
        signal.signal(signal.SIGINT, lambda *_: None)
        environment.run(*command)
    else:
        os.chdir(ROOT)
        os.execve(environment.python, [str(environment.python), *command], environment.variables)
