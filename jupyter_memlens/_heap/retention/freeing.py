"""The statements of `why` in the order in which to run them, and what is said of all that they drop or leave."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jupyter_memlens._heap.retention.keepers import LOOP_VARIABLE, Keeper
from jupyter_memlens._heap.roots import Root
from jupyter_memlens._recording.paths import LAST_TRACEBACK

_COLLECT = "import gc; gc.collect();"  # without the semicolon, a notebook would show the count


def statements_of(keepers: list[Keeper], roots: Sequence[Root], for_pools: list[str]) -> list[str]:
    """Entries go before the variables that lead to them. `for_pools` are those that return the freed memory.

    Models and optimizers have cycles, hence the collection. A magic comes last, since it says how much it has freed.
    """
    acting = [keeper for keeper in keepers if keeper.statement]
    if not acting:
        return []
    modules = [keeper.root.name.rpartition(".")[0] for keeper in acting if keeper.root.kind == "module"]
    statements = [f"import {module}" for module in dict.fromkeys(modules)]
    names = []
    ending = [_COLLECT, *for_pools]
    for statement in dict.fromkeys(keeper.statement for keeper in acting):
        if statement.removeprefix("del ").isidentifier():
            names.append(statement.removeprefix("del "))
        elif statement.startswith("%"):  # it collects, and releases the pools
            ending = [*_comment_on(statement, acting, roots), statement]
        else:
            statements += [*_comment_on(statement, acting, roots), statement]
    if any(LOOP_VARIABLE in statement for statement in statements):
        names.append(LOOP_VARIABLE)
    if names:
        statements.append(f"del {', '.join(names)}")
    return statements + ending


def _comment_on(statement: str, acting: list[Keeper], roots: Sequence[Root]) -> Iterator[str]:
    """A comment that lists what else a statement drops. It goes along wherever the statements are pasted."""
    shown = {keeper.root.name for keeper in acting}
    others = [root.name for root in roots if root.statement == statement and root.name not in shown and _is_lost(root)]
    if others:
        yield f"# The next line also drops {', '.join(others)}."
    for keeper in acting:
        if keeper.statement == statement and keeper.root.kind == "figure":
            yield f"# The next line closes {keeper.root.name}, with all that is drawn in it."


def _is_lost(root: Root) -> bool:
    """Whether it has anything. IPython's `_` is only another name of a result, or an empty string."""
    return bool(root.values) and (root.name.startswith("Out") or root.name == LAST_TRACEBACK or root.kind == "printed")
