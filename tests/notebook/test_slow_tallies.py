"""Malloc's tally may be slow at any moment, and the resident set then stands in for it."""

import platform

import pytest
from support.cells import MB, verdict

pytestmark = pytest.mark.linux_probes

# The next `slow` tallies take 3 ms each.
SLOW_TALLIES = """
    from jupyter_memlens._record.metering import heap_gauge
    slow, kept = 0, []

    def read_heap(read=heap_gauge.read_heap):
        global slow
        began = time.thread_time()
        while slow and time.thread_time() - began < 0.003:
            pass
        slow = max(0, slow - 1)
        return read()

    heap_gauge.read_heap = read_heap
"""


@pytest.mark.parametrize("count", [1, 2])
def test_slow_tallies_in_a_traced_iteration_leave_the_memory_with_its_line(fresh_kernel, count):
    fresh_kernel.run(SLOW_TALLIES)
    report = fresh_kernel.profile(f"""
        for i in range(10):
            slow = {count}
            number = i + 1
            kept.append(b"x" * 40_000_000)
            slow = 0
    """)
    kept = {line["source"].strip(): line["kept_bytes"] for line in report["lines"] if line["kept_bytes"] > MB}
    assert kept == {'kept.append(b"x" * 40_000_000)': pytest.approx(40 * MB, rel=0.1)}


# Every tally is slow, and what is freed stays with malloc, so that nothing but a tally shows it.
FREES_GO_UNSEEN = """
    from jupyter_memlens._budget import Budget
    from jupyter_memlens._record.metering.meter import Meter
    import ctypes
    M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**30)
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)
    slow = 10**9
"""


@pytest.fixture
def slow_heap(fresh_kernel):
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("needs glibc")
    fresh_kernel.run(SLOW_TALLIES)
    fresh_kernel.run(FREES_GO_UNSEEN)
    return fresh_kernel


@pytest.fixture
def after_unseen_frees(slow_heap):
    """Its `meter` has no credit left, and last tallied 40 MB that are gone now."""
    slow_heap.run("""
        budget = Budget()
        meter = Meter(budget)
        budget.heap_tally.spent = 1e6
        start = meter.settle().live
        kept += [np.ones(125_000) for _ in range(40)]
        meter.read_exactly()
        kept.clear()
    """)
    assert slow_heap.value("meter.read().live - start") == pytest.approx(40 * MB, abs=3 * MB)
    return slow_heap


def test_a_last_reading_sees_that_growth_was_freed(after_unseen_frees):
    assert abs(after_unseen_frees.value("meter.settle().live - start")) < 3 * MB


def test_frees_that_come_to_light_during_our_own_work_are_not_ours(after_unseen_frees):
    after_unseen_frees.run("with meter.own_work():\n    budget.heap_tally.spent = 0")
    assert abs(after_unseen_frees.value("meter.read().live - start")) < 3 * MB


def test_garbage_is_no_native_leak(slow_heap):
    slow_heap.run("gc.disable()\nheap_gauge.EARNED = heap_gauge._UNEARNED = 0")  # no credit for a tally
    report = slow_heap.profile("""
        for i in range(60):
            cycle = [np.ones(125_000)]
            cycle.append(cycle)
    """)
    assert verdict(report) == (False, "cycles")


def test_the_line_of_a_native_leak_is_given_with_its_doubt(slow_heap):
    slow_heap.run("libc = ctypes.CDLL(None)\nlibc.malloc.restype = ctypes.c_void_p")
    report = slow_heap.profile("for i in range(60):\n    ctypes.memset(libc.malloc(1_000_000), 1, 1_000_000)")
    assert verdict(report) == (True, "native")
    assert any("where resident memory rose" in text for text in report["findings"][0]["evidence"])
