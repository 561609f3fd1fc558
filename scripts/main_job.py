"""Run by install-check inside a clean environment: does the installed package diagnose a leak in a real kernel?"""

from __future__ import annotations

import json
import sys
from importlib.metadata import files
from pathlib import Path
from typing import Any

from jupyter_client.manager import start_new_kernel

CELL = """%%memlens -o report --save report.html
kept = []
for step in range(60):
    kept.append(b"x" * (2_000_000 + step))
"""
WIDGET = "application/vnd.jupyter.widget-view+json"


def run_cells(*cells: str) -> list[dict[str, Any]]:
    """The content of each message that the cells send."""
    manager, client = start_new_kernel()
    messages: list[dict[str, Any]] = []
    try:
        for cell in cells:
            reply = client.execute_interactive(cell, timeout=120, output_hook=messages.append)["content"]
            if reply["status"] != "ok":
                sys.exit("\n".join([cell, *reply["traceback"]]))
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    return [message["content"] for message in messages]


def check_main_job() -> dict[str, bool]:
    contents = run_cells(
        "%load_ext jupyter_memlens", CELL, "report.save('report.json')", "%memlens load report.html", "report.widget()"
    )
    report = json.loads(Path("report.json").read_bytes())
    finding = (report["findings"] or [{}])[0]
    bundles = [content["data"] for content in contents if "data" in content]
    return {
        "the leak is found": (report["leak"], report["cause"], report["iterations"]) == (True, "objects", 60),
        "its holder is named": (finding.get("holder") or "").startswith("kept"),
        "its line is named": (finding.get("location") or {}).get("line") == 4,
        "the view is shown": any("data-memlens-iterations" in bundle.get("text/html", "") for bundle in bundles),
        "the widget is shown": any(WIDGET in bundle for bundle in bundles),
    }


def check_files(*, extension: bool) -> dict[str, bool]:
    installed = [path.as_posix() for path in files("jupyter_memlens") or []]
    shared = [path for path in installed if "share/jupyter/labextensions/" in path]
    checks = {"py.typed is installed": "jupyter_memlens/py.typed" in installed}
    if not extension:
        return checks | {"there is no half-built extension": not shared}
    return checks | {
        "the extension is installed": any("/static/remoteEntry" in path for path in shared),
        "with the licences of what it bundles": any("licen" in path.lower() for path in shared),
    }


if __name__ == "__main__":
    results = check_files(extension=sys.argv[1] == "with-extension") | check_main_job()
    for claim, holds in results.items():
        print(f"{'ok   ' if holds else 'WRONG'}  {claim}")
    sys.exit(not all(results.values()))
