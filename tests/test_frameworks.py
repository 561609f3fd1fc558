"""Real Lightning and transformers runs, and a compiled model, are diagnosed rightly."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = Path(__file__).parent.parent / "benchmarks" / "frameworks.py"
LIBRARIES = {"lightning": ["lightning"], "transformers": ["torch", "transformers", "accelerate"], "compile": ["torch"]}


@pytest.mark.linux_probes
@pytest.mark.long
@pytest.mark.parametrize("framework", LIBRARIES)
def test_healthy_and_leaking_runs_are_told_apart(framework):
    if not all(map(importlib.util.find_spec, LIBRARIES[framework])):
        pytest.skip(f"needs {', '.join(LIBRARIES[framework])}")
    done = subprocess.run([sys.executable, COMMAND, framework], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
