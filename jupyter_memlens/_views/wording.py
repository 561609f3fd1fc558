"""The words that the views put around a report's own."""

from __future__ import annotations

import re
import textwrap

from jupyter_memlens._report.limit_names import within_limit
from jupyter_memlens._report.model import Finding, Fix, Line, Location, ReportData
from jupyter_memlens._units import format_bytes, format_seconds, plural

# Controls, lone surrogates, and the invisible characters that can reorder or hide source text. Emoji and some scripts
# need the two joiners, so those are let through where no ASCII character is beside them.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff]"
    "|(?<![^\x00-\x7f])[\u200c\u200d]|[\u200c\u200d](?![^\x00-\x7f])"
)
STATES = {
    "running": "still running",
    "finished": "finished",
    "error": "ended in an error",
    "interrupted": "interrupted",
    "limit": "stopped at the limit",
    "out-of-memory": "ran out of memory",
    "killed": "killed",
}
_ENDINGS = {
    "error": "The run ended in an error",
    "interrupted": "The run was interrupted",
    "limit": "The run was stopped at its limit",
    "out-of-memory": "The run ran out of memory",
    "killed": "The process was killed",
}
_KINDS = {"comparison": "COMPARISON", "top": "TOP", "why": "WHY", "cells": "CELLS"}
_PLACES = dict.fromkeys(("graph", "objects", "bounded", "workers"), "stored at") | {"input-size": "peak at"}


def printable(text: str) -> str:
    """One line with nothing that a terminal or a browser would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _is_only_informing(data: ReportData) -> bool:
    return data.kind == "comparison" or (data.kind in _KINDS and not data.leak)


def _is_one_step(data: ReportData) -> bool:
    """It was run for its anatomy, and is too short for a verdict."""
    return bool(data.anatomy) and data.leak is None and data.status not in ("running", "limit", "out-of-memory")


def _has_no_loop(data: ReportData) -> bool:
    """Its answer is what each statement kept, and no verdict."""
    return (data.kind, data.status, data.leak, data.loop, data.iterations) == ("run", "finished", None, None, 0)


def label(data: ReportData) -> str:
    if _is_only_informing(data):
        return _KINDS[data.kind]
    if data.status == "running":
        return {True: "LEAK SO FAR", False: "NO LEAK SO FAR", None: "WATCHING"}[data.leak]
    if data.status == "out-of-memory" and not data.leak:
        return "OUT OF MEMORY"
    if data.status == "limit" and not data.leak:
        return "LIMIT REACHED"
    if _is_one_step(data):
        return "ONE STEP"
    if _has_no_loop(data):
        return "NO LOOP"
    if data.kind == "scan" and not data.leak:
        return "SCAN" if data.leak is None else "NO GRAPH LEAK"
    if data.leak is None:
        return "NOT ENOUGH EVIDENCE"
    return "LEAK" if data.leak else "NOT A LEAK"


def tone(data: ReportData) -> str:
    if _is_only_informing(data) or _is_one_step(data) or _has_no_loop(data):
        return "info"
    if data.status in ("limit", "out-of-memory"):
        return "leak"
    return {True: "leak", False: "fine", None: "unknown"}[data.leak]


def ending(data: ReportData) -> str:
    """Which run it is, where that needs saying, and why it ended early."""
    return " ".join(filter(None, [data.introduction, _early_end(data)]))


def _early_end(data: ReportData) -> str:
    if data.ending and data.status in ("limit", "killed"):  # these are our own words, and say it all
        text = data.ending.removeprefix("MemoryLimitExceeded: ")
        return text[:1].upper() + text[1:]
    if data.status in ("running", "finished"):
        return data.ending or ""
    if data.out_of_memory:  # the summary has torch's figures, and its traceback has its words
        return ""
    detail = (data.ending or "").removeprefix("KeyboardInterrupt").removeprefix("Terminated: ")
    return f"{_ENDINGS[data.status]}{': ' if detail else ''}{detail.removesuffix('.')}."


def outlook(data: ReportData) -> str:
    """The forecast, unless all it could say is that there is room, as the figures do."""
    ahead = data.forecast
    if ahead is None or data.status in ("limit", "out-of-memory", "killed"):  # what it foretold has happened
        return ""
    roomy = ahead.headroom_bytes > ahead.limit_bytes / 5
    return "" if roomy and ahead.seconds_left is None and ahead.iterations_left is None else ahead.summary


def figures(data: ReportData) -> list[tuple[str, str]]:
    """How far a run got and what it took, as values and their names."""
    if data.kind != "run":
        return []
    pairs = []
    if data.iterations or data.loop:
        pairs.append(_progress(data))
    if data.bytes_per_iteration and data.leak is not False:  # beside NOT A LEAK, a rate reads as a leak
        pairs.append((format_bytes(data.bytes_per_iteration, signed=True), "per iteration"))
    if data.peak_bytes:
        pairs.append((format_bytes(data.peak_bytes), "peak RAM of the whole process"))
    if data.forecast and data.status in ("running", "finished") and not outlook(data):
        when = "" if data.status == "running" else " at the end"
        pairs.append((format_bytes(data.forecast.headroom_bytes), f"left {within_limit(data.forecast.limit)}{when}"))
    return [*pairs, (format_seconds(data.seconds), "elapsed")]


def _progress(data: ReportData) -> tuple[str, str]:
    if not data.counted_all:
        return f"{data.iterations:,}", "or more iterations"
    if data.total_iterations and data.total_iterations > data.iterations:
        return f"{data.iterations:,}", f"of {plural(data.total_iterations, 'iteration')}"
    return f"{data.iterations:,}", "iteration" if data.iterations == 1 else "iterations"


def run_name(run: ReportData, index: int) -> str:
    return run.name or run.title or f"run {index + 1}"


def split_findings(data: ReportData) -> tuple[list[Finding], list[Finding]]:
    """The findings to explain in full, and those that get a remark."""
    if data.kind in ("top", "why"):  # theirs are drawn as a breakdown and as keepers
        return [], []
    if data.kind == "comparison" and not data.leak:  # the later run's own verdict is shown, and says enough
        return [], []
    rest = data.findings[1:]
    return data.findings[:1] + [f for f in rest if f.leak], [f for f in rest if not f.leak]


def place_label(finding: Finding) -> str:
    return _PLACES.get(finding.cause, "made at" if finding.leak else "seen at")


def own_cell(data: ReportData) -> str:
    """The file whose lines are called "cell line 5", or nothing."""
    return data.title if data.kind == "run" and data.title.startswith("In[") else ""


def place(where: Location | Fix | Line, data: ReportData) -> str:
    if where.file and where.file == own_cell(data):
        return f"cell line {where.line}"
    return f"{where.file}:{where.line}"


def diff(fix: Fix) -> list[str]:
    """The edit as lines marked - and +, less the indentation that they all share."""
    old, new = (text.removesuffix("\n").split("\n") if text else [] for text in (fix.old, fix.new))
    lines = textwrap.dedent("\n".join(old + new)).split("\n")
    return [f"{'-' if index < len(old) else '+'} {line}" for index, line in enumerate(lines)]


def size(size_bytes: float, exact: bool) -> str:
    return f"{'' if exact else 'at least '}{format_bytes(size_bytes)}"


def held(finding: Finding) -> str:
    """What the holder holds."""
    if not finding.kept_bytes:
        return ""
    others = f"and {len(finding.shared_with):,} like it: " if finding.shared_with else ""
    key = " ([*] stands for every item)" if "[*]" in (finding.holder or "") else ""
    return f"{others}{'' if finding.exact else 'about '}{format_bytes(finding.kept_bytes)}{key}"
