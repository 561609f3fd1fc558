import mmap

import pytest

from jupyter_memlens._platform.probes.mappings import mapped_files, parse_smaps


def mapping(path, rss, permissions="r--s", anonymous=0):
    return (
        f"7f00-7f10 {permissions} 00000000 fe:00 1234         {path}\n"
        f"Size:   9999 kB\nRss:   {rss} kB\nPss:   1 kB\nAnonymous:   {anonymous} kB\nVmFlags: rd mr\n"
    )


@pytest.mark.linux_probes
def test_a_mapped_file_is_named_with_its_resident_bytes(tmp_path):
    path = tmp_path.resolve() / "my  images é.mdb"
    path.write_bytes(b"x" * 2**22)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pages:
        assert mapped_files()[str(path)] == 0
        pages.find(b"y")
        assert mapped_files()[str(path)] == 2**22


def test_only_data_files_are_listed():
    smaps = [
        mapping("/data/a b.npy", 100),
        mapping("", 7, "rw-p", anonymous=7),
        mapping("/data/a b.npy", 50, "rw-p", anonymous=20),
        mapping("/data/two\\012lines", 1),
        mapping("/usr/bin/python3", 7, "r--p"),
        mapping("/usr/bin/python3", 7, "r-xp"),
        mapping("/usr/lib/libicudata.so.72.1", 7, "r--p"),
        mapping("/tmp/gone (deleted)", 7),
        mapping("/dev/shm/torch_1_2", 7),
        mapping("/memfd:pool", 7),
        mapping("[heap]", 7, "rw-p"),
    ]
    assert parse_smaps("".join(smaps).encode()) == {"/data/a b.npy": 130 * 1024, "/data/two\nlines": 1024}
