import json
import os
import platform
import shutil
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager
from dataclasses import replace

import pytest
from support.reports import RELEASED

from jupyter_memlens._report.model import Line, ReportData
from jupyter_memlens._report.storage import journal
from jupyter_memlens._report.storage.codec import from_dict
from jupyter_memlens._report.storage.files import read_report
from jupyter_memlens._report.storage.journal import Journal, find_run, latest
from jupyter_memlens._report.storage.journal_folder import MAX_RECORD_BYTES, MAX_RUNS, MAX_RUNS_AN_OWNER
from jupyter_memlens._report.storage.owner import JournalOwner

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX owners, modes and links")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMLENS_JOURNAL_DIR", str(tmp_path / "journals"))
    return tmp_path / "journals"


@contextmanager
def run_elsewhere(iterations):
    """A run in another process, which ends without a last write when the block does."""
    code = f"""
from jupyter_memlens._report.model import ReportData
from jupyter_memlens._report.storage.journal import Journal, JournalOwner
Journal(JournalOwner("a")).write(ReportData(status="running", iterations={iterations}))
print(flush=True)
import os, sys
sys.stdin.read()
os._exit(9)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield


def seen(owner="a"):
    data = latest(JournalOwner(owner))
    return data and (data.status, data.iterations)


def test_each_owner_sees_only_its_own_latest_run(report):
    assert latest(JournalOwner("a")) is None
    Journal(JournalOwner("a")).write(ReportData(iterations=1))
    time.sleep(0.02)  # a tick of the coarsest clock
    Journal(JournalOwner("a")).write(report)
    Journal(JournalOwner("b")).write(ReportData(iterations=2))
    assert (latest(JournalOwner("a")), seen("b"), seen("c")) == (report, ("finished", 2), None)


def test_a_run_is_killed_only_once_its_process_is_gone():
    with run_elsewhere(7):
        assert seen() == ("running", 7)
    assert seen() == ("killed", 7)
    assert "killed" in latest(JournalOwner("a")).ending
    with run_elsewhere(8):
        assert seen() == ("running", 8)


def test_a_new_process_with_the_same_pid_is_not_the_writer(monkeypatch):
    Journal(JournalOwner("a")).write(ReportData(status="running"))
    monkeypatch.setattr(journal, "_start_time", lambda pid: time.time() + 60)
    assert seen() == ("killed", 0)


def test_a_run_on_another_host_is_killed_once_it_falls_silent(monkeypatch):
    Journal(JournalOwner("a")).write(ReportData(status="running"))
    monkeypatch.setattr(platform, "node", lambda: "another host")
    assert seen() == ("running", 0)
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert seen() == ("killed", 0)


def test_a_late_write_does_not_undo_the_final_report(report):
    run = Journal(JournalOwner("a"))
    for data in (replace(report, status="running"), report, replace(report, status="running")):
        run.write(data)
    assert latest(JournalOwner("a")) == report


def test_a_torn_write_leaves_the_one_before(folder, report):
    run = Journal(JournalOwner("a"))
    for iterations in (1, 2):
        run.write(replace(report, status="running", iterations=iterations))
    [slot] = folder.glob("*.0")
    old = slot.read_bytes()
    run.write(ReportData(status="running", iterations=3))
    new = slot.read_bytes()
    assert seen() == ("running", 3)
    for torn in (b"", new[:200], new[:200] + old[200:], bytes(len(new))):
        slot.write_bytes(torn)
        assert seen() == ("running", 2)


def test_the_number_of_runs_is_bounded_and_other_files_are_spared(folder):
    Journal(JournalOwner("quiet")).write(ReportData(iterations=5))
    (folder / "notes.0").touch()
    for _ in range(MAX_RUNS + 5):
        Journal(JournalOwner("busy")).write(ReportData())
    assert seen("quiet") == ("finished", 5)
    assert len(list(folder.iterdir())) == 2 + MAX_RUNS_AN_OWNER
    for owner in range(MAX_RUNS + 5):
        Journal(JournalOwner(str(owner))).write(ReportData())
    assert len(list(folder.iterdir())) == 1 + MAX_RUNS
    assert (folder / "notes.0").exists()


def test_an_oversized_report_keeps_its_verdict_and_curve(folder, report):
    Journal(JournalOwner("a")).write(replace(report, lines=[Line("a.py", 1, "x" * MAX_RECORD_BYTES)]))
    assert (latest(JournalOwner("a")).findings, latest(JournalOwner("a")).timeline) == (
        report.findings,
        report.timeline,
    )
    assert sum(file.stat().st_size for file in folder.iterdir()) < MAX_RECORD_BYTES


def test_an_unusable_folder_is_harmless(folder, report):
    folder.write_text("a file is in the way")
    Journal(JournalOwner("a")).write(report)
    assert latest(JournalOwner("a")) is None


@posix
def test_a_disk_that_fills_up_leaves_the_last_whole_write(report):
    resource = pytest.importorskip("resource")
    run = Journal(JournalOwner("a"))
    run.write(ReportData(status="running", iterations=1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        run.write(report)
        run.write(report)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert seen() == ("running", 1)


@posix
def test_only_the_user_can_read_journals(folder, report):
    Journal(JournalOwner("a")).write(report)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@posix
def test_a_linked_folder_is_refused(folder, tmp_path, report):
    (tmp_path / "elsewhere").mkdir()
    folder.symlink_to(tmp_path / "elsewhere")
    Journal(JournalOwner("a")).write(report)
    assert list(folder.iterdir()) == []


@posix
def test_someone_elses_folder_is_neither_read_nor_written(folder, report, monkeypatch):
    Journal(JournalOwner("a")).write(report)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    Journal(JournalOwner("a")).write(report)
    assert (latest(JournalOwner("a")), len(list(folder.iterdir()))) == (None, 1)


def test_a_killed_run_journaled_by_the_first_release_opens_whole(folder):
    folder.mkdir()
    for slot in RELEASED.glob("*.[01]"):
        shutil.copy(slot, folder)
    found = latest(JournalOwner("/tmp/project"))
    assert (found.status, found.iterations, found.leak, found.findings[0].holder) == ("killed", 62, True, "kept[*]")
    written = [json.loads(slot.read_bytes().partition(b" ")[2]) for slot in folder.iterdir()]
    saved = max(written, key=lambda record: record["sequence"])["report"]
    assert found == replace(from_dict(saved), status="killed", ending=found.ending)
    assert found.timeline.series == saved["timeline"]["series"]
    assert "may be another" not in found.ending
    assert "may be another" in latest(JournalOwner("/tmp/project", "/tmp/project/a.ipynb")).ending
    assert latest(JournalOwner("/tmp/other")) is None


def test_a_run_is_found_by_its_title_and_start():
    for iterations, started in enumerate(["2025-01-01T10:00:00+00:00", "2025-01-01T11:00:00+00:00"]):
        Journal(JournalOwner("a")).write(ReportData(title="In[2]", started=started, iterations=iterations))
    assert find_run("In[2]", "2025-01-01T10:00:00+00:00").iterations == 0
    assert find_run("In[3]", "2025-01-01T10:00:00+00:00") is None


def test_a_released_journal_with_an_anatomy_opens(folder):
    shutil.copytree(RELEASED / "step-journal", folder)
    folder.chmod(0o700)
    assert latest(JournalOwner("/tmp/steps")).anatomy == read_report(RELEASED / "step.json").anatomy != []


@pytest.mark.parametrize("content", [b"torn", b'{"sequence": 1}', b"[" * 5000], ids=["torn", "foreign", "deep"])
def test_a_journal_that_cannot_be_read_is_told_of(folder, content):
    def spoil(paths):
        for path in paths:
            path.write_bytes(content if content == b"torn" else b"%08x %b\n" % (zlib.crc32(content), content))

    Journal(JournalOwner("a")).write(ReportData(iterations=1))
    first = set(folder.iterdir())
    time.sleep(0.02)  # a tick of the coarsest clock
    Journal(JournalOwner("a")).write(ReportData(iterations=2))
    spoil(set(folder.iterdir()) - first)
    assert (seen(), "cannot be read" in latest(JournalOwner("a")).ending) == (("finished", 1), True)
    spoil(first)
    with pytest.raises(ValueError, match=r"the last run.*cannot be read"):
        latest(JournalOwner("a"))
    assert latest(JournalOwner("b")) is None
