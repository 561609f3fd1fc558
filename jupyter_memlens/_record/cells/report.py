"""What is said of watched cells: one line after a cell where it matters, and the report of `cells`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from jupyter_memlens._diagnose.balance import FREE, GARBAGE, make_balance
from jupyter_memlens._fixes.fixing import store_of
from jupyter_memlens._fixes.stores.facts import SourceFacts
from jupyter_memlens._record.cells.history import CellRecord
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import FIGURES
from jupyter_memlens._recording.readings import HOST, Headroom
from jupyter_memlens._report.limit_names import within_limit
from jupyter_memlens._report.model import Balance, CellMemory, Finding, Part, ReportData
from jupyter_memlens._source.files import Sources
from jupyter_memlens._units import MB, format_bytes, plural

_A_LOT = 100 * MB
_A_LOT_OF_THE_KERNEL = 0.05
_NEAR = 0.1  # of the limit, left
_NOTICEABLE = 10 * MB  # what a cell must keep for the limit to be mentioned again
_WORTH_A_ROW = MB
_MOST_NAMED = 3
_NEARLY_ALL = 0.9


def remark_on(record: CellRecord, used: int, headroom: Headroom) -> str:
    """Nothing, unless it matters."""
    run = record.latest
    sentences = []
    kept = run.kept.total()
    if record.is_piling_up:
        sentences.append(f"each run of this cell {_pile_text(record)}. See %memlens cells.")
    is_near = headroom.size < _NEAR * (used + headroom.size) and kept >= _NOTICEABLE
    wanted = run.names.total() if run.has_imported else kept  # nobody needs telling that torch is large
    if not sentences and (is_near or min(kept, wanted) >= max(_A_LOT, _A_LOT_OF_THE_KERNEL * used)):
        sentences.append(f"this cell kept {_sizes_text(_as_named(run.kept, run.names))}{_names_text(run.names, kept)}.")
    if is_near:
        left = format_bytes(max(0, headroom.size))
        sentences.append(f"Only {left} is left {within_limit(headroom.limit)}. See %memlens top.")
    return f"memlens: {' '.join(sentences)}" if sentences else ""


def _pile_text(record: CellRecord) -> str:
    streak = record.streak
    where = f"in `{_holder(streak.holding)}`" if streak.holding else "that no variable holds"
    each = format_bytes(streak.kept / streak.runs)
    what = " of autograd graphs" if streak.holding and streak.holding.is_graph else ""
    return f"keeps another {each}{what} {where}: {format_bytes(streak.kept)} after {plural(streak.runs, 'run')}"


def _holder(holding: Holding) -> str:
    return FIGURES if holding.path[0].name == FIGURES else holding.holder


def _as_named(kept: Counter[str], names: Counter[str]) -> Counter[str]:
    """The variables' own size where that is all of it but noise, so that `top` later gives the same figure."""
    if abs(kept.total() - names.total()) < thresholds.NOISE and len(+kept) == 1:
        return Counter(dict.fromkeys(+kept, names.total()))
    return kept


def _sizes_text(sizes: Counter[str]) -> str:
    large = [(device, size) for device, size in sizes.most_common() if size >= _WORTH_A_ROW]
    return " and ".join(format_bytes(size) + f" on {device}" * (device != HOST) for device, size in large)


def _names_text(names: Counter[str], kept: int) -> str:
    largest = names.most_common(_MOST_NAMED)
    if not largest:
        return ", and no variable holds it"
    if largest[0][1] >= _NEARLY_ALL * kept:
        return f", in `{largest[0][0]}`"
    return ": " + ", ".join(f"{format_bytes(size)} in `{name}`" for name, size in largest)


def cells_report(records: Iterable[CellRecord], sources: Sources) -> ReportData:
    records = sorted(records, key=lambda record: -record.kept.total())
    findings = [_pile_finding(record, sources) for record in records if record.is_piling_up]
    findings.sort(key=lambda each: (not each.leak, -each.kept_bytes))
    report = ReportData(kind="cells", title="cells", findings=findings)
    report.cells = [row for record in records for row in _rows(record)]
    report.balance = _balances(records)
    if findings:
        top = findings[0]
        report.leak, report.cause, report.summary = top.leak or None, top.cause, top.summary
        report.bytes_per_iteration = top.bytes_per_iteration
        return report
    runs = sum(record.runs for record in records)
    total = sum(record.kept.total() for record in records)
    report.leak = False
    report.summary = (
        f"No cell keeps more memory each time you rerun it. Memory changed by {format_bytes(total, signed=True)} in "
        f"{plural(runs, 'run')} of {plural(len(records), 'cell')}."
    )
    return report


def _balances(records: list[CellRecord]) -> list[Balance]:
    """Of all the cells together."""
    balances = []
    for device in dict.fromkeys(device for record in records for device in record.grown):
        held: Counter[str] = Counter()
        for record in records:
            rows = [row for row in _rows(record) if row.device == device]
            held.update({part.name: part.kept_bytes for row in rows for part in row.parts})
        others = {
            GARBAGE: sum(record.garbage[device] for record in records),
            FREE: sum(record.free[device] for record in records),
        }
        balances.append(make_balance(device, sum(record.grown[device] for record in records), held, others))
    return balances


def _rows(record: CellRecord) -> Iterable[CellMemory]:
    run = record.latest
    fullest = max(record.kept, key=record.kept.__getitem__)
    for device, kept in record.kept.items():
        if max(abs(kept), record.peaks[device]) >= _WORTH_A_ROW:
            names = record.names.most_common() if device == fullest else []
            parts = [Part(name, min(size, kept), device=device) for name, size in names if kept >= _WORTH_A_ROW]
            held = Counter({part.name: part.kept_bytes for part in parts})
            others = {GARBAGE: record.garbage[device], FREE: record.free[device]}
            balance = [make_balance(device, record.grown[device], held, others)]
            parts = [_marked_if_freed(part, record) for part in parts]
            yield CellMemory(run.label, run.first_line, record.runs, device, kept, record.peaks[device], parts, balance)


def _marked_if_freed(part: Part, record: CellRecord) -> Part:
    return replace(part, detail="freed by a later cell") if part.name in record.freed_names else part


def _pile_finding(record: CellRecord, sources: Sources) -> Finding:
    streak = record.streak
    label = record.latest.label
    finding = Finding("none", False, f"Each run of cell {label} {_pile_text(record)}.", streak.kept)
    finding.bytes_per_iteration = streak.kept / streak.runs
    if streak.holding is None:
        finding.evidence = ["No variable grew with it, and `gc.collect()` did not free it."]
        finding.advice = "To look inside libraries too, run the cell's code in a loop under `%%memlens`."
        return finding
    holding = streak.holding
    filename = next((name for name, other in sources.cells().items() if other == label), "")
    store = store_of(holding, SourceFacts(sources, filename, runs_again=True))
    finding.cause, finding.leak = "graph" if holding.is_graph else "objects", True
    finding.holder, finding.device, finding.path = _holder(holding), holding.device, list(holding.hops)
    finding.location = store.location if store else None
    finding.evidence = [f"It grew with each of the cell's last {plural(streak.runs, 'run')}."]
    finding.advice = _advice(holding.path[0].name)
    if holding.is_graph and not holding.is_mostly_data:
        finding.evidence.append(
            "Nearly all of it is the autograd graphs of tensors that were stored without detaching."
        )
        finding.advice = (
            "Unless a backward pass needs them later, store the values with `.detach()` or `.item()`. "
            "Put `%%memlens` on the cell to have that checked, and to get the edit."
        )
    return finding


def _advice(name: str) -> str:
    if name == "Out":
        return "IPython keeps every value that a cell shows. End the line with `;`, and run `%memlens release`."
    if name == FIGURES:
        return "pyplot keeps a figure until it is closed. Call `plt.close(fig)` once it is shown or saved."
    if not name.isidentifier():
        return "`%memlens top` shows what keeps it, and how to let it go."
    return f"If you only want the latest run's values, create or clear `{name}` at the top of this same cell."
