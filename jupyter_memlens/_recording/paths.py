"""Reference paths, from a variable to the memory."""

from __future__ import annotations

from typing import Literal, NamedTuple

PRINTED = "get_ipython().history_manager.outputs"  # where IPython 9 keeps all that cells have printed
OF_LAST_ERROR = ("sys.last_value", "sys.last_traceback", "the last traceback")  # names of roots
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
