"""The reports of `top` and `why`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from jupyter_memlens._heap.retention.freeing import statements_of
from jupyter_memlens._heap.retention.keepers import Keeper, KeeperSearch
from jupyter_memlens._heap.retention.owners import Owners
from jupyter_memlens._heap.retention.ranking import Ranking
from jupyter_memlens._heap.retention.reasons import hops_of
from jupyter_memlens._heap.retention.regions import Regions
from jupyter_memlens._heap.retention.remainder import ProcessTotals, remainder, unlisted
from jupyter_memlens._heap.retention.trails import Target
from jupyter_memlens._heap.retention.unnamed import LOST_WEIGHTS, unnamed_by_row
from jupyter_memlens._heap.roots import OUTSIDE
from jupyter_memlens._libraries.registry import release_statements
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._report.model import Finding, Hop, ReportData
from jupyter_memlens._units import format_bytes, plural

_MOST_KEEPERS = 40
_NEARLY_ALL = 0.99
_WORTH_TELLING = 0.05  # of an object, where its keeper cannot be named
_MOST_NAMED = 6


def top_report(regions: Regions, totals: ProcessTotals, *, in_notebook: bool) -> ReportData:
    ranking = Ranking(Owners(regions))
    findings = list(ranking.findings())
    held = ranking.totals()
    rest = unlisted(held, _by_device(findings), "smaller variables") + remainder(
        totals, held, regions, in_notebook=in_notebook
    )
    summary = f"Variables hold {format_bytes(held[HOST])} of this process's {format_bytes(totals.resident)}"
    for device, (_, reserved) in totals.devices.items():
        summary += f", and {format_bytes(held[device])} of its {format_bytes(reserved)} on {device}"
    summary = " ".join([f"{summary}.", *(finding.summary for finding in findings[:1])])
    return ReportData(kind="top", summary=summary, findings=findings, remainder=rest)


def variable_report(regions: Regions, position: int) -> ReportData:
    """`position` is that of the variable's member root."""
    name = regions.roots[position].name
    if not regions.entries[position]:
        return ReportData(kind="top", summary=_holds_nothing(name))
    ranking = Ranking(Owners(regions), position)
    findings = list(ranking.findings())
    held = ranking.totals()
    summary = " ".join([f"`{name}` holds {_sizes_text(held)}.", *(finding.summary for finding in findings[:1])])
    rest = unlisted(held, _by_device(findings), "smaller parts")
    return ReportData(kind="top", summary=summary, findings=findings, remainder=rest)


def why_report(regions: Regions, position: int) -> ReportData:
    """`position` is that of the object's member root, whose name is empty where the user gave none."""
    name = regions.roots[position].name
    if not regions.entries[position]:
        return ReportData(kind="why", title=name, summary=_holds_nothing(name or "this"))
    return _why_report(regions, regions.entries[position][0], name)


def why_unnamed_report(regions: Regions, missing: str) -> ReportData:
    """For a variable that has been deleted: about the largest object that is still kept, and has no name.

    ValueError with `missing` where there is none.
    """
    if regions.roots[0].name == LOST_WEIGHTS:
        return _why_report(regions, regions.entries[0][0], LOST_WEIGHTS)
    owners = Owners(regions)
    unnamed = unnamed_by_row(owners)
    for (row, _), size in owners.bytes_by_owners().most_common():
        if row in unnamed and size >= thresholds.NOTABLE:
            report = _why_report(regions, unnamed[row], "")
            report.summary = f"This is the largest object that no variable names any more. {report.summary}"
            return report
    raise ValueError(missing)


def _why_report(regions: Regions, region: int, name: str) -> ReportData:
    target = Target(regions, region)
    keepers = list(KeeperSearch(regions, target).keepers())
    findings = [_keeper_finding(keeper, regions) for keeper in keepers[:_MOST_KEEPERS]]
    name = name or next(
        (each.holder or "" for each, kept in zip(findings, keepers, strict=False) if kept.trail.ending == "object"), ""
    )
    own = next((keeper for keeper, each in zip(keepers, findings, strict=False) if each.holder == name), None)
    outside = target.kept_from(regions.held_outside)
    if _size(outside, regions) >= _WORTH_TELLING * target.size:
        findings.append(_outside_finding(outside, regions))
    findings.sort(key=lambda each: (each.holder != name, -each.kept_bytes))
    kept_by_others = outside.union(*(keeper.regions for keeper in keepers if keeper is not own))
    freed = target.size - _size(kept_by_others, regions)
    sizes = _sizes(target.regions(), regions)
    for_pools = [] if regions.outside_malloc.isdisjoint(target.regions()) else release_statements()
    statements = statements_of(keepers, regions.roots, for_pools)
    report = ReportData(kind="why", title=name, findings=findings, statements=statements)
    report.summary = _why_summary(name, sizes, own, freed, len(findings) - bool(own))
    report.notes += _note_on_what_is_left(keepers, regions)
    if len(keepers) > _MOST_KEEPERS:
        report.notes.append(f"The statements also drop {plural(len(keepers) - _MOST_KEEPERS, 'more reference')}.")
    if any(finding.holder == OUTSIDE for finding in findings) or any(
        keeper.root.kind == "library" for keeper in keepers
    ):
        report.notes.append("A library keeps it too, so look there for a way to close, clear or unregister it.")
    if any(device.startswith("cuda") for device in sizes):
        report.notes.append("torch keeps freed memory for later tensors. `torch.cuda.empty_cache()` returns it.")
    return report


def _holds_nothing(name: str) -> str:
    return f"`{name}` is a module, a library's class or a constant, and nothing that you delete would free it."


def _why_summary(name: str, sizes: Counter[str], own: Keeper | None, freed: int, others: int) -> str:
    if name == LOST_WEIGHTS:
        return f"{name.capitalize()} still take {_sizes_text(sizes)}, kept alive by {plural(others, 'reference')}."
    opening = f"{f'`{name}`' if name else 'It'} takes {_sizes_text(sizes)}"
    if own is None or not own.statement:
        others += bool(own)
        return (
            f"{opening}, kept alive by {plural(others, 'reference')}."
            if others
            else f"{opening}, and no variable keeps it."
        )
    if not others:
        return f"{opening}, and `{own.statement}` frees it: nothing else keeps it."
    share = "nothing" if freed < (1 - _NEARLY_ALL) * sizes.total() else format_bytes(freed)
    keep = "keeps" if others == 1 else "keep"
    references = plural(others, "other reference")
    return f"{opening}. `{own.statement}` alone frees {share}, because {references} {keep} it alive."


def _keeper_finding(keeper: Keeper, regions: Regions) -> Finding:
    sizes = _sizes(keeper.regions, regions)
    hops = hops_of(keeper, sizes.total(), regions.kinds)
    holder = "".join(hop.step for hop in hops if hop.step != ".<storage>")
    what = "the object" if keeper.trail.ending == "object" else f"{_sizes_text(sizes)} of its memory"
    return Finding(
        cause="graph" if keeper.trail.ending == "graph" else "objects",
        leak=False,
        summary=f"`{holder}` keeps {what}.",
        kept_bytes=sizes.total(),
        exact=not (regions.is_partial or regions.is_sampled),
        device=sizes.most_common(1)[0][0],
        holder=holder,
        path=hops,
        evidence=[hop.reason for hop in hops],
        advice=f"To free it: `{keeper.statement}`" if keeper.statement else "",
    )


def _outside_finding(kept: set[int], regions: Regions) -> Finding:
    sizes = _sizes(kept, regions)
    reason = "something that memlens cannot see refers to it"
    return Finding(
        cause="objects",
        leak=False,
        summary=f"{OUTSIDE.capitalize()} keeps {_sizes_text(sizes)} of it.",
        kept_bytes=sizes.total(),
        device=sizes.most_common(1)[0][0],
        holder=OUTSIDE,
        path=[Hop(OUTSIDE, "", 1, sizes.total(), reason)],
        evidence=[reason],
    )


def _note_on_what_is_left(keepers: list[Keeper], regions: Regions) -> list[str]:
    left = [keeper for keeper in keepers if not keeper.statement and keeper.root.kind != "library"]
    if not left:
        return []
    names = list(dict.fromkeys(f"`{keeper.root.name}`" for keeper in left))
    listed = ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED))
    staying = _sizes(set().union(*(keeper.regions for keeper in left)), regions)
    return [
        f"{_sizes_text(staying)} of it stays in use by {listed}. No statement here drops that, since it may be of use "
        "for something else. Delete it yourself if it is not."
    ]


def _size(some: Iterable[int], regions: Regions) -> int:
    return sum(regions.sizes[region] for region in some)


def _sizes(some: Iterable[int], regions: Regions) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for region in some:
        sizes[regions.devices.get(region, HOST)] += regions.sizes[region]
    return sizes


def _by_device(findings: list[Finding]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for finding in findings:
        sizes[finding.device] += finding.kept_bytes
    return sizes


def _sizes_text(sizes: Counter[str]) -> str:
    if set(sizes) <= {HOST}:
        return format_bytes(sizes[HOST])
    return " and ".join(
        f"{format_bytes(size)} on {'the host' if at == HOST else at}" for at, size in sizes.most_common()
    )
