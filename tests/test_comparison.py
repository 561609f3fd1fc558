from dataclasses import replace

import pytest

from jupyter_memlens._report.comparison import compare_runs
from jupyter_memlens._report.model import Finding, Location, ReportData, Timeline
from jupyter_memlens._report.storage.codec import from_dict, to_dict

MB = 10**6


def leaking(rate, cause="graph", **more):
    finding = Finding(cause, True, "", kept_bytes=40 * rate, bytes_per_iteration=rate, holder="log[*]")
    return ReportData(leak=True, cause=cause, iterations=40, bytes_per_iteration=rate, findings=[finding], **more)


def healthy(**more):
    return ReportData(leak=False, iterations=50, peak_bytes=100 * MB, **more)


def short(**more):
    return ReportData(leak=None, iterations=2, **more)


@pytest.mark.parametrize(
    ("before", "after", "summary"),
    [
        (leaking(4 * MB), healthy(), "The fix worked: the leak is gone. It was 4.0 MB per iteration in kept"),
        (leaking(4 * MB), leaking(MB), "Smaller, but it still leaks: growth fell from 4.0 MB to 1.0 MB per iteration"),
        (leaking(40 * MB), leaking(37 * MB), "No change: it still leaks 37 MB per iteration"),
        (leaking(MB), leaking(4 * MB), "Worse: growth rose from 1.0 MB to 4.0 MB per iteration, held by `log[*]`"),
        (healthy(), leaking(MB), "Worse: the earlier run did not leak"),
        (
            leaking(4 * MB),
            leaking(MB, "objects"),
            "The leak of 4.0 MB per iteration in kept autograd graphs is gone, but",
        ),
        (healthy(), healthy(), "Neither run leaks"),
        (leaking(MB), short(), "Not enough evidence: the later run is too short to judge with 2 iterations"),
        (short(), healthy(), "Not enough evidence of a change: the later run does not leak"),
    ],
)
def test_whether_the_fix_worked(before, after, summary):
    comparison = compare_runs([before, after])
    assert comparison.summary.startswith(summary)
    assert (comparison.kind, comparison.runs) == ("comparison", [before, after])
    assert (comparison.leak, comparison.cause, comparison.findings) == (after.leak, after.cause, after.findings)
    assert from_dict(to_dict(comparison)) == comparison


def test_a_cause_that_is_still_there_in_second_place_is_not_called_gone():
    after = leaking(2 * MB, "objects")
    after.findings += leaking(MB).findings
    assert compare_runs([leaking(6 * MB), after]).summary.startswith("Smaller, but it still leaks")


def test_the_leaking_rank_is_named():
    comparison = compare_runs([healthy(rank=2), leaking(MB, rank=1), healthy(rank=0), short(rank=3)])
    assert comparison.summary == (
        "Rank 1 leaks 1.0 MB per iteration in kept autograd graphs, held by `log[*]`; "
        "ranks 0 and 2 do not leak; rank 3 was too short to judge."
    )
    assert (comparison.leak, comparison.cause) == (True, "graph")
    assert [run.rank for run in comparison.runs] == [0, 1, 2, 3]


def test_two_runs_of_one_rank_are_before_and_after():
    assert compare_runs([leaking(MB, rank=0), healthy(rank=0)]).summary.startswith("The fix worked")


def test_only_two_or_more_runs_can_be_compared():
    with pytest.raises(ValueError, match="needs two runs"):
        compare_runs([healthy()])
    with pytest.raises(ValueError, match="Report 2 is a scan"):
        compare_runs([healthy(), ReportData(kind="scan")])


def loop(names, source="for i in range(40):"):
    return {"loop": Location("In[1]", 2, source), "loop_names": names.split()}


ONE_STEP_UP = Timeline("iteration", x=[0, 1, 50], seconds=[0, 1, 2], series={"private": [0, 0, 32 * MB]})
BEGINS_LATE = Timeline("iteration", x=[0, 1, 900, 1000], seconds=[0, 1, 2, 3], series={"private": [0, 0, 0, 160 * MB]})


@pytest.mark.parametrize(
    ("before", "after", "missing"),
    [
        (replace(leaking(96_000), iterations=1000), healthy(), "too short to show"),
        (
            replace(leaking(4 * MB), iterations=1000, timeline=BEGINS_LATE),
            replace(healthy(), iterations=500),
            "too short",
        ),
        (leaking(4 * MB), healthy(status="interrupted"), "was interrupted"),
        (leaking(4 * MB), healthy(status="error"), "ended in an error"),
        (leaking(4 * MB, **loop("kept append np ones")), healthy(**loop("time sleep")), "different loops"),
        (leaking(4 * MB, **loop("")), healthy(**loop("", "while queue:")), "different loops"),
        (leaking(4 * MB, **loop("log append batch load")), healthy(**loop("batch load")), "no longer mentions `log`"),
        (replace(leaking(4 * MB), iterations=200), healthy(timeline=ONE_STEP_UP), "too short"),
        (leaking(MB), healthy(findings=[replace(leaking(MB // 3).findings[0], leak=False)]), "`log[*]` still grows"),
    ],
)
def test_fix_is_not_said_to_have_worked_without_the_evidence(before, after, missing):
    comparison = compare_runs([before, after])
    assert (comparison.leak, missing in comparison.summary) == (None, True)


def test_shorter_run_of_the_same_loop_will_do_where_the_leak_would_have_shown():
    before = replace(leaking(4 * MB, **loop("kept append net x mean")), iterations=100)
    after = healthy(**loop("kept append net x mean detach", "for i in range(50):"))
    assert compare_runs([before, after]).summary.startswith("The fix worked")


def test_runs_with_one_title_are_told_apart():
    assert compare_runs([healthy(title="train.py"), healthy(title="train.py")]).title == "train.py (1) vs train.py (2)"
