"""A profiled cell's output: live while the cell runs, then the final report.

A busy kernel cannot ask the front end what it supports, so a run goes out in two displays. One is the report, redrawn
at each update: the extension shows it interactively, and other front ends as HTML. The other is a widget, which the
extension hides, and which elsewhere takes the HTML's place if it works.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
from typing import TYPE_CHECKING, Any

from jupyter_memlens._model import ReportData
from jupyter_memlens._notebook.outlet import BLANK, Outlet
from jupyter_memlens._views import assets
from jupyter_memlens._views.bundle import MIME_TYPE, mime_bundle
from jupyter_memlens._views.html import render_html
from jupyter_memlens._views.presentation import presented
from jupyter_memlens._views.text import progress_line, render_text

if TYPE_CHECKING:
    from jupyter_memlens._views.widget import ReportWidget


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
        with self._lock:
            if self._live:
                self._live.update(data)

    def close(self, data: ReportData) -> None:
        with self._lock:
            live, self._live = self._live, None
        if live:
            live.close(data)
        elif hasattr(self._shell, "kernel"):
            self._shell.display_pub.publish(mime_bundle(data))
        else:
            self._shell.display_pub.publish({"text/plain": render_text(data)})


class _LiveView:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._id = f"memlens-{os.urandom(8).hex()}"
        self._widget_id = f"{self._id}-widget"
        self._widget: ReportWidget | None = None
        self._outlet = Outlet(shell.display_pub, anchor=self._id)

    def open(self, data: ReportData) -> None:
        # Batch runners such as nbclient take no input. They would save the widget's code into the notebook.
        if getattr(getattr(self._shell, "kernel", None), "_allow_stdin", False):
            with contextlib.suppress(Exception):  # the HTML does without it
                from jupyter_memlens._views.widget import make_widget

                self._widget = make_widget(data, stand_in=self._id)
        self._outlet.flush_streams()
        self.update(data)

    def update(self, data: ReportData) -> None:
        report, html = presented(data), render_html(data, css_class=self._id)
        self._outlet.show(self._id, {MIME_TYPE: report, "text/html": html, "text/plain": progress_line(data)})
        if self._widget and not self._outlet.armed():
            self._widget.report = json.dumps(report)
            if not self._outlet.shows(self._widget_id):
                self._show_widget(self._widget)

    def _show_widget(self, widget: ReportWidget) -> None:
        shown: Any = widget._repr_mimebundle_()
        bundle, metadata = shown if isinstance(shown, tuple) else (shown, {})
        self._outlet.show(self._widget_id, {**bundle, **BLANK, MIME_TYPE: {}}, metadata)

    def close(self, data: ReportData) -> None:
        try:
            self._outlet.flush_streams()
            if self._outlet.shows(self._widget_id):
                self._outlet.show(self._widget_id, BLANK)
            self._outlet.show(self._id, mime_bundle(data))
        finally:
            self._outlet.close()
            if self._widget:
                self._widget.close()
