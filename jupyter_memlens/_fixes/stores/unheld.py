"""Which line keeps memory that no variable holds."""

from __future__ import annotations

import ast

from jupyter_memlens._fixes.stores.facts import Site, SourceFacts
from jupyter_memlens._fixes.stores.held import seen_at
from jupyter_memlens._fixes.stores.lines import native_culprit, survivors
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.traces import Moment
from jupyter_memlens._source.syntax import called_name, calls_in, targets_of, variable_of


def find_unheld_store(unowned: list[Holding], facts: SourceFacts) -> Site | None:
    """For memory that no variable holds: the line that ties the knot, or else the one whose memory stays."""
    largest = max((holding.grown for holding in unowned), default=0)
    large = [holding for holding in unowned if holding.grown >= max(largest / 10, 100_000)]
    moment = (
        (_graph_knot(unowned, facts) if any(each.is_graph for each in large) else None)
        or (_escape(facts) if large else None)
        or native_culprit(facts.traces)
    )
    if moment is None:
        changes = [change for trace in facts.traces for change in survivors(trace, set())]
        moment = max(changes, key=lambda change: change.size).moment if changes else None
    return seen_at(moment, facts) if moment else None


def _graph_knot(unowned: list[Holding], facts: SourceFacts) -> Moment | None:
    attributes = {hop.step for holding in unowned for hop in holding.hops[1:2]}
    ran = [moment for trace in facts.traces for moment in trace.moments.values()]
    ranked = [
        (_rank_as_knot(statement, attributes), moment) for moment in ran for statement in facts.statements_of(moment)
    ]
    rank, moment = max(ranked, key=lambda pair: pair[0], default=(0, None))
    return moment if rank else None


def _rank_as_knot(statement: ast.stmt, attributes: set[str]) -> int:
    """The known ways to tie a graph to itself: an output on ctx, create_graph, and a hook that sees its tensor."""
    if any(variable_of(target) in attributes for target in targets_of(statement)):
        return 3
    calls = [] if hasattr(statement, "body") else calls_in(statement)
    if any(
        called_name(call) == "backward" and "create_graph" in {keyword.arg for keyword in call.keywords}
        for call in calls
    ):
        return 2
    return int(any(called_name(call) == "register_hook" for call in calls))


def _escape(facts: SourceFacts) -> Moment | None:
    """A plain assignment makes a reference that Python can see. A call or an indexed store may hand it to C."""
    for moment in (escape for trace in facts.traces for escape in trace.escapes):
        for statement in facts.statements_of(moment):
            is_indexed = any(isinstance(target, ast.Subscript) for target in targets_of(statement))
            is_simple = isinstance(statement, ast.Expr | ast.Assign)
            if is_indexed or (is_simple and isinstance(getattr(statement, "value", None), ast.Call)):
                return moment
    return None
