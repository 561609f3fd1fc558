"""With nothing but psutil, as on macOS and Windows, leaks are still found and the report says what it cannot tell."""

import sys

import pytest
from support.cases import report_faults, runnable_case
from support.cells import HEALTHY, LEAK, holder, verdict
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


@pytest.fixture
def used_kernel(start_kernel):
    """With 240 MB that malloc has kept, and will hand out again."""
    kernel = start_kernel(env=PORTABLE | {"MALLOC_MMAP_THRESHOLD_": "30000000", "MALLOC_TRIM_THRESHOLD_": "1000000000"})
    kernel.run("import numpy as np\nfreed = [np.ones(100_000) for _ in range(300)]\ndel freed")
    return kernel


def appending(when, then="pass"):
    return f"kept = []\nfor i in range(100):\n    if {when}: kept.append(np.ones(400_000))\n    {then}"


@pytest.mark.parametrize("when", ["i >= 50", "i % 10 == 0"])
def test_leak_into_memory_that_was_freed_earlier_is_found(used_kernel, when):
    report = used_kernel.profile(appending(when))
    assert (report["leak"], holder(report)) == (True, "kept[*]")


@pytest.mark.parametrize(
    ("when", "then"), [("i < 15", "pass"), ("True", "del kept[:-20]"), ("True", "if i % 22 == 0: kept.clear()")]
)
def test_bounded_pile_in_memory_that_was_freed_earlier_is_no_leak(used_kernel, when, then):
    assert used_kernel.profile(appending(when, then))["leak"] is False


@pytest.mark.parametrize("cell", ["older.append(np.ones(1_000_000))", "fill()\nspike = np.ones(10_000_000).sum()"])
def test_a_cell_that_fills_freed_memory_is_not_said_to_keep_nothing(used_kernel, cell):
    used_kernel.run("older = []\ndef fill(): older.append(np.ones(1_000_000))")
    report = used_kernel.profile(cell)
    assert report["summary"].startswith("The size of the process did not change, but older variables may have grown")


def test_a_short_loop_in_freed_memory_is_not_said_to_use_no_more(used_kernel):
    used_kernel.run("older = []")
    report = used_kernel.profile("for i in range(3):\n    older.append(np.ones(1_000_000))")
    assert report["leak"] is None
    assert "The size of the process did not change" in report["summary"]


RINGS = "for i in range(60):\n    ring = [np.ones(125_000)]\n    ring.append(ring)"


@pytest.mark.skipif(sys.platform != "linux", reason="sets glibc's thresholds")
@pytest.mark.parametrize(
    ("mapped_from", "expected"),
    [("100000", (False, "cycles")), ("30000000", (None, "none"))],
    ids=["freed memory is returned", "freed memory is kept"],
)
def test_garbage_is_known_only_where_freeing_it_shows(start_kernel, mapped_from, expected):
    thresholds = {"MALLOC_MMAP_THRESHOLD_": mapped_from, "MALLOC_TRIM_THRESHOLD_": "1000000000"}
    kernel = start_kernel(env=PORTABLE | thresholds)
    kernel.run("import gc, numpy as np\ngc.disable()")
    assert verdict(kernel.profile(RINGS)) == expected


def test_a_fragmenting_loop_is_not_called_a_leak(start_kernel):
    kernel = start_kernel(env=PORTABLE)
    kernel.run("import numpy as np")
    report = kernel.profile("""
        recent = []
        for i in range(60):
            batch = [np.ones(12_000) for _ in range(30 + 10 * i)]
            recent += [np.ones(200), bytes(70_000)]
            del batch, recent[:-40]
    """)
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
