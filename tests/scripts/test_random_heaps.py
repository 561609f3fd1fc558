"""What `top` and `why` say of random heaps, against what the allocators get back."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import heaps

pytestmark = pytest.mark.linux_probes

SEEDS = range(10)


@pytest.fixture(scope="module")
def examined():
    command = [sys.executable, "-m", heaps.__name__, *map(str, SEEDS)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent))


def test_sizes_and_statements_agree_with_what_deleting_frees(examined):
    assert sum(len(row["names"]) > 1 for heap in examined for row in heap["rows"]) > len(examined)
    for heap in examined:
        for row in heap["rows"]:
            said = sum(other["size"] for other in heap["rows"] if set(other["names"]) <= set(row["names"]))
            assert said == pytest.approx(row["freed"], rel=0.1), (row, heap["code"])
        why = heap["why"]
        assert why["size"] > 0
        assert why["freed"] + why["left"] == pytest.approx(why["size"], rel=0.1), (why, heap["code"])
