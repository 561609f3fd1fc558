"""The references that IPython keeps beside the user's variables."""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping
from typing import Any

from jupyter_memlens._heap.roots import Root, Table, last_error, variables
from jupyter_memlens._recording.paths import PRINTED

_RELEASE = "%memlens release"
_RESULT = re.compile(r"_{1,3}|_\d+")
_INPUT = re.compile(r"_i{1,3}|_i\d+|_ih|_dh|_oh|In|Out|exit|quit|get_ipython|open")


def notebook_roots(shell: Any, namespace: Mapping[str, Any]) -> list[Root]:
    hidden = shell.user_ns_hidden
    results = _results(shell)
    own = {name for name, value in hidden.items() if name in namespace and namespace[name] is value}
    latest = {name for name in own if _RESULT.fullmatch(name) and id(namespace[name]) in results}
    for name in latest:
        results[id(namespace[name])].values.append(namespace[name])
    has_failed = getattr(shell.last_execution_result, "error_in_exec", None) is not None
    errors = [getattr(shell.InteractiveTB, "tb", None), shell.last_execution_result if has_failed else None]
    printed = printed_by_cell(shell)
    return [
        *variables(namespace, but=latest | set(filter(_INPUT.fullmatch, own))),
        *results.values(),
        last_error(errors, _RELEASE),
        Root("what cells have printed", "printed", list(printed.values()), _RELEASE, table=Table(PRINTED, printed)),
    ]


def printed_by_cell(shell: Any) -> dict[int, Any]:
    """What IPython 9 keeps of each cell's output."""
    return getattr(shell.history_manager, "outputs", {})


def _results(shell: Any) -> dict[int, Root]:
    """By the id of each value that a cell has shown. IPython keeps one under as many as seven names."""
    results: dict[int, Root] = {}
    table = Table("Out", shell.history_manager.output_hist)
    for number, value in list(table.container.items()):
        results.setdefault(id(value), Root(f"Out[{number}]", "result", [], _RELEASE, table=table)).values.append(value)
    hook = shell.displayhook
    copies = [("_", hook._), ("__", hook.__), ("___", hook.___)]
    copies += [(name, value) for name, value in shell.user_ns_hidden.items() if _RESULT.fullmatch(name)]
    for name, value in copies:
        results.setdefault(id(value), Root(name, "result", [], _RELEASE)).values.append(value)
    for value in (vars(builtins).get("_"), getattr(shell.last_execution_result, "result", None)):
        if id(value) in results:
            results[id(value)].values.append(value)
    return results
