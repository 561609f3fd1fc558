"""What a cell shows once its kernel has died in mid-run, and how the report comes back."""

import pytest
from playwright.sync_api import expect
from support.frontend import ENDLESS_LEAK, LOAD, MODEL, VIEW, apply_fix, expect_flat

LEAK = """\
%%memlens
history = []
for step in range(steps):
    loss = model(x).square().mean()
    history.append(loss)
    time.sleep(0.03 if step < 100 else 0.3)"""


def expect_to_be_dead(view):
    expect(view.locator(".ml-badge").first).to_have_text("KERNEL DIED")
    expect(view.get_by_role("button", name="Stop")).to_be_hidden()
    expect(view.get_by_role("progressbar")).to_be_hidden()


def test_the_run_of_a_renamed_notebook_is_recovered_and_its_fix_applies(server, open_notebook):
    pytest.importorskip("torch")
    setup = f"{LOAD}\nimport time\n{MODEL}"
    notebook = open_notebook(server, setup, "steps = 100_000", LEAK, "%memlens last", name="Untitled.ipynb")
    notebook.rename("train.ipynb")
    notebook.run(0, 1)
    notebook.start(2)
    view = notebook.view(2)
    expect(view.locator("ins")).to_contain_text("loss.detach()")
    notebook.kill_kernel(after_iterations=int(view.get_attribute("data-memlens-iterations")) + 20)
    expect_to_be_dead(view)
    exported = notebook.save().cells[2].outputs[0].data
    for text in (exported["text/html"], exported["text/plain"]):
        assert ("KERNEL DIED" in text, "%load_ext jupyter_memlens" in text, "SO FAR" in text) == (True, True, False)
    view.get_by_role("button", name="Recover the report").click()
    expect(view).to_have_attribute("data-status", "killed")
    assert "The process died during this run" in notebook.save().cells[2].outputs[0].data["text/html"]

    notebook.set_source(1, "steps = 40")
    notebook.run(0, 1, 3)
    recovered = notebook.view(3)
    expect(recovered.locator(".ml-holder")).to_have_text("history[*]")
    expect(recovered).not_to_contain_text("another notebook")
    texts = notebook.sources()
    expect(apply_fix(recovered)).to_contain_text("Applied")
    texts[2] = texts[2].replace("append(loss)", "append(loss.detach())")
    assert notebook.sources() == texts
    notebook.run(2)
    expect_flat(view)


def test_a_run_that_was_saved_in_the_middle_does_not_pass_for_live(server, open_notebook):
    notebook = open_notebook(server, LOAD, ENDLESS_LEAK)
    notebook.run(0)
    notebook.start(1)
    expect(notebook.view(1)).to_contain_text("LEAK SO FAR")
    notebook.reopen_without_kernel()
    expect(notebook.view(1).locator(".ml-badge").first).to_have_text("CUT OFF")
    expect(notebook.view(1).get_by_role("button", name="Stop")).to_be_hidden()


def test_the_widget_also_says_that_the_kernel_died(plain_server, open_notebook):
    notebook = open_notebook(plain_server, LOAD, ENDLESS_LEAK)
    notebook.run(0)
    notebook.start(1)
    view = notebook.view(1)
    notebook.kill_kernel(after_iterations=80)
    expect_to_be_dead(view)
    view.get_by_role("button", name="Recover the report").click()
    expect(view).to_have_attribute("data-status", "killed")
    notebook.set_source(1, "pass")
    notebook.run(1)
    expect(notebook.cell(1).locator(VIEW)).to_have_count(0)
