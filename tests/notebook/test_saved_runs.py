"""Looking at runs afterwards: last, load and compare."""

import pytest
from support.cells import HEALTHY, LEAK
from support.kernel import REPORT


@pytest.fixture
def two_runs(kernel):
    kernel.run("%%memlens -o before --save before.json\n" + LEAK)
    kernel.run("%%memlens -o after --save after.json\n" + HEALTHY)
    return kernel


def test_last_is_the_latest_run(kernel):
    kernel.profile(HEALTHY)
    report = kernel.profile(LEAK)
    assert kernel.report("jupyter_memlens.last()") == report
    assert "kept.append" in kernel.run("%memlens last").text


def test_saved_report_loads_unchanged(kernel):
    report = kernel.profile(LEAK)
    kernel.run(f"{REPORT}.save('run.json')")
    assert kernel.report("jupyter_memlens.load('run.json')") == report
    assert "kept.append" in kernel.run("%memlens load run.json").text


def test_report_is_saved_as_html(kernel):
    kernel.profile(LEAK, "--save run.html")
    page = (kernel.folder / "run.html").read_text(encoding="utf-8")
    assert "<html" in page
    assert "kept.append" in page


@pytest.mark.parametrize("content", [None, '{"format": 1, "findi', '{"cells": []}', '{"format": 99}'])
def test_unreadable_file_is_refused_by_name(kernel, content):
    path = kernel.folder / "unreadable.json"
    path.unlink(missing_ok=True)
    if content:
        path.write_text(content)
    outcome = kernel.attempt("%memlens load unreadable.json")
    assert outcome.error == "UsageError"
    assert "unreadable.json" in outcome.reply["evalue"]


def test_compare_holds_both_runs_and_depends_on_their_order(two_runs):
    fixed = two_runs.report("jupyter_memlens.compare(before, 'after.json')")
    unchanged = two_runs.report("jupyter_memlens.compare(before, before)")
    broken = two_runs.report("jupyter_memlens.compare(after, before)")
    assert fixed["kind"] == "comparison"
    assert [run["leak"] for run in fixed["runs"]] == [True, False]
    assert len({fixed["summary"], unchanged["summary"], broken["summary"]}) == 3


@pytest.mark.parametrize("arguments", ["", "before after", "before.json after.json"])
def test_compare_magic_takes_names_files_or_the_last_two_runs(two_runs, arguments):
    shown = two_runs.run(f"%memlens compare {arguments}").text
    summary = two_runs.value("jupyter_memlens.compare(before, after).summary")
    assert "".join(summary.split()) in "".join(shown.split())
    assert "before  LEAK" in shown
    assert "after  NOT A LEAK" in shown


def test_compare_needs_two_runs(fresh_kernel):
    fresh_kernel.profile(HEALTHY)
    assert fresh_kernel.attempt("%memlens compare").error == "UsageError"


def test_a_file_that_the_cell_writes_stays_and_the_report_goes_beside_it(kernel):
    outcome = kernel.run(
        "%%memlens --save results.json\nwith open('results.json', 'w') as file:\n    file.write('[1]')"
    )
    [saved] = kernel.folder.glob("results.memlens-*.json")
    assert saved.name in outcome.text
    assert kernel.attempt("%%memlens --save results.json\npass").error == "UsageError"
    assert kernel.attempt("jupyter_memlens.last().save('results.json')").error == "ValueError"
    assert (kernel.folder / "results.json").read_text() == "[1]"


def test_a_saved_file_has_only_the_lines_that_it_shows(torch_kernel):
    cell = "password = 'not-for-sharing'\nkept = []\nfor i in range(40):\n    kept.append(net(x).mean())"
    assert torch_kernel.profile(cell, "--save shared.html")["findings"][0]["fix"]
    assert "not-for-sharing" not in (torch_kernel.folder / "shared.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "flags", ["--save ~runs/a.json", "--save a\0.json", "--limit 1e999GB"], ids=["no such user", "null", "too large"]
)
def test_a_bad_flag_leaves_the_magic_working(kernel, flags):
    assert kernel.attempt(f"%%memlens {flags}\nran = True").error
    assert kernel.value("'ran' not in globals()")
    assert kernel.profile(HEALTHY)["iterations"] > 0
