"""From a holding to its storing line and the first safe edit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from jupyter_memlens._fixes.dataflow import Uses
from jupyter_memlens._fixes.detach import detach_value
from jupyter_memlens._fixes.edit import Edit, Request
from jupyter_memlens._fixes.no_grad import without_grad
from jupyter_memlens._fixes.safety import is_safe, objection_to_detaching
from jupyter_memlens._fixes.states import detach_states
from jupyter_memlens._fixes.stores.facts import SourceFacts
from jupyter_memlens._fixes.stores.held import find_store
from jupyter_memlens._recording.holdings import Holding, Store

PROPOSERS: tuple[Callable[[Request], Iterator[Edit]], ...] = (detach_states, detach_value, without_grad)
_IF_NO_LATER_BACKWARD = (
    "Make this edit only if no later code calls backward() on the stored values. After the edit, such a call would "
    "fail, or silently leave out their gradients."
)


def store_of(holding: Holding, facts: SourceFacts) -> Store | None:
    site = find_store(holding, facts)
    if site is None:
        return None
    store = Store(site.location, site.calls, site.observed, site.other_thread)
    if not holding.is_graph or site.place is None:
        return store
    uses = Uses(facts, site.place)
    store = replace(store, only_evaluates=bool(facts.traces) and not uses.may_train)
    if objection := objection_to_detaching(holding, uses):
        return replace(store, why_no_fix=objection)
    if holding.is_mostly_data:
        return store
    request = Request(holding, site, site.place, facts, uses)
    edits = (edit for propose in PROPOSERS for edit in propose(request) if is_safe(edit, request))
    edit = next(edits, None)
    if edit is None:
        return store
    are_whole = holding.is_whole or any(state.is_whole for state in edit.states)
    return replace(store, fix=replace(edit.fix, condition=_IF_NO_LATER_BACKWARD if are_whole else ""))
