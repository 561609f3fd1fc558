"""Displays that stay with one cell's output, whichever thread sends them and whatever the cell clears."""

from __future__ import annotations

import sys
import threading
from typing import Any

Bundle = dict[str, Any]

BLANK: Bundle = {"text/plain": ""}


class Outlet:
    """Sends on ipykernel's socket itself.

    Its `publish` would flush the user's streams, could keep every bundle in IPython's output history, and from another
    thread addresses whichever request came last. `anchor` is the display that must be there at the end.
    """

    def __init__(self, publisher: Any, anchor: str) -> None:
        self._publisher = publisher
        self._parent = dict(publisher.parent_header)
        self._anchor = anchor
        self._lock = threading.RLock()
        self._shown: set[str] = set()
        # After clear_output(wait=True): the session's message count for as long as nothing has set the clearing off.
        self._armed_at: int | None = None
        self._clear_output = publisher.clear_output
        self._was_wrapped = "clear_output" in vars(publisher)
        publisher.clear_output = self._clear  # ipykernel's display hooks would see one thread only

    def close(self) -> None:
        if self._was_wrapped:
            self._publisher.clear_output = self._clear_output
        else:
            vars(self._publisher).pop("clear_output", None)

    def flush_streams(self) -> None:
        self._publisher._flush_streams()

    def shows(self, display_id: str) -> bool:
        with self._lock:
            if self._armed_at not in (None, self._publisher.session.message_count):
                self._armed_at = None
                self._shown.clear()
            return display_id in self._shown

    def armed(self) -> bool:
        """Whether a new display would erase the user's output before its time."""
        return self.shows(self._anchor) and self._armed_at is not None

    def show(self, display_id: str, bundle: Bundle, metadata: Bundle | None = None) -> None:
        content = {"data": bundle, "metadata": metadata or {}, "transient": {"display_id": display_id}}
        publisher = self._publisher
        with self._lock:
            kind = "update_display_data" if self.shows(display_id) else "display_data"
            publisher.session.send(publisher.pub_socket, kind, content, parent=self._parent, ident=publisher.topic)
            self._shown.add(display_id)
            if self._armed_at is not None:
                self._armed_at += 1

    def _clear(self, wait: bool = False) -> None:
        if _output_widget_captures(self._parent.get("msg_id")):
            self._clear_output(wait=wait)
            return
        self.flush_streams()
        with self._lock:
            # Once armed, only a display that is already there can be filled without erasing the user's last output.
            if wait and not self.shows(self._anchor):
                self.show(self._anchor, BLANK)
            self._clear_output(wait=wait)
            self._armed_at = self._publisher.session.message_count if wait else None
            if not wait:
                self._shown.clear()


def _output_widget_captures(request: str | None) -> bool:
    """Inside `with Output():`, clearing empties that widget and leaves the cell alone."""
    module: Any = sys.modules.get("ipywidgets.widgets.widget")
    if module is None:
        return False
    widgets = module._instances if hasattr(module, "_instances") else module.Widget.widgets  # ipywidgets 8, 7
    return any(w._model_name == "OutputModel" and w.msg_id == request for w in list(widgets.values()))
