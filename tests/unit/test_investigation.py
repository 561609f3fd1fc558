"""Which evidence an investigation buys. The heap is real, and the readings of memory are scripted."""

import json
import re
import sys

import pytest

from jupyter_memlens._loops.marked import MarkedLoop
from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._record import recorder as recording
from jupyter_memlens._record.investigation.inspector import Setting
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._recording.readings import MALLOC, Pool, Reading
from jupyter_memlens._source.files import Sources

MB = 10**6


class ScriptedReader(CheckpointReader):
    level = 0

    def read_rss(self):
        return 500 * MB + self.level

    def _measure(self):
        self.latest = Reading(private=self.read_rss(), pools={MALLOC: Pool(self.read_rss())})
        self.latest_rss = self.read_rss()
        return self.latest


@pytest.fixture
def investigate(monkeypatch):
    """Runs 40 iterations that keep `held` bytes each, while the readings rise by `read`."""
    log = []
    monkeypatch.setattr(recording, "CheckpointReader", ScriptedReader)
    monkeypatch.setattr(debug, "log", log.append)

    def run(held, read):
        kept = []
        code = sys._getframe().f_code
        setting = Setting("test", {"kept": kept}, Sources(), (code.co_filename, code.co_name))
        recorder = recording.Recorder(setting, recording.Options(), lambda _: None)
        for step in MarkedLoop(recorder.tracker, setting.sources).track(range(40)):
            kept.extend([bytearray(held)] if held else [])
            monkeypatch.setattr(ScriptedReader, "level", read(step + 1))
        recorder.conclude(None)
        report = recorder.close(None)
        bought = re.findall(r'"(first snapshot|shallow snapshot|search|traced|thorough snapshot)', json.dumps(log))
        return report, list(dict.fromkeys(bought))

    return run


def test_a_flat_loop_gets_two_shallow_snapshots_and_nothing_more(investigate):
    report, bought = investigate(held=0, read=lambda step: 0)
    assert (report.leak, bought) == (False, ["first snapshot", "shallow snapshot"])


def test_growth_that_a_variable_explains_is_traced_with_no_search(investigate):
    report, bought = investigate(held=MB, read=lambda step: step * MB)
    assert bought == ["first snapshot", "shallow snapshot", "traced", "thorough snapshot"]
    assert (report.cause, report.findings[0].holder) == ("objects", "kept[*]")
    assert report.findings[0].location.source.startswith("kept.extend(")


def test_growth_that_no_variable_explains_earns_a_search(investigate):
    report, bought = investigate(held=0, read=lambda step: step * 2 * MB)
    assert bought == ["first snapshot", "shallow snapshot", "search", "traced", "thorough snapshot"]
    assert report.cause == "native"


def test_warm_up_earns_no_search(investigate):
    report, bought = investigate(held=0, read=lambda step: 100 * MB)
    assert "search" not in bought
    assert report.leak is False
