"""A profiled cell's output: live while the cell runs, then the final report.

A busy kernel cannot ask the front end what it supports, so a run goes out in two displays. One is the report, redrawn
at each update: the extension shows it interactively, and other front ends as HTML. The other is a widget, which the
extension hides, and which elsewhere takes the HTML's place if it works.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeout
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jupyter_memlens._frontends.notebook.outlet import BLANK, Bundle, Outlet
from jupyter_memlens._report.model import ReportData
from jupyter_memlens._views import assets
from jupyter_memlens._views.bundle import MIME_TYPE, mime_bundle
from jupyter_memlens._views.html import render_html
from jupyter_memlens._views.presentation import presented
from jupyter_memlens._views.text import progress_line, render_text

if TYPE_CHECKING:
    from jupyter_memlens._views.widget import ReportWidget

_SENDING_SECONDS = 1  # after which the sampler goes on, and the update is sent when its turn comes
# The HTML cannot learn that its kernel has died.
_IF_KILLED = (
    '<div class="memlens-if-killed" style="color:#80868f;font-size:12px;padding:2px 16px">'
    "If this has stopped updating, the kernel has died. To get the report back, run %load_ext jupyter_memlens and "
    "then %memlens last.</div>"
)


def preload() -> None:
    """Pay for the widget when the extension loads, so that the first profiled cell does not."""
    with contextlib.suppress(Exception):  # the HTML does without it
        import jupyter_memlens._views.widget  # noqa: F401

        assets.packed()


class CellDisplay:
    """`open` and `close` run on the cell's thread, `update` on any."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._lock = threading.Lock()
        self._live: _LiveView | None = None

    def open(self, data: ReportData) -> None:
        # A terminal, or %%capture, gets the final report alone.
        if hasattr(self._shell.display_pub, "pub_socket"):
            self._live = _LiveView(self._shell)
            self._live.open(data)

    def update(self, data: ReportData) -> None:
        if live := self._live:
            live.on_kernels_thread(functools.partial(self._send, live.bundle(data)))

    def _send(self, bundle: Bundle) -> None:
        with self._lock:
            if self._live:
                self._live.update(bundle)

    def close(self, data: ReportData) -> None:
        with self._lock:
            live, self._live = self._live, None
        if live:
            live.close(data)
        elif hasattr(self._shell, "kernel"):
            self._shell.display_pub.publish(mime_bundle(_beside_its_error(data)))
        else:
            self._shell.display_pub.publish({"text/plain": render_text(_beside_its_error(data))})


class _LiveView:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._id = f"memlens-{os.urandom(8).hex()}"
        self._widget_id = f"{self._id}-widget"
        self._widget: ReportWidget | None = None
        self._outlet = Outlet(shell.display_pub, anchor=self._id)

    def open(self, data: ReportData) -> None:
        self._outlet.flush_streams()
        self._outlet.show(self._id, self.bundle(data))
        if _wants_widget(self._shell):
            with contextlib.suppress(Exception):  # the HTML does without it
                self._open_widget()

    def _open_widget(self) -> None:
        from jupyter_memlens._views.widget import live_widget

        self._widget = live_widget(stand_in=self._id)
        shown: Any = self._widget._repr_mimebundle_()
        bundle, metadata = shown if isinstance(shown, tuple) else (shown, {})
        self._outlet.show(self._widget_id, {**bundle, **BLANK, MIME_TYPE: {}}, metadata)

    def bundle(self, data: ReportData) -> Bundle:
        html = f'<div class="{self._id}">{render_html(data)}{_IF_KILLED}</div>'
        return {MIME_TYPE: presented(data), "text/html": html, "text/plain": progress_line(data)}

    def on_kernels_thread(self, send: Callable[[], None]) -> None:
        """Runs it on the thread that sends the kernel's output. ipykernel would list ours, and keep a socket for it."""
        loop = getattr(getattr(self._shell.display_pub.pub_socket, "io_thread", None), "io_loop", None)
        if loop is None:
            send()
            return
        sent: Future[None] = Future()

        def send_and_tell() -> None:
            try:
                send()
                sent.set_result(None)
            except Exception as error:
                sent.set_exception(error)

        loop.add_callback(send_and_tell)
        with contextlib.suppress(FutureTimeout):
            sent.result(_SENDING_SECONDS)

    def update(self, bundle: Bundle) -> None:
        self._outlet.update_anchor(bundle)
        if self._widget:
            self._widget.report = json.dumps(bundle[MIME_TYPE])

    def close(self, data: ReportData) -> None:
        try:
            self._outlet.flush_streams()
            if self._outlet.shows(self._widget_id):
                self._outlet.show(self._widget_id, BLANK)
            self._outlet.show(self._id, mime_bundle(_beside_its_error(data)))
        finally:
            self._outlet.close()
            if self._widget:
                self._widget.report = ""


def _wants_widget(shell: Any) -> bool:
    # Batch runners such as nbclient take no input. They would save the widget's code into the notebook.
    if not getattr(getattr(shell, "kernel", None), "_allow_stdin", False):
        return False
    # VS Code would ask whether to fetch the widget's code from a CDN, and gives it no way to interrupt the kernel.
    cell_id = shell.parent_header.get("metadata", {}).get("cellId", "")
    return not (str(cell_id).startswith("vscode-") or "__vsc_ipynb_file__" in shell.user_ns)


def _beside_its_error(data: ReportData) -> ReportData:
    """The guard's message is the cell's error, and is not said twice."""
    return replace(data, ending=None) if data.status == "limit" else data
