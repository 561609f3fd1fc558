"""The extension in JupyterLab and Notebook 7, with the real magic."""

from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect
from support.frontend import CLEARING_LEAK, ENDLESS_LEAK, LOAD, VIEW, expect_chart_to_advance, expect_to_stay_still

in_both_apps = pytest.mark.parametrize("app", ["lab", "notebook"])

QUICKSTART = Path(__file__).parents[2] / "examples" / "quickstart.ipynb"


def test_run_all_in_the_quickstart_shows_the_live_chart_and_then_explains_it(server, open_notebook, page):
    pytest.importorskip("torch")
    page.set_viewport_size({"width": 1200, "height": 700})
    cells = nbformat.read(QUICKSTART, 4).cells
    index = next(index for index, cell in enumerate(cells) if cell.source.startswith("%%memlens"))
    notebook = open_notebook(server, *cells)
    page.get_by_role("menuitem", name="Run").click()
    page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
    view = notebook.view(index)
    expect(view.locator(".ml-canvas").first).to_be_in_viewport(ratio=0.9)
    expect_chart_to_advance(view)
    expect(view).to_have_attribute("data-status", "finished")
    expect(view.locator(".ml-holder")).to_contain_text("history")
    expect(view.locator("ins")).to_contain_text("history.append(val_loss.detach().clone())")
    assert notebook.cell(index).locator("[data-memlens-iterations]").count() == 1
    comparison = page.locator(VIEW).filter(has_text="The fix worked").locator(".ml-headline")
    expect(comparison).to_contain_text("history[*]")
    expect(comparison).to_be_in_viewport()
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(view).to_have_attribute("data-theme", "dark")


@in_both_apps
def test_stop_ends_a_live_run_and_the_report_outlasts_the_kernel(server, open_notebook, app):
    notebook = open_notebook(server, LOAD, ENDLESS_LEAK, app=app)
    notebook.run(0)
    notebook.start(1)
    view = notebook.view(1)
    expect_chart_to_advance(view)
    expect(view).to_contain_text("LEAK SO FAR")
    expect(view.get_by_role("progressbar")).to_be_visible()
    view.get_by_role("button", name="Stop").click()
    expect(view).to_have_attribute("data-status", "interrupted")
    expect(view.get_by_role("button", name="Stop")).to_be_hidden()

    notebook.reopen_without_kernel()
    expect(view.locator("canvas").first).to_be_attached()
    view.locator("summary", has_text="Findings").press("Enter")
    view.locator(".ml-opener").first.press("Enter")
    expect(view.locator(".ml-opened .ml-trail")).to_contain_text("kept")
    assert "widget-view" not in notebook.path.read_text(encoding="utf-8")
    assert notebook.kernels() == []


def test_ten_reports_are_small_and_leave_the_users_bokeh_alone(server, open_notebook, page):
    cell = "%%memlens\nimport time\nfor i in range(400):\n    time.sleep(0.001)"
    plot = """
        from bokeh.io import output_notebook, show
        from bokeh.plotting import figure
        from bokeh.resources import INLINE
        output_notebook(INLINE, hide_banner=True)
        own = figure(height=150)
        own.line([1, 2], [3, 4])
        show(own)
    """
    notebook = open_notebook(server, LOAD, *[cell] * 10, plot)
    notebook.run(*range(11))
    expect(page.locator(f"{VIEW}[data-status=finished]:has(canvas)")).to_have_count(10)
    assert page.evaluate("window.Bokeh") is None
    notebook.save()
    assert notebook.path.stat().st_size < 1_000_000
    notebook.run(11)
    expect(notebook.cell(11).locator("canvas").first).to_be_attached()
    notebook.run(1)
    expect(notebook.view(1).locator("canvas").first).to_be_attached()
    assert page.evaluate("Bokeh.documents.length") == 1


def test_the_live_view_stays_still_while_the_loop_clears_its_output(server, open_notebook):
    notebook = open_notebook(server, LOAD, CLEARING_LEAK)
    notebook.run(0)
    notebook.start(1)
    output, view = notebook.cell(1).locator(".jp-OutputArea"), notebook.view(1)
    expect_chart_to_advance(view)
    expect_to_stay_still(view)
    view.get_by_role("button", name="Stop").click(delay=300)
    expect(view).to_have_attribute("data-status", "interrupted")
    expect(output.locator(".ml-pinned")).to_have_count(0)
    report, printed, error = notebook.save().cells[1].outputs
    assert ("LEAK" in report.data["text/plain"], printed.text.count("at step")) == (True, 1)
    assert error.ename == "KeyboardInterrupt"

    notebook.start(1)
    expect(output.locator(".ml-pinned")).to_have_count(1)
    notebook.set_source(1, "pass")
    notebook.start(1)
    expect(view).to_have_count(0)


def test_the_palette_runs_the_line_magics(server, open_notebook):
    notebook = open_notebook(server, "kept = bytes(range(256)) * 200_000")
    notebook.run(0)
    for command in ("top", "auto-on", "auto-off"):
        notebook.command(f"memlens:{command}")
    assert notebook.sources()[1:] == ["%memlens top", "%memlens auto on", "%memlens auto off"]
    expect(notebook.view(1)).to_contain_text("kept")
    assert [cell.execution_count for cell in notebook.save().cells] == [1, 2, 3, 4]
    expect(notebook.page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)


def test_the_toolbar_leaves_other_cell_magics_working(server, open_notebook):
    loop = "for i in range(20):\n    pass"
    cells = [f"\n%%time\n{loop}", f"%%time\n%%memlens\n{loop}"]
    notebook = open_notebook(server, *map(nbformat.v4.new_code_cell, cells))
    for index in range(len(cells)):
        notebook.select(index)
        notebook.command("memlens:profile-cell")
        expect(notebook.view(index)).to_have_attribute("data-memlens-iterations", "20")
        expect(notebook.cell(index)).to_contain_text("Wall time")
    assert notebook.sources() == [f"%%memlens\n{cells[0]}", cells[1]]
