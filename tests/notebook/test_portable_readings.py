"""With nothing but psutil, as on macOS and Windows, leaks are still found and the report says what it cannot tell."""

import pytest
from support.cases import report_faults, runnable_case
from support.cells import HEALTHY, LEAK
from support.kernel import profiled

PORTABLE = {"MEMLENS_PROBES": "portable"}


@pytest.mark.parametrize("name", ["numpy-view-pins-base", "own-closure-smoother", "core-train-and-test"])
def test_leak_is_diagnosed(name):
    case = runnable_case(name)
    report, _ = case.profile(env=PORTABLE)
    assert report_faults(report, case.expect) == {}


@pytest.mark.parametrize("name", ["own-memmap-read", "own-lru-cache-with-limit"])
def test_lookalike_is_not_called_a_leak(name):
    report, _ = runnable_case(name).profile(env=PORTABLE)
    assert report["leak"] is not True


def test_report_says_what_it_cannot_tell_apart(start_kernel):
    kernel = start_kernel(env=PORTABLE)
    kernel.run("import numpy as np")
    assert kernel.profile(HEALTHY)["leak"] is False
    assert kernel.profile(LEAK)["notes"]


def test_limit_stops_a_leak(start_kernel):
    kernel = start_kernel(env=PORTABLE)
    cell = "kept = []\nfor i in range(200):\n    kept.append(b'x' * (4_000_000 + i))"
    assert kernel.attempt(profiled(cell, "--limit 400MB")).error == "MemoryLimitExceeded"
    assert kernel.value("len(kept)") < 100
