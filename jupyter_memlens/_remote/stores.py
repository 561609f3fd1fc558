"""In the parent: the storing line of a holder in a worker."""

from __future__ import annotations

from jupyter_memlens._fixes.stores.facts import SourceFacts
from jupyter_memlens._fixes.stores.held import find_store
from jupyter_memlens._recording.holdings import Holding, Store
from jupyter_memlens._recording.traces import Activation, Moment, Ran, Trace
from jupyter_memlens._remote.messages import Stack
from jupyter_memlens._source.files import Sources


def store_in_worker(holding: Holding, seen: list[Stack], sources: Sources, origin: str) -> Store | None:
    """It has no edit, since what the worker does with the holder later on was not observed."""
    trace = Trace(stores={holding.path: list(map(_moment_of, seen))})
    site = find_store(holding, SourceFacts(sources, origin, [trace]))
    return Store(site.location, site.calls, site.observed) if site else None


def _moment_of(stack: Stack) -> Moment:
    *callers, (filename, line, function) = stack
    caller, called_at = _moment_of(tuple(callers)) if callers else (None, Ran(0, 0))
    return Moment(Activation(filename, function, caller, called_at, direct=False, has_torch=False), Ran(0, line))
