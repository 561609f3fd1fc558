"""Reference paths as the user would type them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from jupyter_memlens._heap.tree import Node
from jupyter_memlens._platform.runtime.tensors import MODULE_TABLES
from jupyter_memlens._recording.paths import Path, Step
from jupyter_memlens._report.model import Hop
from jupyter_memlens._source.privacy import key_text

_PANDAS_INSIDES = ("_mgr", "blocks", "values", "base", "_ndarray")
_MOST_ALTERNATIVES = 4


def step_text(step: Step) -> str:
    match step.kind:
        case "attribute":
            return f".{step.name}"
        case "key":
            return f"[{key_text(step.name)}]"
        case "index":
            return f"[{step.position}]"
        case "item":
            return "[*]"
        case "keys":
            return ".keys()"
        case "inner":
            return f".<{step.name}>"
        case "unowned":
            return f"<{step.name}>"
    return step.name


def path_text(*paths: Path) -> str:
    """Several paths that differ in one key or index are shown as one: `scores['rmse' | 'mae'][*]`."""
    spelled = [_spelled(path) for path in paths]
    columns = [list(dict.fromkeys(column)) for column in zip(*spelled, strict=False)]
    differing = [column for column in columns if len(column) > 1]
    if len(set(map(len, spelled))) > 1 or len(differing) > 1:
        columns = [[part] for part in spelled[0]]
    root = paths[0][0]
    return "".join(map(_alternatives, columns)) + (f" in {root.scope}()" if root.kind == "local" else "")


def shared_start(paths: Sequence[Path]) -> Path:
    """The first steps, as far as all the paths have the same."""
    columns = takewhile(lambda steps: len(set(steps)) == 1, zip(*paths, strict=False))
    return tuple(steps[0] for steps in columns)


def shared_text(paths: Sequence[Path]) -> str:
    """One name for several paths from one variable: all of them where they differ in one step, or else their start."""
    together = path_text(*sorted(paths))
    if together != path_text(min(paths)):
        return together
    start = shared_start(paths)
    return path_text(start[:-1] if start[-1].name in MODULE_TABLES else start)


def _alternatives(parts: list[str]) -> str:
    if len(parts) == 1:
        return parts[0]
    if not all(part.startswith("[") for part in parts):
        return f".({' | '.join(part.lstrip('.') for part in parts[:_MOST_ALTERNATIVES])})"
    return "[*]" if len(parts) > _MOST_ALTERNATIVES else f"[{' | '.join(part[1:-1] for part in parts)}]"


def _spelled(path: Path) -> list[str]:
    parts: list[str] = []
    in_pandas = False
    for before, step in zip((None, *path), path, strict=False):
        in_pandas = step.name == "_mgr" or (
            in_pandas and (step.name in _PANDAS_INSIDES or (before is not None and before.name == "blocks"))
        )
        if before and before.name in MODULE_TABLES and step.kind == "key":
            parts[-1] = f"[{step.name}]" if step.name.isdigit() else f".{step.name}"
        elif not in_pandas:
            parts.append(step_text(step))
    return parts


def hops_of(trail: Sequence[Node], of_graphs: bool) -> list[Hop]:
    return [
        Hop(
            step_text(node.step),
            node.type_name,
            max(1, node.count),
            node.total.graph_size if of_graphs else node.total.size,
        )
        for node in trail
    ]
