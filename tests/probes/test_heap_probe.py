import ctypes
import ctypes.util
import mmap
import os
import platform
import subprocess
import sys

import pytest

from jupyter_memlens._platform.probes.allocators import OldGlibc
from jupyter_memlens._platform.probes.heap import read_heap, trim_heap, untouched_bytes
from jupyter_memlens._platform.probes.mappings import mapped_files
from jupyter_memlens._platform.probes.process import open_process_probe
from jupyter_memlens._platform.probes.small_objects import read_small_objects

MIB = 2**20


@pytest.fixture
def heap():
    if read_heap() is None:
        pytest.skip("the heap cannot be read here")
    return read_heap()


def test_in_use_follows_live_allocations(heap):
    kept = [bytes(40_000) for _ in range(1000)]
    assert read_heap().in_use - heap.in_use == pytest.approx(40e6, rel=0.05)
    kept.clear()
    assert read_heap().in_use - heap.in_use < 2e6


def test_trim_returns_the_holes_between_live_blocks(heap):
    blocks = [b"x" * size for size in [40_000] * 2000]
    del blocks[::2]
    probe = open_process_probe()
    assert read_heap().free > 30e6
    before = probe.read().private
    trim_heap()
    assert before - probe.read().private > 20e6


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_old_glibc_reader_agrees_beyond_4_gb(heap):
    untouched = [bytes(1500 * MIB) for _ in range(3)]
    in_use = OldGlibc().read().in_use
    assert in_use > sum(map(len, untouched))
    assert in_use == pytest.approx(read_heap().in_use, abs=64 * MIB)


@pytest.mark.linux_probes
@pytest.mark.parametrize("name", ["tcmalloc_minimal", "jemalloc"])
def test_a_preloaded_allocator_is_asked_instead_of_glibc(name):
    library = ctypes.util.find_library(name)
    if library is None:
        pytest.skip(f"{name} is not installed")
    code = """
from jupyter_memlens._platform.probes.heap import read_heap
before = read_heap().in_use
kept = [bytes(40_000) for _ in range(1000)]
print(read_heap().in_use - before)
"""
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"LD_PRELOAD": library})
    assert int(output) == pytest.approx(40e6, rel=0.1)


def test_no_figure_where_torch_has_its_own_heap(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", object())
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert read_heap() is None


@pytest.mark.linux_probes
def test_untouched_bytes_are_those_never_written():
    with mmap.mmap(-1, 600 * MIB) as pages:
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        pages[250 * MIB : 270 * MIB] = b"x" * (20 * MIB)
        assert untouched_bytes(address, 600 * MIB) == pytest.approx(580 * MIB, abs=4 * MIB)
        assert untouched_bytes(address + 1, mmap.PAGESIZE) == 0  # no whole page
    assert untouched_bytes(0, 16 * mmap.PAGESIZE) == 0  # not mapped


def test_portable_probes_have_no_heap_residency_or_file_names(monkeypatch):
    monkeypatch.setenv("MEMLENS_PROBES", "portable")
    untouched = bytes(64 * MIB)
    assert (read_heap(), untouched_bytes(id(untouched), len(untouched)), mapped_files()) == (None, 0, {})


@pytest.mark.linux_probes
def test_small_objects_are_measured_to_the_byte():
    before = read_small_objects().in_use
    kept = [number + 0.5 for number in range(100_000)]
    assert read_small_objects().in_use - before == pytest.approx(32 * len(kept), rel=0.01)


@pytest.mark.linux_probes
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_checkpoint_counts_only_resident_pages_as_free():
    code = """
from jupyter_memlens._platform.probes.heap import trim_heap
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._record.metering.gauge import Gauge
blocks = [b"x" * size for size in [100_000] * 2000]
del blocks[::2]
reader = CheckpointReader(Gauge())
before = reader.read()
trim_heap()
after = reader.read()
print(before.free - after.free, after.occupied - before.occupied)
"""
    returned, occupied = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert returned == pytest.approx(100e6, rel=0.1)
    assert abs(occupied) < 2e6
