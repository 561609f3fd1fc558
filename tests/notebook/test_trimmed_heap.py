"""glibc counts free pages whether they are resident or not, so a trim, as after a scan, skews its figures."""

import platform

import pytest
from support.cells import MB, verdict

pytestmark = [pytest.mark.linux_probes, pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")]

# Each size fits one hole best, so a loop over `sizes` touches other pages at each iteration and keeps nothing.
HOLES = """
    import ctypes, mmap
    libc = ctypes.CDLL(None)
    libc.mmap.restype = libc.malloc.restype = ctypes.c_void_p
    bytearray(30_000_000)  # once that is freed, smaller blocks come from the heap
    records = [(i, str(i)) for i in range(200_000)]
    sizes = [1_000_000 + 8192 * i for i in range({count})]
    pins = [pin for _, pin in [(bytearray(size), bytearray(200_000)) for size in sizes]]
"""
TRIM = "libc.malloc_trim(0)"
LEAKS = {
    "malloc": "libc.malloc(2_000_000)",
    "mmap": "libc.mmap(None, ctypes.c_size_t(2_000_000), 3, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, ctypes.c_long(0))",
}


def check_touching_trimmed_pages(kernel, holes):
    kernel.run(HOLES.format(count=holes))
    kernel.run(TRIM)
    report = kernel.profile("for size in sizes[:40]:\n    total = len(b'x' * size)")
    assert verdict(report) == (False, "allocator")
    live = report["timeline"]["series"]["live"]
    assert max(live) - min(live) < 5 * MB


@pytest.mark.parametrize("holes", [40, 60, 120])
def test_touching_trimmed_pages_again_is_no_leak(fresh_kernel, holes):
    check_touching_trimmed_pages(fresh_kernel, holes)


@pytest.mark.parametrize("holes", [40, 160], ids=["one heap", "several heaps"])
def test_nor_is_it_after_a_memory_error_has_moved_the_thread_to_another_arena(fresh_kernel, holes):
    assert fresh_kernel.attempt("bytearray(2**50)").error == "MemoryError"
    check_touching_trimmed_pages(fresh_kernel, holes)


def test_nor_is_it_warm_up_as_well_once_all_are_touched(fresh_kernel):
    fresh_kernel.run(HOLES.format(count=60))
    fresh_kernel.run(TRIM)
    report = fresh_kernel.profile("for size in sizes[:40] + sizes[:20]:\n    total = len(b'x' * size)")
    assert [finding["cause"] for finding in report["findings"]] == ["allocator"]


@pytest.mark.parametrize("dropped", [0, 200 * MB])
def test_nor_is_it_on_a_heap_with_many_free_chunks(fresh_kernel, dropped):
    fresh_kernel.run("chunks = [bytes(600) for _ in range(600_000)]")
    fresh_kernel.run(HOLES.format(count=60))
    fresh_kernel.run(f"del chunks[::2]; earlier = b'x' * {dropped}")
    fresh_kernel.run(TRIM)
    report = fresh_kernel.profile("earlier = None\nfor size in sizes[:40]:\n    total = len(b'x' * size)")
    assert verdict(report) == (False, "allocator")


@pytest.mark.parametrize("is_trimmed", [True, False], ids=["trimmed", "resident"])
@pytest.mark.parametrize("source", LEAKS)
def test_free_memory_from_before_the_run_does_not_hide_or_inflate_a_leak(fresh_kernel, source, is_trimmed):
    fresh_kernel.run(HOLES.format(count=160))
    if is_trimmed:
        fresh_kernel.run(TRIM)
    report = fresh_kernel.profile(f"for i in range(40):\n    ctypes.memset({LEAKS[source]}, 1, 2_000_000)")
    assert [finding["cause"] for finding in report["findings"]] == ["native"]
    assert report["bytes_per_iteration"] == pytest.approx(2 * MB, rel=0.15)


def test_nor_does_it_hide_a_warm_up_outside_malloc(fresh_kernel):
    fresh_kernel.run(HOLES.format(count=160))
    report = fresh_kernel.profile(f"for i in range(60):\n    i < 20 and ctypes.memset({LEAKS['mmap']}, 1, 2_000_000)")
    assert verdict(report) == (False, "bounded")
