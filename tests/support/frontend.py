"""A Jupyter server on loopback, and a notebook in it as a user works it through the browser."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbformat
from playwright.sync_api import Locator, Page, expect

from support.kernel import source, write_files

VIEW = ".ml-root"
ENDLESS_LEAK = """\
%%memlens -o report
import time
kept = []
for step in range(100_000):
    kept.append(b"x" * 500_000)
    time.sleep(0.03 if step < 100 else 0.3)"""

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
}


def expect_to_rise(element: Locator, attribute: str) -> None:
    first = element.get_attribute(attribute)
    expect(element).not_to_have_attribute(attribute, first)
    assert int(element.get_attribute(attribute)) > int(first)


def expect_chart_to_advance(view: Locator) -> None:
    """Bokeh's canvas gets new pixels, and the count rises, while the run is still going."""
    canvas = view.locator("canvas").first
    drawn = "(canvas) => canvas.toDataURL()"
    before = canvas.evaluate(drawn)
    expect_to_rise(view, "data-memlens-iterations")
    expect_to_rise(view, "data-memlens-iterations")
    assert canvas.evaluate(drawn) != before
    assert view.get_attribute("data-status") == "running"


class Server:
    """Context manager. It serves JupyterLab and Notebook 7, with the built `extension` or without ours."""

    def __init__(self, home: Path, extension: Path | None, disabled: Sequence[str] = ()) -> None:
        self.root, self.token = home / "root", secrets.token_hex(8)
        self.root.mkdir()
        if extension:
            shutil.copytree(extension, home / "data/labextensions/jupyter-memlens")
        disabled = [*disabled, *([] if extension else ["jupyter-memlens"])]
        page_config = {"disabledExtensions": dict.fromkeys(disabled, True), "exposeAppInBrowser": True}
        _write_json(home / "config/labconfig/page_config.json", page_config)
        for name, values in _SETTINGS.items():
            _write_json(home / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings", values)
        self._process = self._start(home)
        self.url = self._wait_for_url(home)

    def _start(self, home: Path) -> subprocess.Popen[bytes]:
        folders = {"JUPYTER_PATH": "data", "JUPYTER_DATA_DIR": "data", "JUPYTER_CONFIG_DIR": "config"}
        folders |= {"JUPYTER_RUNTIME_DIR": "runtime", "IPYTHONDIR": "ipython"}
        command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
        command += [f"--IdentityProvider.token={self.token}", "--LabApp.extension_manager=readonly"]
        env = os.environ | {name: str(home / folder) for name, folder in folders.items()}
        with (home / "server.log").open("w") as log:
            return subprocess.Popen(command, cwd=self.root, env=env, stdout=log, stderr=log)

    def _wait_for_url(self, home: Path) -> str:
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and self._process.poll() is None:
            time.sleep(0.2)
            for info in home.glob("runtime/jpserver-*.json"):
                if text := info.read_text():
                    return f"http://127.0.0.1:{json.loads(text)['port']}"
        self._process.kill()
        raise RuntimeError(f"Jupyter did not start:\n{(home / 'server.log').read_text()}")

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.kill()


def _write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


class Notebook:
    """`app` is "lab" or "notebook". A cell is its code, or a notebook node with outputs already in it."""

    def __init__(
        self, page: Page, server: Server, cells: Sequence[Any], app: str = "lab", files: dict[str, str] | None = None
    ) -> None:
        self.page, self._server, self._app = page, server, app
        self.folder = server.root / secrets.token_hex(4)
        self.folder.mkdir()
        write_files(self.folder, files or {})
        self.path = self.folder / "test.ipynb"
        nodes = [nbformat.v4.new_code_cell(source(c).rstrip()) if isinstance(c, str) else c for c in cells]
        kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(nbformat.v4.new_notebook(cells=nodes, metadata={"kernelspec": kernelspec}), self.path)
        self._visit(self.path)
        self.page.wait_for_function(f"{_PANEL}?.sessionContext?.session?.kernel?.status === 'idle'")

    def _visit(self, path: Path) -> None:
        route = f"lab/workspaces/{secrets.token_hex(4)}/tree" if self._app == "lab" else "notebooks"
        self.page.goto(f"{self._server.url}/{route}/{self.folder.name}/{path.name}?token={self._server.token}")
        self.cell(0).wait_for()

    def cell(self, index: int) -> Locator:
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def view(self, index: int) -> Locator:
        return self.cell(index).locator(VIEW)

    def source(self, index: int) -> str:
        return self.page.evaluate(f"{_PANEL}.content.widgets[{index}].model.sharedModel.getSource()")

    def cursor(self) -> tuple[int, int]:
        """The active cell's index, and the line that its cursor is on, counted from 1."""
        script = "(n) => [n.activeCellIndex, n.activeCell.editor.getCursorPosition().line + 1]"
        return tuple(self.page.evaluate(f"({script})({_PANEL}.content)"))

    def command(self, name: str, **arguments: object) -> None:
        """Runs one of the application's commands to its end."""
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def select(self, index: int) -> None:
        self.cell(index).locator(".jp-InputArea-prompt").click()

    def start(self, index: int) -> None:
        self.select(index)
        self.page.keyboard.press("Control+Enter")

    def run(self, *indices: int) -> None:
        for index in indices:
            self.select(index)
            self.command("notebook:run-cell")

    def save(self) -> Any:
        self.page.evaluate(f"{_PANEL}.context.save()")
        return nbformat.read(self.path, 4)

    def reopen_without_kernel(self) -> None:
        """Opens an untrusted copy of the saved notebook, as someone who was sent it would, and ends its kernel."""
        saved = self.save()
        self.close()
        saved.metadata["copy"] = True  # the signature no longer matches
        nbformat.write(saved, self.folder / "copy.ipynb")
        self.page.add_init_script(_NO_NEW_KERNELS)
        self._visit(self.folder / "copy.ipynb")

    def kernels(self) -> list[Any]:
        return self._request("get", "kernels").json()

    def close(self) -> None:
        self.page.goto("about:blank")
        if not self._server.running:
            return
        for session in self._request("get", "sessions").json():
            self._request("delete", f"sessions/{session['id']}")

    def _request(self, method: str, path: str) -> Any:
        headers = {"Authorization": f"token {self._server.token}"}
        return self.page.request.fetch(f"{self._server.url}/api/{path}", method=method, headers=headers)


# Requests for a new kernel are never answered, since an error would put a dialog over the notebook.
_NO_NEW_KERNELS = """{
    const real = fetch;
    const starts = (request) => request.method === "POST" && request.url.includes("/api/sessions");
    window.fetch = (request, options) => (starts(request) ? new Promise(() => {}) : real(request, options));
}"""
_PANEL = "[...window.jupyterapp?.shell.widgets('main') ?? []].find((widget) => widget.content?.activeCell)"
