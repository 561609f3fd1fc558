"""The one check that every edit passes. Only the run can show that an edit is safe; the source can only object."""

from __future__ import annotations

import ast

from jupyter_memlens._fixes.dataflow import Uses
from jupyter_memlens._fixes.edit import Edit, Request
from jupyter_memlens._fixes.stores.assignments import written_by
from jupyter_memlens._fixes.stores.late_fills import is_named_by_a_function, is_unfinished
from jupyter_memlens._fixes.stores.slicing import Origin
from jupyter_memlens._recording.holdings import BackwardUse, Holding
from jupyter_memlens._source.ownership import is_users

_MADE_ON_THE_SPOT = (ast.List, ast.Dict, ast.ListComp, ast.DictComp)
NEEDED = "A backward pass uses these tensors, so detaching them would change training."


def objection_to_detaching(holding: Holding, uses: Uses) -> str | None:
    """A sentence, unless the holder's tensors can do without their history."""
    usage = holding.usage
    if usage.backward is BackwardUse.POSSIBLE:
        return "A backward pass reaches these tensors after they were stored, so training may need them."
    if usage.needs_history:
        return NEEDED
    if holding.has_hooks:
        return "These tensors retain their gradient or have a hook, and detached ones would get no gradient."
    if not usage.saw_stores and not holding.is_whole:
        return "A backward pass has been through these graphs, and it may have used the stored tensors."
    if not _is_beyond_doubt(holding, uses) and uses.feeds_backward(holding):
        return "The code may pass these tensors to a backward pass, which would then miss their gradients."
    return None


def _is_beyond_doubt(holding: Holding, uses: Uses) -> bool:
    """One history that runs through a training loop: a backward pass at any time would have reached its start."""
    is_one_history = holding.new_items <= 0 and holding.path[0].kind != "local"
    return is_one_history and holding.usage.saw_stores and uses.has_seen_backward


def is_safe(edit: Edit, request: Request) -> bool:
    """For a holder that has met no objection itself."""
    uses = request.uses
    if not is_users(edit.filename) or (edit.stops_all_history and uses.may_train):
        return False
    served = {path for origin in edit.origins for path in origin.place.holders_served} - {request.holding.path}
    others = [*edit.states, *(graph for graph in request.facts.graphs if graph.path in served)]
    if any(objection_to_detaching(other, uses) for other in others):
        return False
    if any(state.usage.shares_containers for state in edit.states):
        return False
    return not any(_loses_later_items(origin, request) or _serves_training(origin, uses) for origin in edit.origins)


def _loses_later_items(origin: Origin, request: Request) -> bool:
    """A container is detached by copying it, and the copy misses whatever the original gets afterwards."""
    if not origin.steps:
        return False
    if request.site.is_filled_later or request.holding.usage.shares_containers:
        return True
    statement = origin.place.statement
    sources = request.facts.sources
    tree = sources[origin.place.filename].tree
    if is_unfinished(origin.expression, statement, tree):
        return True
    if not _copies_mutable(origin, request.holding) or isinstance(origin.expression, _MADE_ON_THE_SPOT):
        return False
    return not request.holding.usage.saw_stores or is_named_by_a_function(origin.expression, statement, tree, sources)


def _copies_mutable(origin: Origin, holding: Holding) -> bool:
    return any(name != "tuple" for leaf in holding.leaves for name in leaf.types[-len(origin.steps) - 1 : -1])


def _serves_training(origin: Origin, uses: Uses) -> bool:
    """The line also stores elsewhere. The source would show a use of an attribute, but not of any list handed in."""
    is_attribute = all(name.startswith(".") for name in written_by(origin.place.storing_statement))
    return origin.place.serves_unwatched and uses.may_train and not is_attribute
