"""scikit-learn: the nodes of a decision tree."""

from __future__ import annotations

from typing import Any

from jupyter_memlens._libraries.library import Insides, InsidesReader, Library
from jupyter_memlens._platform.runtime.objects import class_module, class_name

_NODE_BYTES = 64  # beside a float for each output and class


def _reader_for(cls: type) -> InsidesReader | None:
    return _inside_tree if (class_module(cls), class_name(cls)) == ("sklearn.tree._tree", "Tree") else None


def _inside_tree(tree: Any) -> Insides:
    return Insides(tree.capacity * (_NODE_BYTES + 8 * tree.n_outputs * tree.max_n_classes))


LIBRARY = Library("scikit-learn", _reader_for)
