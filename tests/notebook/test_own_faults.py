"""A fault of the profiler's becomes a note, and the user's loop runs to its end."""

import pytest
from support.cells import LEAK
from support.kernel import profiled

PARTS = [
    "_investigation.inspector.take_census",
    "_loops.tracker.describe_iteration",
    "_loops.tracker.with_peaks",
    "_investigation.line_tracer.Signatures.of",
    "_investigation.investigation.find_store",
    "_recording.recorder.diagnose",
    "_investigation.gathering.tabulate_lines",
    "_notebook.display.CellDisplay.open",
    "_notebook.display.mime_bundle",
]


@pytest.mark.parametrize("part", PARTS)
def test_loop_finishes_and_the_report_says_what_failed(fresh_kernel, part):
    fresh_kernel.run(f"""
        from unittest import mock
        mock.patch("jupyter_memlens.{part}", side_effect=ZeroDivisionError("planted")).start();
    """)
    fresh_kernel.run(profiled(LEAK))
    assert fresh_kernel.value("[len(kept), sys.gettrace() is None]") == [40, True]
    assert any("planted" in note for note in fresh_kernel.report()["notes"])
