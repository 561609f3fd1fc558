"""What `top` and `why` say of random heaps, against what the allocators get back."""

import json
import subprocess
import sys

import psutil
import pytest
from support import heaps

pytestmark = [
    pytest.mark.linux_probes,
    pytest.mark.skipif(not hasattr(psutil, "heap_info"), reason="needs psutil 7.2"),
]

SEEDS = range(10)


@pytest.fixture(scope="module")
def examined():
    return json.loads(subprocess.check_output([sys.executable, heaps.__file__, *map(str, SEEDS)]))


def test_sizes_and_statements_agree_with_what_deleting_frees(examined):
    assert sum(len(row["names"]) > 1 for heap in examined for row in heap["rows"]) > len(examined)
    for heap in examined:
        for row in heap["rows"]:
            said = sum(other["size"] for other in heap["rows"] if set(other["names"]) <= set(row["names"]))
            assert said == pytest.approx(row["freed"], rel=0.1), (row, heap["code"])
        why = heap["why"]
        assert why["size"] > 0
        assert why["freed"] + why["left"] == pytest.approx(why["size"], rel=0.1), (why, heap["code"])
