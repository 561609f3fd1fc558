"""Drilling into `top`, in JupyterLab."""

import re

from playwright.sync_api import expect

FILL = """%load_ext jupyter_memlens
import numpy as np
results = {"runs": {"<b>long</b>": np.ones(6_000_000), "short": np.ones(2_000_000)}, "notes": np.ones(3_000_000)}
best = results["runs"]["short"]"""


def test_top_is_drilled_into_by_its_bar_and_by_its_rows(server, open_notebook):
    notebook = open_notebook(server, FILL, "%memlens top", "%memlens why best")
    notebook.run(0, 1, 2)
    view = notebook.view(1)
    rows = view.locator(".ml-part")
    expect(rows.nth(0)).to_have_text(re.compile(r"results dict\s*72 MB"))
    expect(rows.nth(1)).to_have_text(re.compile(r"best, results ndarray\s*16 MB"))
    expect(rows.filter(has_text="libraries").first).to_be_visible()

    view.get_by_role("button", name="results: 72 MB").click()
    expect(view.locator(".ml-crumbs")).to_have_text("Host memory › results")  # noqa: RUF001
    expect(rows).to_have_text([re.compile(r"\['runs'\]\['<b>long</b>'\].*48 MB"), re.compile(r"\['notes'\].*24 MB")])

    view.get_by_role("button", name="Host memory").click()
    rows.first.press("Enter")
    expect(rows.nth(1)).to_contain_text("48 MB")
    expect(notebook.view(2).locator(".ml-statements")).to_contain_text("del results['runs']['short']")
