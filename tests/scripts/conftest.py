import subprocess
import sys

import pytest
from support.command import MEMLENS, in_folder
from support.kernel import write_files


@pytest.fixture
def run_script(tmp_path):
    """Runs code as train.py in `tmp_path`; `launcher` goes between the interpreter and the file."""

    def run(code, *launcher, check=True):
        write_files(tmp_path, {"train.py": code})
        command = [sys.executable, "-X", "utf8", *launcher, "train.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=300)
        assert not check or done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def memlens(tmp_path):
    """Runs the command in `tmp_path`, with journals of its own."""

    def run(*words, **options):
        return subprocess.run([*MEMLENS, *words], **{**in_folder(tmp_path), "timeout": 300, **options})

    return run
