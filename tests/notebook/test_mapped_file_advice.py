"""The ways to keep a mapped file's pages down, as the report and the manual give them."""

import pytest
from support.cells import verdict

pytestmark = pytest.mark.linux_probes

DATABASE = """
    import lmdb
    keys = [b"%04d" % i for i in range(200)]
    with lmdb.open("db", map_size=1 << 29, sync=False) as env, env.begin(write=True) as txn:
        for key in keys:
            txn.put(key, bytes(500_000))
"""
READ_IN_STRETCHES = """
    for start in range(0, len(keys), {stretch}):
        with lmdb.open("db", readonly=True, lock=False, readahead=False) as env, env.begin() as txn:
            for key in keys[start : start + {stretch}]:
                txn.get(key)
"""
READ_A_MAP = """
    with open("db/data.mdb", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pages:
        for i in range(200):
            pages[i * 500_000 : (i + 1) * 500_000]
            if i % {stretch} == {stretch} - 1:
                pages.madvise(mmap.MADV_DONTNEED)
"""


@pytest.mark.parametrize("cell", [READ_IN_STRETCHES, READ_A_MAP], ids=["reopening LMDB", "madvise"])
def test_advice_keeps_the_pages_down(fresh_kernel, cell):
    pytest.importorskip("lmdb")
    fresh_kernel.run(DATABASE + "    import mmap")
    reports = [fresh_kernel.profile(cell.format(stretch=stretch)) for stretch in (1000, 10)]
    before, after = (
        max(column) - column[0] for column in (each["timeline"]["series"]["file-backed"] for each in reports)
    )
    assert verdict(reports[0]) == (False, "file-backed")
    assert after < before / 4
