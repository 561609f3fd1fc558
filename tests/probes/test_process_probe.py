import mmap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from jupyter_memlens._probes.limits import LimitProbe
from jupyter_memlens._probes.process import Memory, open_process_probe, split_memory
from jupyter_memlens._probes.procfs import OpenFile

SIZE = 64 * 2**20
NOTHING = pytest.approx(0, abs=SIZE / 8)
ALL = pytest.approx(SIZE, abs=SIZE / 8)


@pytest.fixture(params=["native", "portable"])
def probe(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setenv("MEMLENS_PROBES", "portable")
    with closing(open_process_probe()) as probe:
        yield probe


def growth(probe, before):
    return Memory(*(now - then for now, then in zip(probe.read(), before, strict=True)))


def open_descriptors():
    return {file.fd for file in psutil.Process().open_files()}


def test_written_memory_is_private(probe):
    before = probe.read()
    kept = b"x" * SIZE
    assert growth(probe, before).private == pytest.approx(len(kept), rel=0.2)


def test_mapped_pages_are_not_private(probe, tmp_path):
    (tmp_path / "data").write_bytes(b"x" * SIZE)
    before = probe.read()
    with open(tmp_path / "data", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pages:
        assert pages.find(b"y") == -1
        grown = growth(probe, before)
    assert grown.private == NOTHING
    assert grown.file_backed + grown.shared > SIZE / 2  # shared, where the temporary folder is a tmpfs


@pytest.mark.linux_probes
def test_shared_memory_is_told_apart():
    with closing(open_process_probe()) as probe, mmap.mmap(-1, SIZE) as pages:
        before = probe.read()
        pages[:: mmap.PAGESIZE] = b"x" * (SIZE // mmap.PAGESIZE)
        assert growth(probe, before)[:3] == (NOTHING, ALL, NOTHING)
        assert probe.blind_spots is None


@pytest.mark.linux_probes
def test_high_water_remembers_memory_that_is_gone():
    with closing(open_process_probe()) as probe:
        spike = b"x" * SIZE
        resident = sum(probe.read()[:3])
        del spike
        assert probe.read().high_water > resident - SIZE / 8


def test_portable_probe_says_what_it_cannot_see(monkeypatch):
    monkeypatch.setenv("MEMLENS_PROBES", "portable")
    assert "a native leak cannot be told apart" in open_process_probe().blind_spots


@pytest.mark.parametrize(
    ("info", "footprint", "expected"),
    [
        ({"rss": 900, "vms": 200, "peak_wset": 950}, None, (200, 0, 700, 950)),
        ({"rss": 100, "vms": 200, "peak_wset": 950}, None, (200, 0, 0, 950)),
        ({"rss": 900, "vms": 10**12}, 300, (300, 0, 600, 0)),
        ({"rss": 900, "vms": 10**12}, None, (900, 0, 0, 0)),
    ],
    ids=["windows", "windows-paged-out", "macos", "others"],
)
def test_other_systems_figures(info, footprint, expected):
    assert split_memory(SimpleNamespace(**info), footprint) == Memory(*expected)


def test_threads_can_read_while_the_probe_closes(probe):
    with ThreadPoolExecutor(2) as pool:
        readings = [pool.submit(probe.read) for _ in range(200)]
        readings[50].result()
        probe.close()
    assert all(reading.result().private > 0 for reading in readings)


@pytest.mark.linux_probes
def test_closing_leaves_no_file_open():
    before = open_descriptors()
    probes = [open_process_probe(), LimitProbe()]
    assert open_descriptors() > before
    for probe in probes:
        probe.close()
    assert open_descriptors() <= before


@pytest.mark.linux_probes
def test_a_long_status_file_is_read_whole(tmp_path):
    """A user in thousands of groups has one."""
    (tmp_path / "status").write_bytes(b"7" * 16384)
    with closing(OpenFile(tmp_path / "status")) as file:
        assert file.read() == b"7" * 16384
