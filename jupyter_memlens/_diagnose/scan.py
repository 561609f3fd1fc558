"""From one look at the tensors with history to a report."""

from __future__ import annotations

from jupyter_memlens._diagnose.causes.graph import explain_graphs
from jupyter_memlens._diagnose.loop_memory import LINE_FROM_SOURCE
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import BackwardUse, Holding
from jupyter_memlens._recording.paths import PRINTED
from jupyter_memlens._report.model import Finding, ReportData, TensorGroup
from jupyter_memlens._units import format_bytes, plural

_MOST_FINDINGS = 12
_MOST_GROUPS = 500
_MOST_NAMED = 3


Pile = tuple[TensorGroup, Holding]


def diagnose_scan(found: list[Pile], pinned: dict[str, int]) -> ReportData:
    """The holdings of piles have their stores. `pinned` is what each part of the notebook's history keeps alive."""
    piles = [(group, holding) for group, holding in found if group.piles_up]
    leaks = sorted(map(_finding_of_alike, _alike(piles)), key=lambda finding: -finding.kept_bytes)
    in_history = [_kept_by_notebook(name, size) for name, size in pinned.items() if size > thresholds.NOISE]
    findings = leaks[:_MOST_FINDINGS] + sorted(in_history, key=lambda finding: -finding.kept_bytes)
    groups = [group for group, _ in found]
    report = ReportData(kind="scan", leak=bool(leaks), findings=findings, tensors=groups[:_MOST_GROUPS])
    report.summary = _all_clear(groups)
    if findings:
        report.cause = findings[0].cause
        report.summary = findings[0].summary
    if len(leaks) > 1:
        report.summary = f"{_total([group for group, _ in piles])} The largest part: {report.summary}"
    if rest := leaks[_MOST_FINDINGS:]:
        size = format_bytes(sum(finding.kept_bytes for finding in rest))
        report.notes.append(f"{plural(len(rest), 'smaller leak')}, {size} in all, are only in the table of tensors.")
    return report


def _alike(piles: list[Pile]) -> list[list[Pile]]:
    """Those whose tensors are of one kind, and were made by one kind of operation."""
    by_kind: dict[object, list[Pile]] = {}
    for group, holding in piles:
        kind = str(group.shape), group.dtype, group.device, group.grad_fn, group.count > 2
        by_kind.setdefault(kind, []).append((group, holding))
    return list(by_kind.values())


def _total(groups: list[TensorGroup]) -> str:
    at_least = "" if all(group.exact for group in groups) else "at least "
    size = format_bytes(sum(group.pinned_bytes for group in groups))
    tensors = plural(sum(group.count for group in groups), "tensor")
    return f"{tensors} in {len(groups):,} places keep {at_least}{size} of autograd graphs alive."


def _finding_of_alike(piles: list[Pile]) -> Finding:
    """The largest stands for them all. Each group gets its own edit."""
    finding, *others = [_pile(group, holding) for group, holding in piles]
    if not others:
        return finding
    groups = [group for group, _ in piles]
    names = ", ".join(f"`{other.holder}`" for other in others[:_MOST_NAMED])
    if len(others) > _MOST_NAMED:
        names += f" and {len(others) - _MOST_NAMED:,} more"
    finding.summary = _total(groups)
    finding.kept_bytes = sum(group.pinned_bytes for group in groups)
    finding.exact = all(group.exact for group in groups)
    finding.shared_with = [other.holder for other in others if other.holder]
    finding.evidence.insert(1, f"That is `{finding.holder}` alone. The same goes for {names}.")
    finding.advice += (
        f" Do the same in the other places: all {len(piles):,} together keep {format_bytes(finding.kept_bytes)}."
    )
    return finding


def _pile(group: TensorGroup, holding: Holding) -> Finding:
    size = ("" if group.exact else "at least ") + format_bytes(group.pinned_bytes)
    what = (
        f"{group.count:,} tensors with their autograd graphs"
        if group.count > 2
        else "the autograd graphs of many steps"
    )
    finding = Finding("graph", True, f"`{group.holder}` keeps {what}: {size}.", group.pinned_bytes, exact=group.exact)
    finding.device, finding.holder, finding.path, finding.saved = holding.device, group.holder, group.path, group.saved
    if holding.usage.backward is BackwardUse.UNKNOWN:
        finding.evidence.append("A scan cannot see whether a later backward pass needs them. Profiling the loop can.")
    if store := holding.store:
        finding.location, finding.calls = store.location, store.calls
        group.location, group.fix = store.location, store.fix
        if not store.observed:
            finding.evidence.append(LINE_FROM_SOURCE)
    return explain_graphs(finding, holding)


def _kept_by_notebook(name: str, size: int) -> Finding:
    is_output = name.startswith(("Out", "_", PRINTED))
    what = "earlier cells' output" if is_output else "the last error's traceback, with its frames' variables"
    finding = Finding("objects", False, f"IPython keeps {format_bytes(size)} alive through {what}.", size, holder=name)
    finding.advice = "`%memlens release` frees it."
    return finding


def _all_clear(groups: list[TensorGroup]) -> str:
    if not groups:
        return "No tensor keeps an autograd graph alive. To check for other kinds of leak, profile your loop."
    count = sum(group.count for group in groups)
    size = sum(group.pinned_bytes for group in groups)
    return (
        "No variable collects autograd graphs. The latest step's graph is alive as usual: "
        f"{format_bytes(size)}, kept by {plural(count, 'tensor')}."
    )
