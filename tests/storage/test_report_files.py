import errno
import json
import os
from pathlib import Path

import pytest

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._report.storage.codec import to_dict
from jupyter_memlens._report.storage.files import MAX_FILE_BYTES, check_writable, read_report, write_text
from jupyter_memlens._views.page import render_page


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


def as_json(report):
    return json.dumps(to_dict(report), indent=1, ensure_ascii=False)


def test_a_file_of_format_1_still_loads():
    data = read_report(Path(__file__).with_name("format-1.json"))
    finding = data.findings[0]
    assert (data.leak, data.cause, data.iterations, data.timeline.x[-1]) == (True, "graph", 40, 40)
    assert (finding.holder, finding.kept_bytes, finding.location.line) == ("losses[*]", 160_129_560, 4)
    assert finding.fix.new == "    losses.append(loss.item())"
    assert "losses[*]" in render_page(data)


@pytest.mark.parametrize("render", [as_json, render_page])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_saved_again_on_windows(report, path, render, encoding):
    path.write_text(render(report), encoding=encoding, newline="\r\n")
    assert read_report(path) == report


def test_a_file_cut_anywhere_is_called_truncated(report, path):
    content = as_json(report).encode()
    for length in range(1, len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            read_report(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "It is empty"),
        (b"\x80\x04\x95pickle", "not UTF-8"),
        (b"a,b\n1,2\n", "not a memlens report"),
        (b'{"cells": []}', "not a memlens report"),
        (b"<html><body>hello</body></html>", "no memlens report in it"),
        (b'<script type="application/json" id="memlens-report">{"format": 1, "fi', "truncated"),
        (b'{"format": 1,\n oops}', "damaged at line 2"),
        (b'{"format": 7}', "Upgrade"),
        pytest.param(b"[" * 200_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_gets_its_name_and_the_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=rf"run\.json.*{cause}"):
        read_report(path)


def test_missing_oversized_and_folder(path):
    with pytest.raises(ValueError, match="no such file"):
        read_report(path)
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="too large"):
        read_report(path)
    with pytest.raises(ValueError, match="a folder"):
        read_report(path.parent)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_does_not_block(path):
    os.mkfifo(path)
    for action in (read_report, check_writable):
        with pytest.raises(ValueError, match="not a regular file"):
            action(path)


@pytest.mark.parametrize(
    ("name", "cause"), [("gone/run.json", "does not exist"), (".", "is a folder"), ("run.txt", "should end in .json")]
)
def test_a_bad_destination_is_refused(tmp_path, name, cause):
    with pytest.raises(ValueError, match=cause):
        check_writable(tmp_path / name)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_text(path, old := json.dumps(to_dict(ReportData())))
    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(OSError, match=r"run\.json: No space left"):
        write_text(path, "new")
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [("run.json", old)]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes and links")
def test_overwriting_keeps_the_link_and_the_mode(path):
    path.touch(0o600)
    link = path.with_name("latest.json")
    link.symlink_to(path)
    write_text(link, "new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new", 0o600)
