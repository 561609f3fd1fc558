"""Growth inside objects that cannot be sized, such as those of a library written in C."""

from __future__ import annotations

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._recording.holdings import Holding

_FEWEST_NEW_ITEMS = 3


def opaque_holder(attribution: Attribution) -> Holding | None:
    """The holder that the unexplained growth is put down to: the only one that gains objects which cannot be sized.

    With several, nothing tells how the growth divides, so none is named. The balance keeps it as unexplained anyway.
    """
    if attribution.grown(attribution.unowned) >= attribution.unexplained / 3:
        return None
    graphs = [holding for holding in attribution.graphs if holding.unsized]
    lasting = [holding for holding in graphs if not holding.temporary] or graphs
    if lasting:  # they are parts of one history
        return max(lasting, key=lambda holding: holding.grown)
    objects = [holding for holding in attribution.objects if holding.unsized and holding.new_items >= _FEWEST_NEW_ITEMS]
    return objects[0] if len(objects) == 1 else None


def hidden_in(holding: Holding, attribution: Attribution) -> float:
    """The growth that is taken to lie inside a holder's objects."""
    return attribution.unexplained if holding is opaque_holder(attribution) else 0
