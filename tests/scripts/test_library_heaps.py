"""What `top` says of random JAX, Arrow, polars and pandas data, against the resident memory of the process."""

import json
import subprocess
import sys

import pytest
from support import library_heaps

pytestmark = pytest.mark.linux_probes


@pytest.mark.long
def test_each_row_is_what_the_process_gets_back():
    for library in ("jax", "pandas", "polars", "pyarrow"):
        pytest.importorskip(library)
    steps = json.loads(subprocess.check_output([sys.executable, library_heaps.__file__, "0", "1", "2"]))
    assert sum(step["said"] > 10_000_000 for step in steps) > 12
    for step in steps:
        assert step["said"] == pytest.approx(step["freed"], rel=0.1, abs=3_000_000), step
