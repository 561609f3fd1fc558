"""The interactive view as a widget, for front ends without the JupyterLab extension."""

from __future__ import annotations

import json

import anywidget
import ipywidgets  # type: ignore[import-untyped]
import traitlets

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._views import assets
from jupyter_memlens._views.presentation import presented


class _Assets(anywidget.AnyWidget):
    """Never shown: it carries the view's code to the browser once a kernel, instead of once a widget."""

    _esm = "export default {};\n"
    packed = traitlets.Bytes().tag(sync=True)


class ReportWidget(anywidget.AnyWidget):
    _esm = assets.script("loader.js")
    shared = traitlets.Instance(_Assets).tag(sync=True, **ipywidgets.widget_serialization)
    # As JSON text: ipywidgets would search a dict for buffers, number by number, at every update.
    report = traitlets.Unicode().tag(sync=True)
    # The class of the static HTML that stands in for this widget, and that it removes where it works.
    stand_in = traitlets.Unicode().tag(sync=True)

    def close(self) -> None:
        # ipywidgets keeps every open widget, and the layout is one of its own.
        if self.comm is not None:
            self.layout.close()
        super().close()

    def __repr__(self) -> str:
        return "<memlens widget: this front end does not show widgets; display the report itself>"


_shared: _Assets | None = None
_live: ReportWidget | None = None


def _shared_assets() -> _Assets:
    global _shared
    if _shared is None or _shared.comm is None:  # Widget.close_all() closes it too
        _shared = _Assets(packed=assets.packed())
    return _shared


def make_widget(data: ReportData) -> ReportWidget:
    return ReportWidget(shared=_shared_assets(), report=json.dumps(presented(data)))


def live_widget(stand_in: str) -> ReportWidget:
    """One for all runs: anywidget logs an error for a widget that is closed before the browser has set it up."""
    global _live
    if _live is None or _live.comm is None or _live.shared is not _shared_assets():
        _live = ReportWidget(shared=_shared_assets(), stand_in=stand_in)
    _live.stand_in = stand_in
    return _live
