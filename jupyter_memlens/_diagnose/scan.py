"""From one look at the tensors with history to a report."""

from __future__ import annotations

from jupyter_memlens._diagnose.causes.graph import explain_graphs
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import BackwardUse, Holding
from jupyter_memlens._recording.paths import PRINTED
from jupyter_memlens._report.model import Finding, ReportData, TensorGroup
from jupyter_memlens._units import format_bytes, plural

_MOST_FINDINGS = 12
_MOST_GROUPS = 500


def diagnose_scan(found: list[tuple[TensorGroup, Holding]], pinned: dict[str, int]) -> ReportData:
    """The holdings of piles have their stores. `pinned` is what each part of the notebook's history keeps alive."""
    piles = [(group, holding) for group, holding in found if group.piles_up][:_MOST_FINDINGS]
    findings = [_pile(group, holding) for group, holding in piles]
    findings += [_kept_by_notebook(name, size) for name, size in pinned.items() if size > thresholds.NOISE]
    findings.sort(key=lambda finding: (not finding.leak, -finding.kept_bytes))
    groups = [group for group, _ in found]
    return ReportData(
        kind="scan",
        leak=any(finding.leak for finding in findings),
        cause=findings[0].cause if findings else "none",
        summary=findings[0].summary if findings else _all_clear(groups),
        findings=findings,
        tensors=groups[:_MOST_GROUPS],
    )


def _pile(group: TensorGroup, holding: Holding) -> Finding:
    size = ("" if group.exact else "at least ") + format_bytes(group.pinned_bytes)
    what = f"{group.count:,} tensors with their autograd graphs" if group.count > 2 else "the history of many steps"
    finding = Finding("graph", True, f"`{group.holder}` keeps {what}: {size}.", group.pinned_bytes, exact=group.exact)
    finding.device, finding.holder, finding.path, finding.saved = holding.device, group.holder, group.path, group.saved
    if holding.usage.backward is BackwardUse.UNKNOWN:
        finding.evidence.append("One look cannot see growth or a later backward pass. %%memlens on the loop can.")
    if store := holding.store:
        finding.location, finding.calls = store.location, store.calls
        group.location, group.fix = store.location, store.fix
        if not store.observed:
            finding.evidence.append("The storing line was read from the source, not seen running.")
    return explain_graphs(finding, holding)


def _kept_by_notebook(name: str, size: int) -> Finding:
    is_output = name.startswith(("Out", "_", PRINTED))
    what = "earlier cells' output" if is_output else "the last error's traceback, with its frames' variables"
    finding = Finding("objects", False, f"IPython keeps {format_bytes(size)} alive through {what}.", size, holder=name)
    finding.advice = "%memlens release frees it."
    return finding


def _all_clear(groups: list[TensorGroup]) -> str:
    if not groups:
        return "No tensor carries grad history."
    count = sum(group.count for group in groups)
    size = sum(group.pinned_bytes for group in groups)
    return f"No variable holds a pile of graphs. History is kept by {plural(count, 'tensor')}: {format_bytes(size)}."
