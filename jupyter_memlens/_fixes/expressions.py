"""The expression for the same value, of the same type, without its history."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from jupyter_memlens._recording.holdings import Leaf
from jupyter_memlens._source.syntax import called_name, drained_by

_TAKES_A_METHOD = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
_PLAIN_CONTAINERS = ("tuple", "list", "dict", "defaultdict", "OrderedDict")


@dataclass(frozen=True)
class Style:
    has_torch: bool
    may_copy: bool  # nothing changes the tensors after they are stored


def detached(text: str, node: ast.expr, leaves: list[Leaf], style: Style, *, may_be_number: bool = False) -> str | None:
    """`leaves` lead from the value to its tensors."""
    subject = text if isinstance(node, _TAKES_A_METHOD) else f"({text})"
    needs_copy = style.may_copy and any(leaf.pins_storage for leaf in leaves)
    method = ".detach().clone()" if needs_copy else ".detach()"
    depths = {len(leaf.steps) for leaf in leaves}
    if depths == {0} and not may_be_number:
        return subject + method
    if depths == {0} and isinstance(node, ast.Name):
        return f"({_if_tensor(text, method)})"
    containers = [leaf.types[len(leaf.types) - len(leaf.steps) - 1 : -1] for leaf in leaves]
    if depths == {1} and containers[0][0] in ("tuple", "list", "dict"):
        is_uniform = all(leaf.among_tensors for leaf in leaves)
        return _item_by_item(containers[0][0], f"v{method}" if is_uniform else _if_tensor("v", method), subject, node)
    if style.has_torch and all(name in _PLAIN_CONTAINERS for way in containers for name in way):
        return f"torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, {text})"
    return None


def _if_tensor(name: str, method: str) -> str:
    return f'{name}{method} if hasattr({name}, "detach") else {name}'


def _item_by_item(container: str, item: str, subject: str, node: ast.expr) -> str:
    if container == "dict":
        return f"{{k: {item} for k, v in {subject}.items()}}"
    if isinstance(node, ast.Call) and called_name(node) in ("list", "tuple") and (items := drained_by(node)):
        subject = ast.unparse(items)  # so that each is detached as it is made
    return f"tuple({item} for v in {subject})" if container == "tuple" else f"[{item} for v in {subject}]"
