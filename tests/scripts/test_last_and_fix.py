"""`memlens last`, `memlens fix` and `memlens --version`."""

import importlib.metadata
import re

import pytest
from support.command import LEAKING, running
from support.kernel import write_files

GRAPHS = """
    import torch
    weight, losses = torch.ones(500_000, requires_grad=True), []
    for step in range(40):
        losses.append(weight.exp().sum())
"""


def test_last_is_the_run_that_was_killed_at_once_or_is_still_going(memlens, tmp_path):
    write_files(tmp_path, {"old.py": LEAKING, "greedy.py": "import os\nos._exit(1)"})
    memlens("run", "old.py")
    assert re.search(r"the run of old\.py that began on \d{4}-\d\d-\d\d at \d\d:\d\d", memlens("last").stdout)
    memlens("run", "greedy.py")
    assert "the run of greedy.py" in memlens("last").stdout
    with running("print('ready', flush=True)\ninput()", tmp_path, "-m", "jupyter_memlens", "run"):
        assert re.search(r"the run of job\.py .* It is still running", memlens("last").stdout)


@pytest.mark.parametrize("words", [[], ["run.json"]])
def test_fix_makes_the_edit_once(memlens, tmp_path, words):
    pytest.importorskip("torch")
    write_files(tmp_path, {"train.py": GRAPHS})
    memlens("run", "--save", "run.json", "train.py")
    done = memlens("fix", *words)
    assert (done.returncode, "Applied to" in done.stdout) == (0, True)
    assert "losses.append(weight.exp().sum().detach())" in (tmp_path / "train.py").read_text()
    again = memlens("fix", *words)
    assert (again.returncode, "has the edit already" in again.stderr) == (1, True)


def test_version(memlens):
    assert memlens("--version").stdout == f"memlens {importlib.metadata.version('jupyter_memlens')}\n"
