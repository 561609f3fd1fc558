"""The one clock that can cut a walk of the heap short. Walks are limited by counts, so it is not meant to be met."""

from __future__ import annotations

from time import monotonic

SECONDS = 60


class Watchdog:
    def __init__(self) -> None:
        self._deadline = monotonic() + SECONDS

    def has_expired(self) -> bool:
        return monotonic() > self._deadline
