"""Following an autograd graph without making the process crash when the graph is freed.

torch frees a graph in a loop. From 2.13 on, though, nodes that Python has ever looked at are freed by recursion, and
about 2,000 of them on one path overflow a small stack. So now and then a node gets a link to its inputs, in its own
metadata. When the node goes, the link puts the inputs on a list, which a loop empties. They are freed in the same
statement as they would have been. No other module reads `next_functions`.

A plain tuple would leave that to CPython's trashcan, which on 3.13 lets the recursion fill over 1 MB of stack.
"""

from __future__ import annotations

import _thread
from itertools import chain, repeat
from operator import attrgetter, itemgetter, methodcaller, not_
from typing import Any

from jupyter_memlens._platform.runtime import torch_version
from jupyter_memlens._platform.runtime.tensors import TensorReader

# Autograd numbers its nodes in order. Edges from one stretch of numbers into another are linked, whichever walk meets
# them, so no path has more than a stretch of nodes without a link.
_STRETCH = 64
_KEY = "memlens"

# The finaliser is made of C parts, since Python code in a finaliser would swallow an interrupt. In Python it is:
#
#     while inputs:
#         _waiting.append(inputs.pop())
#     if _emptying.acquire(False):  # otherwise the loop below is running further up the stack
#         while _waiting:
#             _waiting.clear()
#         _emptying.release()
_waiting: list[Any] = []
_emptying = _thread.allocate_lock()
_after_each_clearing = map(itemgetter(1), zip(map(list.clear, repeat(_waiting)), repeat(_waiting), strict=False))
_empty_and_release = zip(filter(not_, _after_each_clearing), iter(_emptying.release, ...), strict=False).__next__
_actions = map({True: _empty_and_release, False: int}.get, map(_emptying.acquire, repeat(False)))
_emptyings = map(methodcaller("__call__"), _actions)


class _Link:
    """Keeps some inputs of a node until the node is freed, and then has the loop free them."""

    __slots__ = ("release",)
    __del__ = property(attrgetter("release"))

    def __init__(self, inputs: list[Any]) -> None:
        moves = map(_waiting.append, map(list.pop, repeat(inputs, len(inputs))))
        self.release = chain(filter(None, moves), _emptyings).__next__


def start_of_walk(tensor: Any) -> Any:
    """A tensor's `grad_fn`, or None, for a caller that goes on through `edges_of`."""
    return None if torch_version.is_too_old() else TensorReader().field(tensor, "grad_fn")


def node_of(tensor: Any) -> Any:
    """The same for a caller that looks no further. No walk will come to a link below it, so it gets one itself."""
    node = start_of_walk(tensor)
    if node is not None:
        _link(node, [child for child, _ in node.next_functions if child is not None and not is_leaf(child)])
    return node


def number_of_node(tensor: Any) -> int:
    """The running number of a tensor's `grad_fn`, which is higher the later it was made; -1 where it has none."""
    node = node_of(tensor)
    return -1 if node is None else int(node._sequence_nr())


def edges_of(node: Any) -> list[tuple[Any, int]]:
    """A node's `next_functions`, without the absent ones."""
    edges = [edge for edge in node.next_functions if edge[0] is not None]
    stretch = node._sequence_nr() // _STRETCH
    _link(node, [child for child, _ in edges if not is_leaf(child) and child._sequence_nr() // _STRETCH != stretch])
    return edges


def _link(node: Any, inputs: list[Any]) -> None:
    if inputs and _KEY not in node.metadata:
        node.metadata[_KEY] = _Link(inputs)


def is_leaf(node: Any) -> bool:
    """Whether the node gives a tensor its gradient, and so has no inputs."""
    return type(node).__name__ == "AccumulateGrad"
