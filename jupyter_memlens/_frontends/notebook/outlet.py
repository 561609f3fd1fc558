"""A display that stays with one cell's output, whichever thread sends it and whatever the cell clears."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

Bundle = dict[str, Any]

BLANK: Bundle = {"text/plain": ""}

_OUTPUTS = ("stream", "display_data", "execute_result", "error")
_RESTORE_SECONDS = 0.05  # a loop that clears more often than this would spend its time on sending our display
_REDRAW_SECONDS = 1  # a slow browser falls behind if it has to draw our display again after every clearing


class Outlet:
    """Sends on ipykernel's socket itself.

    Its `publish` would flush the user's streams, could keep every bundle in IPython's output history, and from another
    thread addresses whichever request came last. The display `anchor` is put back whenever the cell clears its output.
    """

    def __init__(self, publisher: Any, anchor: str) -> None:
        self._publisher = publisher
        self._session = publisher.session
        self._parent = dict(publisher.parent_header)
        self._anchor = anchor
        self._anchored = BLANK
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._shown: set[str] = set()
        self._restored_at = self._redrawn_at = 0.0
        self._is_blank = False  # the anchor only keeps its place
        # clear_output(wait=True) acts at the next output. It waits here, so that this is never an output of ours.
        self._waiting_clear: Callable[[], object] | None = None
        self._is_open = True
        self._send = self._session.send
        self._was_wrapped = "send" in vars(self._session)
        self._session.send = self._pass_on  # ipykernel's display hooks would see one thread only

    def close(self) -> None:
        """A clearing that still waits is dropped, since it would take the report along."""
        with self._lock:
            self._is_open, self._waiting_clear = False, None
        if vars(self._session).get("send") != self._pass_on:
            return  # the cell has put its own in place
        if self._was_wrapped:
            self._session.send = self._send
        else:
            del self._session.send

    def flush_streams(self) -> None:
        self._publisher._flush_streams()

    def shows(self, display_id: str) -> bool:
        return display_id in self._shown

    def is_diverted(self) -> bool:
        """Inside `with Output():`, new outputs and clearing go to that widget, and leave the cell alone."""
        module: Any = sys.modules.get("ipywidgets.widgets.widget")
        if module is None:
            return False
        widgets = module._instances if hasattr(module, "_instances") else module.Widget.widgets  # ipywidgets 8, 7
        request = self._parent.get("msg_id")
        return any(w._model_name == "OutputModel" and w.msg_id == request for w in list(widgets.values()))

    def show(self, display_id: str, bundle: Bundle, metadata: Bundle | None = None) -> None:
        content = {"data": bundle, "metadata": metadata or {}, "transient": {"display_id": display_id}}
        with self._lock:
            kind = "update_display_data" if self.shows(display_id) else "display_data"
            self._send(self._publisher.pub_socket, kind, content, parent=self._parent, ident=self._publisher.topic)
            self._shown.add(display_id)
            if display_id == self._anchor:
                self._is_blank = bundle is BLANK
                if not self._is_blank:
                    self._anchored = bundle

    def update_anchor(self, bundle: Bundle) -> None:
        """Redraws it in place, or puts it back if the cell has cleared it and that is due."""
        with self._lock:
            self._anchored = bundle
            if not self.shows(self._anchor):
                if not self.is_diverted():
                    self._restore_if_due()
            elif self._is_blank:
                self._redraw_if_due()
            else:
                self.show(self._anchor, bundle)

    def _pass_on(self, stream: Any, msg_or_type: Any, *arguments: Any, **options: Any) -> Any:
        """In the place of the session's `send`, through which all of the kernel's messages go."""
        send = functools.partial(self._send, stream, msg_or_type, *arguments, **options)
        kind, content, request = _parts_of(msg_or_type, *arguments, **options)
        is_clear = kind == "clear_output"
        was_cleared = self._anchored is not BLANK and not self.shows(self._anchor)
        matters = is_clear or (kind in _OUTPUTS and (was_cleared or self._waiting_clear is not None))
        if not matters or request != self._parent.get("msg_id"):
            return send()
        if not self._is_open or os.getpid() != self._pid or self.is_diverted():
            return send()
        with self._lock:
            clear, self._waiting_clear = self._waiting_clear, None
            if is_clear and content.get("wait"):
                self._waiting_clear = send
                return msg_or_type
            if is_clear:
                return self._clear(send)
            if clear:
                self._clear(clear)
            elif was_cleared:
                self._restore_if_due()
            return send()

    def _clear(self, send: Callable[[], object]) -> object:
        sent = send()
        self._shown.clear()
        self._restore_if_due()
        return sent

    def _restore_if_due(self) -> None:
        """A blank is enough to keep the report above what the cell shows next."""
        if perf_counter() - self._restored_at > _RESTORE_SECONDS:
            self._restored_at = perf_counter()
            self._redraw_if_due()
            if not self.shows(self._anchor):
                self.show(self._anchor, BLANK)

    def _redraw_if_due(self) -> None:
        if perf_counter() - self._redrawn_at > _REDRAW_SECONDS:
            self._redrawn_at = perf_counter()
            self.show(self._anchor, self._anchored)


def _parts_of(message: Any, content: Any = None, parent: Any = None, *_: Any, **__: Any) -> tuple[str, Any, str | None]:
    """The type, content and request of a message, which `send` takes whole or in parts."""
    if not isinstance(message, str):
        message, content, parent = message["header"]["msg_type"], message["content"], message["parent_header"]
    parent = parent or {}
    return message, content or {}, parent.get("header", parent).get("msg_id")
