"""The extension in JupyterLab and Notebook 7, with the real magic."""

import json
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect
from support import reports
from support.frontend import ENDLESS_LEAK, VIEW, expect_chart_to_advance
from support.reports import RELEASED

from jupyter_memlens._model import Fix
from jupyter_memlens._views.bundle import MIME_TYPE, mime_bundle

pytestmark = pytest.mark.slow
in_both_apps = pytest.mark.parametrize("app", ["lab", "notebook"])

QUICKSTART = Path(__file__).parents[2] / "examples" / "quickstart.ipynb"
LOAD = "%load_ext jupyter_memlens"
MODEL = """
    import torch
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(16, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1))
    x = torch.randn(1000, 16)
"""
LEAK = """
    history = []
    for step in range(40):
        loss = model(x).square().mean()
        history.append(loss)
"""


def cell_with_fix(fix, source="pass", number=3):
    """A cell whose saved report offers this fix."""
    data = reports.graph_leak()
    data.findings[0].fix = fix
    output = nbformat.v4.new_output("display_data", mime_bundle(data))
    return nbformat.v4.new_code_cell(source, execution_count=number, outputs=[output])


def apply_fix(view):
    view.get_by_role("button", name="Apply fix").click()
    return view.locator(".ml-fix").get_by_role("status")


def test_the_quickstart_is_watched_live_and_then_explained(server, open_notebook):
    pytest.importorskip("torch")
    load, setup, leak, *_ = [cell.source for cell in nbformat.read(QUICKSTART, 4).cells if cell.cell_type == "code"]
    notebook = open_notebook(server, load, setup, leak)
    notebook.run(0, 1)
    notebook.start(2)
    view = notebook.view(2)
    expect_chart_to_advance(view)
    expect(view).to_have_attribute("data-status", "finished")
    expect(view.locator(".ml-holder")).to_contain_text("history")
    expect(view.locator("ins")).to_contain_text("history.append(val_loss.detach().clone())")
    assert notebook.cell(2).locator("[data-memlens-iterations]").count() == 1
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


@in_both_apps
def test_the_toolbar_profiles_a_cell_and_its_fix_makes_it_flat(server, open_notebook, page, app):
    pytest.importorskip("torch")
    notebook = open_notebook(server, MODEL, LEAK, app=app)
    notebook.run(0)
    notebook.select(1)
    profile = page.locator("[data-command='memlens:profile-cell']")
    profile.click()
    view = notebook.view(1)
    expect(view).to_have_attribute("data-status", "finished")
    leaking = notebook.source(1)
    assert leaking.startswith("%%memlens\nhistory = []")

    notebook.command("memlens:scan")
    expect(notebook.view(2).get_by_role("table", name="tensors")).to_contain_text("history[*]")

    view.get_by_role("button", name="cell line 5").first.click()
    expect(notebook.cell(1).locator(".cm-focused")).to_be_visible()
    assert notebook.cursor() == (1, 5)

    expect(apply_fix(view)).to_contain_text("Applied")
    assert notebook.source(1) == leaking.replace("append(loss)", "append(loss.detach())")
    page.keyboard.press("ControlOrMeta+z")
    assert notebook.source(1) == leaking
    apply_fix(view)
    expect(notebook.cell(1).locator(".cm-content")).to_contain_text("loss.detach()")
    profile.click()
    expect(view.locator(".ml-badge").first).to_have_text("NOT A LEAK")
    assert notebook.source(1).count("%%memlens") == 1


@in_both_apps
def test_a_fix_in_a_file_is_saved_and_can_be_undone(server, open_notebook, page, app):
    original = "def store(x):\n    kept.append(x)\n"
    fix = Fix("lib.py", 2, "    kept.append(x)", "    kept.append(x.detach())")
    notebook = open_notebook(server, cell_with_fix(fix), app=app, files={"lib.py": original})
    expect(apply_fix(notebook.view(0))).to_contain_text("Applied and saved")
    assert (notebook.folder / "lib.py").read_text() == original.replace("append(x)", "append(x.detach())")
    editor = page.locator(".jp-FileEditor .cm-content")
    expect(editor).to_be_focused()
    page.keyboard.press("ControlOrMeta+z")
    expect(editor).to_have_text("def store(x):    kept.append(x)")


def test_a_fix_edits_nothing_but_what_it_shows(server, open_notebook):
    source = "a = 1\nb = 2\na = 1"
    refusals = [
        (Fix("In[1]", 2, "a = 1", "a = 9"), "line 2 of In[1] has changed"),
        (Fix("In[1]", 1, "a =", "a = 9 +"), "has changed"),
        (Fix("In[1]", 1, "a = 0", "a = 1"), "already applied"),
        (Fix("In[77]", 1, "a = 1", "a = 9"), "No cell is numbered [77]"),
        (Fix("In[1]", 1, "a = 1", "a = 9 # \rb = 0"), "invisible characters"),
        (Fix("In[1]", 4, "", "b = 0"), "no text to replace"),
        (Fix("../lib.py", 1, "a = 1", "a = 9"), "not a Python file that can be opened"),
        (Fix("notes.txt", 1, "a = 1", "a = 9"), "not a Python file that can be opened"),
        (Fix("/elsewhere/lib.py", 1, "a = 1", "a = 9"), "outside the folder"),
        (Fix("absent.py", 1, "a = 1", "a = 9"), "was not found"),
    ]
    target = cell_with_fix(Fix("In[1]", 3, "a = 1", "a = 9"), source, number=1)
    notebook = open_notebook(server, target, *(cell_with_fix(fix) for fix, _ in refusals), files={"notes.txt": source})
    for index, (_, message) in enumerate(refusals, 1):
        expect(apply_fix(notebook.view(index))).to_contain_text(message)
    assert notebook.source(0) == (notebook.folder / "notes.txt").read_text() == source
    expect(apply_fix(notebook.view(0))).to_contain_text("Applied")
    assert notebook.source(0) == "a = 1\nb = 2\na = 9"


def test_an_output_saved_by_the_first_release_draws_whole_and_its_fix_applies(server, open_notebook):
    saved = json.loads((RELEASED / "graph-leak.json").read_text(encoding="utf-8"))
    finding = saved["findings"][0]
    source = "\n" * (finding["fix"]["line"] - 1) + finding["fix"]["old"]
    output = nbformat.v4.new_output("display_data", {MIME_TYPE: saved})
    cell = nbformat.v4.new_code_cell(source, execution_count=int(saved["title"][3:-1]), outputs=[output])
    notebook = open_notebook(server, cell)
    view = notebook.view(0)
    expect(view.locator(".ml-headline")).to_have_text(f"LEAK {saved['summary']}".replace("`", ""))
    expect(view.locator("canvas").first).to_be_attached()
    for text in [finding["holder"], finding["advice"], *finding["evidence"], *saved["timeline"]["series"]]:
        expect(view).to_contain_text(text.replace("`", ""))
    expect(apply_fix(view)).to_contain_text("Applied")
    assert notebook.source(0).endswith(finding["fix"]["new"])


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


def test_the_live_view_comes_back_after_the_loop_clears_it(server, open_notebook):
    cell = ENDLESS_LEAK + "\n    if step == 5: __import__('IPython').display.clear_output(); print('cleared')"
    notebook = open_notebook(server, LOAD, cell)
    notebook.run(0)
    notebook.start(1)
    expect(notebook.cell(1).locator(".jp-OutputArea")).to_contain_text("cleared")
    expect_chart_to_advance(notebook.view(1))
    notebook.view(1).get_by_role("button", name="Stop").click()
    expect(notebook.view(1)).to_have_attribute("data-status", "interrupted")
