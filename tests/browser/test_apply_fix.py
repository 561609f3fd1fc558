"""Apply fix and jump: the right cell or file, nothing else, and a message that ends the leak."""

import json
import re
import textwrap

import nbformat
import pytest
from playwright.sync_api import expect
from support import reports
from support.frontend import EXTENSION, LOAD, MODEL, Server, apply_fix, expect_flat
from support.reports import RELEASED

from jupyter_memlens._report.model import Fix, SourceFile
from jupyter_memlens._views.bundle import MIME_TYPE, mime_bundle

in_both_apps = pytest.mark.parametrize("app", ["lab", "notebook"])

LEAK = """
    history = []
    for step in range(40):
        loss = model(x).square().mean()
        history.append(loss)
"""
FUNCTION = """\
kept = []

def step(model, x):
    loss = model(x).square().mean()
    kept.append(loss)
"""
CLASS = """\
class Meter:
    def __init__(self):
        self.kept = []

    def add(self, loss):
        self.kept.append(loss)
"""
STEPS = "%%memlens\nfor i in range(40):\n    step(model, x)"
ADDS = "%%memlens\nfor i in range(40):\n    meter.add(model(x).square().mean())"


def detached(text):
    return text.replace("append(loss)", "append(loss.detach())")


def cell_with_fix(fix, source="pass", number=3, sources=()):
    """A cell whose saved report offers this fix."""
    data = reports.graph_leak()
    data.findings[0].fix, data.sources = fix, list(sources)
    output = nbformat.v4.new_output("display_data", mime_bundle(data))
    return nbformat.v4.new_code_cell(source, execution_count=number, outputs=[output])


def identity_of(file, folder, server):
    """The server knows its root only as a folder below the home one."""
    path = folder / file
    return SourceFile(file, str(path), [f"~/{path.relative_to(server.root.parent).as_posix()}"])


def open_with_fix_in_file(open_notebook, server, fix, **options):
    folder = server.new_folder()
    cell = cell_with_fix(fix, sources=[identity_of(fix.file, folder, server)])
    return open_notebook(server, cell, folder=folder, **options)


def code_in(message):
    """The statements that it says to run."""
    return re.search(r"Run (import .*), then", message.inner_text())[1]


@in_both_apps
def test_the_toolbar_profiles_a_cell_once_and_its_fix_makes_it_flat(server, open_notebook, page, app):
    pytest.importorskip("torch")
    notebook = open_notebook(server, MODEL, LEAK, app=app)
    notebook.run(0)
    notebook.select(1)
    profile = page.locator("[data-command='memlens:profile-cell']")
    profile.dblclick()
    view = notebook.view(1)
    expect(view).to_have_attribute("data-status", "finished")
    leaking = notebook.source(1)
    assert leaking.startswith("%%memlens\nhistory = []")

    notebook.command("memlens:scan")
    expect(notebook.view(2).get_by_role("table", name="tensors")).to_contain_text("history[*]")
    expect(notebook.cell(2).locator(".jp-InputArea-prompt")).to_have_text("[3]:")

    view.get_by_role("button", name="cell line 5").first.click()
    expect(notebook.cell(1).locator(".cm-focused")).to_be_visible()
    assert notebook.cursor() == (1, 5)

    expect(apply_fix(view)).to_have_text("Applied. Run that cell again.")
    assert notebook.source(1) == detached(leaking)
    page.keyboard.press("ControlOrMeta+z")
    assert notebook.source(1) == leaking
    apply_fix(view)
    expect(notebook.cell(1).locator(".cm-content")).to_contain_text("loss.detach()")
    profile.click()
    expect_flat(view)
    assert notebook.source(1).count("%%memlens") == 1


def test_a_file_is_known_by_its_real_path_wherever_the_kernel_has_moved(server, open_notebook, page):
    """The server's folder is below the home folder, and the notebook is in notebooks/, beside src/."""
    pytest.importorskip("torch")
    files = {"notebooks/train.py": FUNCTION, "notebooks/exp2/train.py": FUNCTION}
    files |= {"src/meters.py": CLASS, "notebooks/meters.py": CLASS, "lib/steps.py": FUNCTION}
    cells = [
        f"{LOAD}\n{MODEL}",
        "import sys\nsys.path.insert(0, '../src')\nfrom meters import Meter",
        "meter = Meter()",
        ADDS,
        "%cd exp2\nfrom train import step",
        STEPS,
        "%cd ../..\nfrom lib.steps import step",
        STEPS,
        "pass",
    ]
    notebook = open_notebook(server, *cells, files=files, name="notebooks/test.ipynb")
    assert page.evaluate("JSON.parse(document.getElementById('jupyter-config-data').text).serverRoot")[0] == "~"
    edits = [("src/meters.py", [0, 1, 2], 3), ("notebooks/exp2/train.py", [4], 5), ("lib/steps.py", [6], 7)]
    for path, setup, profiled in edits:
        notebook.run(*setup, profiled)
        message = apply_fix(notebook.view(profiled))
        expect(message).to_contain_text(f"Applied and saved in {notebook.folder.name}/{path}.")
        files[path] = detached(files[path])
        assert notebook.python_files() == files
        notebook.set_source(8, code_in(message))
        notebook.run(8, *([2] if "Make meter again" in message.inner_text() else []), profiled)
        expect_flat(notebook.view(profiled))
    panes = page.locator("#jp-main-dock-panel .lm-TabBar")
    expect(panes).to_have_count(2)
    expect(panes.last.get_by_role("tab")).to_have_count(3)


def test_a_cell_is_known_by_its_id_or_text_whatever_its_number_and_its_blank_lines(server, open_notebook):
    pytest.importorskip("torch")
    before_loading, after_loading = (nbformat.v4.new_code_cell(f"\n\n{text}") for text in (FUNCTION, CLASS))
    twin, leak = nbformat.v4.new_code_cell(after_loading.source), nbformat.v4.new_code_cell()
    leak.source = "\n%%memlens\nhistory = []\nfor i in range(40):\n    loss = model(x).sum()\n    history.append(loss)"
    cells = [before_loading, f"{LOAD}\n{MODEL}", twin, after_loading, "meter = Meter()", STEPS, ADDS, leak]
    notebook = open_notebook(server, *cells)
    texts = notebook.sources()
    notebook.run(0, 1, 3, 4, 5, 6, 7, 0, 3)

    notebook.view(7).get_by_role("button", name="cell line 6").first.click()
    expect(notebook.cell(7).locator(".cm-focused")).to_be_visible()
    assert notebook.cursor() == (7, 6)
    texts[3] = f"# a line added since\n{texts[3]}"
    notebook.set_source(3, texts[3])
    edits = [(0, 5, "the cells that use step", []), (3, 6, "Make meter again", [4]), (7, 7, "that cell again.", [])]
    for edited, profiled, advice, users in edits:
        expect(apply_fix(notebook.view(profiled))).to_contain_text(re.compile(f"^Applied. .*{advice}"))
        texts[edited] = detached(texts[edited])
        assert notebook.sources() == texts
        notebook.run(*dict.fromkeys([edited, *users, profiled]))
        expect_flat(notebook.view(profiled))


@in_both_apps
def test_a_fix_in_a_file_is_saved_and_can_be_undone(server, open_notebook, page, app):
    original = "def store(x):\n    kept.append(x)\n"
    fix = Fix("lib.py", 2, "    kept.append(x)", "    kept.append(x.detach())")
    notebook = open_with_fix_in_file(open_notebook, server, fix, app=app, files={"lib.py": original})
    expect(apply_fix(notebook.view(0))).to_contain_text("Applied and saved")
    assert notebook.python_files() == {"lib.py": original.replace("append(x)", "append(x.detach())")}
    editor = page.locator(".jp-FileEditor .cm-content")
    expect(editor).to_be_focused()
    page.keyboard.press("ControlOrMeta+z")
    expect(editor).to_have_text("def store(x):    kept.append(x)")


def test_a_fix_under_a_duplicated_cell_edits_the_duplicate_and_states_its_condition_first(server, open_notebook, page):
    pytest.importorskip("torch")
    notebook = open_notebook(server, f"{LOAD}\n{MODEL}", "%%memlens" + textwrap.dedent(LEAK))
    notebook.run(0, 1)
    original = notebook.source(1)
    notebook.select(1)
    notebook.command("notebook:duplicate-below")
    view = notebook.view(2)
    condition, button = view.locator(".ml-condition"), view.get_by_role("button", name="Apply fix")
    expect(condition).to_contain_text("only if no later code calls backward()")
    assert condition.bounding_box()["y"] < button.bounding_box()["y"]
    expect(apply_fix(view)).to_contain_text("Applied")
    assert (notebook.source(1), notebook.source(2)) == (original, detached(original))


def test_a_fix_in_a_file_with_mixed_line_ends_keeps_each_of_them(server, open_notebook):
    original = b"import os\r\ndef store(x):\n    kept.append(x)\r\n    return x\n"
    fix = Fix("lib.py", 3, "    kept.append(x)", "    kept.append(x.detach())")
    notebook = open_with_fix_in_file(open_notebook, server, fix)
    (notebook.folder / "lib.py").write_bytes(original)
    expect(apply_fix(notebook.view(0))).to_contain_text("Applied and saved")
    assert (notebook.folder / "lib.py").read_bytes() == original.replace(b"append(x)", b"append(x.detach())")


def test_a_fix_edits_nothing_but_what_it_shows(server, open_notebook):
    source = "a = 1\nb = 2\na = 1"
    folder = server.new_folder()
    identities = [SourceFile("lib.py", "/elsewhere/lib.py"), SourceFile("In[3]", cell_id="deleted", text="a = 1")]
    identities += [identity_of(file, folder, server) for file in ("../../lib.py", "notes.txt", "absent.py")]
    refusals = [
        (Fix("In[1]", 2, "a = 1", "a = 9"), "line 2 of In[1] has changed"),
        (Fix("In[1]", 1, "a =", "a = 9 +"), "has changed"),
        (Fix("In[1]", 1, "a = 0", "a = 1"), "already applied"),
        (Fix("In[77]", 1, "a = 1", "a = 9"), "No cell is numbered [77]"),
        (Fix("In[3]", 1, "a = 1", "a = 9"), "The cell that was In[3] is not in this notebook"),
        (Fix("In[1]", 1, "a = 1", "a = 9 # \rb = 0"), "invisible characters"),
        (Fix("In[1]", 4, "", "b = 0"), "no text to replace"),
        (Fix("../../lib.py", 1, "a = 1", "a = 9"), "outside the folder"),
        (Fix("notes.txt", 1, "a = 1", "a = 9"), "not a Python file that can be opened"),
        (Fix("unnamed.py", 1, "a = 1", "a = 9"), "does not say where unnamed.py is"),
        (Fix("lib.py", 1, "a = 1", "a = 9"), "/elsewhere/lib.py is outside the folder"),
        (Fix("absent.py", 1, "a = 1", "a = 9"), "was not found"),
    ]
    target = cell_with_fix(Fix("In[1]", 3, "a = 1", "a = 9"), source, number=1)
    others = [cell_with_fix(fix, sources=identities) for fix, _ in refusals]
    notebook = open_notebook(server, target, *others, folder=folder, files={"notes.txt": source, "lib.py": source})
    for index, (_, message) in enumerate(refusals, 1):
        expect(apply_fix(notebook.view(index))).to_contain_text(message)
    assert notebook.source(0) == (notebook.folder / "notes.txt").read_text() == source
    assert notebook.python_files() == {"lib.py": source}
    expect(apply_fix(notebook.view(0))).to_contain_text("Applied")
    assert notebook.source(0) == "a = 1\nb = 2\na = 9"


def test_an_output_saved_by_the_first_release_is_shown_from_its_own_html(server, open_notebook):
    bundle = json.loads((RELEASED / "graph-leak.output.json").read_text(encoding="utf-8"))
    saved = bundle[MIME_TYPE]
    finding = saved["findings"][0]
    bundle["text/html"] += '<img src="x:" onerror="document.title = `ran`">'
    cell = nbformat.v4.new_code_cell("pass", outputs=[nbformat.v4.new_output("display_data", bundle)])
    notebook = open_notebook(server, cell)
    output = notebook.cell(0).locator(".jp-OutputArea-output")
    expect(output.locator('img[src^="data:image/svg"]').first).to_be_visible()
    for text in [saved["summary"], finding["holder"], finding["advice"], *finding["evidence"]]:
        expect(output).to_contain_text(text.replace("`", "").rstrip("."))
    expect(output.locator("[onerror]")).to_have_count(0)


def test_notebook_7_edits_a_served_file_whose_line_has_moved_and_has_an_emoji(tmp_path, open_notebook):
    """A server that has never shown JupyterLab does not tell the page where its root is."""
    pytest.importorskip("torch")
    module = FUNCTION.replace("(loss)", "(loss)  # \N{WOMAN}\N{ZERO WIDTH JOINER}\N{PERSONAL COMPUTER}")
    with Server(tmp_path, EXTENSION) as server:
        setup = f"{LOAD}\n{MODEL}\nfrom lib import step"
        notebook = open_notebook(server, setup, STEPS, app="notebook", files={"lib.py": module})
        notebook.run(0, 1)
        expect(notebook.view(1)).to_have_attribute("data-status", "finished")
        moved = f"import os\n\n{module}"
        (notebook.folder / "lib.py").write_text(moved, encoding="utf-8")
        expect(apply_fix(notebook.view(1))).to_contain_text(re.compile("Applied|Not applied|outside"))
        assert notebook.python_files() == {"lib.py": detached(moved)}
