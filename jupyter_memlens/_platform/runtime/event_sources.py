"""The source of events that suits this interpreter."""

from __future__ import annotations

import os
import weakref

from jupyter_memlens._platform.runtime import interpreter
from jupyter_memlens._platform.runtime.events import Events
from jupyter_memlens._platform.runtime.monitoring import MonitoringEvents
from jupyter_memlens._platform.runtime.tracing import TraceEvents

_open: weakref.WeakSet[Events] = weakref.WeakSet()


def open_events() -> Events:
    if not interpreter.IS_KNOWN:
        return Events()
    events = MonitoringEvents() if interpreter.HAS_MONITORING else TraceEvents()
    _open.add(events)
    return events


def _close_in_child() -> None:
    for events in list(_open):
        events.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)  # a DataLoader's workers would be listened to for life
