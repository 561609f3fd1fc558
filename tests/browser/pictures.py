"""Follows docs/walkthrough.md and the quickstart in JupyterLab, and saves the manual's pictures into a folder."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import nbformat
from playwright.sync_api import expect, sync_playwright
from support.frontend import EXTENSION, Notebook, Server

ROOT = Path(__file__).parents[2]
# Each picture is of the first cell that begins so.
WALKTHROUGH = {"top.png": "%memlens top", "peak.png": "%%memlens --peak"}
QUICKSTART = {"screenshot.png": "%%memlens"}


def photograph(page, server, cells, pictures, folder):
    notebook = Notebook(page, server, cells)
    notebook.command("application:toggle-left-area")
    notebook.run(*range(len(cells)))
    for name, beginning in pictures.items():
        index = next(index for index, cell in enumerate(cells) if cell.startswith(beginning))
        expect(notebook.view(index)).to_have_attribute("data-status", "finished")
        notebook.cell(index).scroll_into_view_if_needed()
        page.wait_for_timeout(1500)  # for the chart
        notebook.cell(index).screenshot(path=folder / name)
    notebook.close()


def main(folder):
    walkthrough = re.findall(r"```python\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.DOTALL)
    walkthrough.remove("%memlens compare\n")  # that needs the reader's edit
    quickstart = nbformat.read(ROOT / "examples/quickstart.ipynb", 4).cells
    quickstart = [cell.source for cell in quickstart if cell.cell_type == "code"][:3]
    with (
        tempfile.TemporaryDirectory() as home,
        Server(Path(home), EXTENSION) as server,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 1400})
        page.set_default_timeout(90_000)
        photograph(page, server, walkthrough, WALKTHROUGH, folder)
        photograph(page, server, quickstart, QUICKSTART, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
