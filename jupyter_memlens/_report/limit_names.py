"""How a sentence names a memory limit."""

from __future__ import annotations

_PLACES = {
    "the machine": "on this machine",
    "the cgroup": "under the container's or job's limit",
    "the cgroup's memory.high": "below the container's memory.high",
    "--limit": "under your --limit",
    "the limit on open files": "under the limit on open files",
    "/dev/shm": "in /dev/shm",
}


def within_limit(limit: str) -> str:
    """The words that follow "1.2 GB is left", for a limit as `Forecast.limit` names it."""
    return _PLACES.get(limit, f"on {limit}")
