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
import psutil
from playwright.sync_api import Locator, Page, expect

from support.kernel import source, write_files

EXTENSION = Path(__file__).parents[2] / "labextension" / "dist"
VIEW = ".ml-root"
LOAD = "%load_ext jupyter_memlens"
MODEL = """\
import torch
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(16, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1))
x = torch.randn(1000, 16)"""
ENDLESS_LEAK = """\
%%memlens -o report
import time
kept = []
for step in range(100_000):
    kept.append(b"x" * 500_000)
    time.sleep(0.03 if step < 100 else 0.3)"""
CLEARING_LEAK = """\
%%memlens
import time
from IPython.display import clear_output
kept = []
for step in range(100_000):
    clear_output(wait=step % 10 != 5)
    print("at step", step)
    kept.append(b"x" * 500_000)
    time.sleep(0.1)"""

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


def expect_to_stay_still(view: Locator) -> None:
    """In every frame of two seconds, the same element is on the page, in the same place."""
    places = view.evaluate("""async (view) => {
        const places = new Set();
        for (const end = performance.now() + 2000; performance.now() < end; await new Promise(requestAnimationFrame)) {
            const { x, y, width } = view.getBoundingClientRect();
            places.add([view.isConnected, x, y, width].join());
        }
        return [...places];
    }""")
    assert [place.split(",")[0] for place in places] == ["true"]


def expect_flat(view: Locator) -> None:
    expect(view.locator(".ml-badge").first).to_have_text("NOT A LEAK")


def apply_fix(view: Locator) -> Locator:
    """Returns where the outcome is told."""
    view.get_by_role("button", name="Apply fix").click()
    return view.locator(".ml-fix").get_by_role("status")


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
        # It would spell out the server's folder for the page, which not every server does.
        without_lsp = {"ServerApp": {"jpserver_extensions": {"jupyter_lsp": False}}}
        _write_json(home / "config/jupyter_server_config.json", without_lsp)
        self._process = self._start(home)
        self.url = self._wait_for_url(home)

    def _start(self, home: Path) -> subprocess.Popen[bytes]:
        folders = {"JUPYTER_PATH": "data", "JUPYTER_DATA_DIR": "data", "JUPYTER_CONFIG_DIR": "config"}
        folders |= {"JUPYTER_RUNTIME_DIR": "runtime", "IPYTHONDIR": "ipython", "HOME": "", "USERPROFILE": ""}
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

    def children(self) -> list[psutil.Process]:
        return psutil.Process(self._process.pid).children()

    def new_folder(self) -> Path:
        """For one notebook, which makes it."""
        return self.root / secrets.token_hex(4)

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
        self,
        page: Page,
        server: Server,
        cells: Sequence[Any],
        app: str = "lab",
        files: dict[str, str] | None = None,
        name: str = "test.ipynb",
        folder: Path | None = None,
    ) -> None:
        self.page, self._server, self._app = page, server, app
        self.folder = folder or server.new_folder()
        self.folder.mkdir()
        self.path = self.folder / name
        for file in [name, *(files or {})]:
            (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
        write_files(self.folder, files or {})
        nodes = [nbformat.v4.new_code_cell(source(c).rstrip()) if isinstance(c, str) else c for c in cells]
        kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(nbformat.v4.new_notebook(cells=nodes, metadata={"kernelspec": kernelspec}), self.path)
        self._visit(self.path)
        self.page.wait_for_function(f"{_PANEL}?.sessionContext?.session?.kernel?.status === 'idle'")

    def _visit(self, path: Path) -> None:
        route = f"lab/workspaces/{secrets.token_hex(4)}/tree" if self._app == "lab" else "notebooks"
        served = path.relative_to(self._server.root).as_posix()
        self.page.goto(f"{self._server.url}/{route}/{served}?token={self._server.token}")
        self.cell(0).wait_for()

    def cell(self, index: int) -> Locator:
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def view(self, index: int) -> Locator:
        return self.cell(index).locator(VIEW)

    def source(self, index: int) -> str:
        return self.page.evaluate(f"{_PANEL}.content.widgets[{index}].model.sharedModel.getSource()")

    def sources(self) -> list[str]:
        return self.page.evaluate(f"{_PANEL}.content.widgets.map((cell) => cell.model.sharedModel.getSource())")

    def set_source(self, index: int, text: str) -> None:
        self.page.evaluate(f"(text) => {_PANEL}.content.widgets[{index}].model.sharedModel.setSource(text)", text)

    def python_files(self) -> dict[str, str]:
        paths = [path for path in self.folder.rglob("*.py") if path.parent.name != ".ipynb_checkpoints"]
        return {path.relative_to(self.folder).as_posix(): path.read_text() for path in paths}

    def rename(self, name: str) -> None:
        self.page.evaluate(f"(name) => {_PANEL}.context.rename(name)", name)
        self.path = self.path.with_name(name)

    def kill_kernel(self, after_iterations: int) -> None:
        """As the system does when memory runs out. It returns once the server has started another."""
        counts = f"[...document.querySelectorAll('{VIEW}')].map((view) => view.dataset.memlensIterations)"
        self.page.wait_for_function(f"{counts}.some((count) => count >= {after_iterations})")
        kernel = self.page.evaluate(f"{_PANEL}.sessionContext.session.kernel.id")
        [process] = [child for child in self._server.children() if kernel in " ".join(child.cmdline())]
        process.kill()
        self.page.get_by_role("dialog").get_by_role("button", name="Ok").click()
        self.page.wait_for_function(f"{_PANEL}.sessionContext.session.kernel.status === 'idle'")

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
