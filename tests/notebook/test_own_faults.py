"""A fault of the profiler's becomes a note, and the user's loop runs to its end."""

import pytest
from support.cells import LEAK
from support.kernel import profiled

PARTS = [
    "_record.investigation.inspector.take_snapshot",
    "_heap.snapshot.references_of",
    "_record.peaks.describe_iteration",
    "_record.metering.schedule.movement",
    "_heap.holders.HolderReader.fingerprint",
    "_record.explaining.store_of",
    "_record.recorder.diagnose",
    "_record.explaining.tabulate_lines",
    "_frontends.notebook.display.CellDisplay.open",
    "_frontends.notebook.display.mime_bundle",
]
PLANT = """
    from unittest import mock
    mock.patch("jupyter_memlens.{}", side_effect=ZeroDivisionError("planted")).start();
"""


@pytest.mark.parametrize("part", PARTS)
def test_loop_finishes_and_the_report_says_what_failed(fresh_kernel, part):
    fresh_kernel.run("%env MEMLENS_STRICT=0")
    fresh_kernel.run(PLANT.format(part))
    fresh_kernel.run(profiled(LEAK))
    assert fresh_kernel.value("[len(kept), sys.gettrace() is None]") == [40, True]
    assert "ZeroDivisionError" in (notes := " ".join(fresh_kernel.report()["notes"]))
    assert "planted" not in notes  # an error's text may be the user's data


def test_strict_mode_raises_the_fault(fresh_kernel):
    fresh_kernel.run(PLANT.format("_heap.snapshot.references_of"))
    assert fresh_kernel.attempt(profiled(LEAK)).error == "ZeroDivisionError"


def test_debug_mode_gives_the_traceback_of_a_fault(fresh_kernel):
    fresh_kernel.run("%env MEMLENS_STRICT=0\n%env MEMLENS_DEBUG=1")
    fresh_kernel.run(PLANT.format("_heap.snapshot.references_of"))
    written = fresh_kernel.run(profiled(LEAK)).stream("stderr")
    assert "Traceback" in written
    assert "in _expand" in written


def test_debug_mode_says_why(fresh_kernel):
    assert fresh_kernel.run(profiled(LEAK)).stream("stderr") == ""
    fresh_kernel.run("%env MEMLENS_DEBUG=1")
    written = fresh_kernel.run(profiled(LEAK)).stream("stderr")
    for reason in ("judged: loop in <module>", "traced 2 iterations", "objects on cpu: `kept[*]`", "recording is in"):
        assert reason in written
