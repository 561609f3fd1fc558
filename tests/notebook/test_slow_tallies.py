"""Malloc's tally may be slow at any moment, and the resident set then stands in for it."""

import pytest
from support.cells import MB

pytestmark = pytest.mark.linux_probes

# The next `slow` tallies take 3 ms each.
SLOW_TALLIES = """
    from jupyter_memlens._metering import heap_gauge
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
