"""Reference paths, from a variable to the memory."""

from __future__ import annotations

from typing import Literal, NamedTuple

# Names of roots that are no variable
PRINTED = "get_ipython().history_manager.outputs"  # where IPython 9 keeps all that cells have printed
LAST_TRACEBACK = "the last traceback"
FIGURES = "open figures"  # pyplot's registry
ITERATOR = "iter("  # how the name of a root begins that is a loop's own, and that no variable has

StepKind = Literal["global", "local", "module", "unowned", "attribute", "key", "index", "item", "keys", "inner"]


class Step(NamedTuple):
    """One reference on a path. "item" stands for any index or key, and "inner" for a reference that has no name."""

    kind: StepKind
    name: str = ""
    position: int = -1  # in a tuple, or among a record's fields
    scope: str = ""  # the function that has a local


Path = tuple[Step, ...]
ITEM = Step("item")


def overlap(one: Path, other: Path) -> bool:
    """One leads through the other."""
    shared = min(len(one), len(other))
    return one[:shared] == other[:shared]
