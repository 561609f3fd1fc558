"""How long a browser takes to show the last output of a loop that clears its output at every step."""

from __future__ import annotations

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from harness import Row  # it puts `support` on the path

# isort: split
from playwright.sync_api import Page, expect, sync_playwright
from support.frontend import EXTENSION, LOAD, Notebook, Server

LOOP = """\
import time
from IPython.display import clear_output
kept = []
for step in range(90):
    clear_output(wait=True)
    print("at step", step)
    kept.append(b"x" * (500_000 + step))
    time.sleep(0.05)
print("last", "line")"""
SLOWDOWN = 4  # of the browser's CPU, which stands for a loaded machine


def seconds_until_shown(notebook: Notebook, index: int) -> float:
    notebook.select(index)
    began = time.perf_counter()
    notebook.page.keyboard.press("Control+Enter")
    output = notebook.cell(index).locator(".jp-OutputArea")
    expect(output).not_to_contain_text("last line", timeout=120_000)
    expect(output).to_contain_text("last line", timeout=120_000)
    return time.perf_counter() - began


def delay(page: Page, extension: Path | None, slowdown: int) -> float:
    with tempfile.TemporaryDirectory() as home, Server(Path(home), extension) as server:
        notebook = Notebook(page, server, [LOAD, LOOP, f"%%memlens\n{LOOP}"])
        notebook.run(0)
        browser = page.context.new_cdp_session(page)
        browser.send("Emulation.setCPUThrottlingRate", {"rate": slowdown})
        ratios = [seconds_until_shown(notebook, 2) / seconds_until_shown(notebook, 1) for _ in range(3)]
        browser.send("Emulation.setCPUThrottlingRate", {"rate": 1})
        notebook.close()
    return statistics.median(ratios)


def delays() -> list[Row]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(120_000)
        return [
            Row(f"{name}, {browser}", "{:.2f}x", delay(page, extension, slowdown), 1.5)
            for name, extension in {"with the extension": EXTENSION, "as a widget": None}.items()
            for browser, slowdown in {"at full speed": 1, f"browser {SLOWDOWN} times slower": SLOWDOWN}.items()
        ]
