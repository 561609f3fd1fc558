"""The leak cases of tests/cases, and the checks that its README describes."""

from __future__ import annotations

import math
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.kernel import CellError, Json, Kernel

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDER = Path(__file__).parent.parent / "cases"
SIZE_TOLERANCE = 0.25
LEFT_AFTER_FIX = 0.25

HEAP_IN_USE = "(__import__('gc').collect(), sum(__import__('psutil').heap_info()))[1]"
WEIGHTS = (
    "[float(p.detach().double().sum()) for _, m in sorted(globals().items())"
    " if issubclass(type(m), __import__('torch').nn.Module) for p in m.parameters()]"
)


@dataclass(frozen=True)
class Case:
    sources: dict[str, str]  # "setup", "cell", "after", and each module by file name
    expect: Json
    fix: Json | None = None

    @classmethod
    def named(cls, name: str) -> Case:
        data = tomllib.loads((FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
        sources = {
            "setup": data["setup"],
            "cell": data["cell"],
            "after": data.get("after", ""),
            **data.get("files", {}),
        }
        return cls(sources, data["expect"], data.get("fix"))

    @property
    def files(self) -> dict[str, str]:
        return {name: text for name, text in self.sources.items() if name.endswith(".py")}

    @property
    def libraries(self) -> set[str]:
        """The third-party packages that it imports."""
        imported = re.findall(r"^\s*(?:import|from) (\w+)", "\n".join(self.sources.values()), re.MULTILINE)
        return set(imported) - sys.stdlib_module_names - {Path(name).stem for name in self.files}

    def edited(self, fix: Json) -> Case:
        """The case with a fix applied. Where `old` occurs twice, the occurrence nearest to the fix's line wins."""
        old, places = fix["old"], []
        for name, text in self.sources.items():
            for match in re.finditer(re.escape(old), text):
                line = text.count("\n", 0, match.start()) + 1 + (name == "cell")  # the magic is the cell's line 1
                places.append((abs(line - fix.get("line", 0)), name, match.start()))
        if not places:
            raise CellError(f"the fix's old text is not in the source: {old!r}")
        _, name, at = min(places)
        text = self.sources[name]
        return Case(self.sources | {name: text[:at] + fix["new"] + text[at + len(old) :]}, self.expect)

    def profile(self, weights: bool = False, env: dict[str, str] | None = None) -> tuple[Json, list[float]]:
        """The report from a fresh kernel, and the final model weights where they are asked for."""
        with Kernel(self.files, env) as kernel:
            kernel.run("%load_ext jupyter_memlens")
            kernel.run(self.sources["setup"])
            report = kernel.profile(self.sources["cell"])
            kernel.run(self.sources["after"])
            return report, kernel.value(WEIGHTS) if weights else []

    def run_plain(self) -> tuple[int, list[float]]:
        """Heap growth and final model weights of a run with no profiler loaded."""
        with Kernel(self.files) as kernel:
            kernel.run(self.sources["setup"])
            before = kernel.value(HEAP_IN_USE)
            kernel.run(self.sources["cell"])
            growth = kernel.value(HEAP_IN_USE) - before
            kernel.run(self.sources["after"])
            return growth, kernel.value(WEIGHTS)


def runnable_case(name: str) -> Case:
    """The case, or a skipped test where one of its libraries is missing."""
    case = Case.named(name)
    for library in case.libraries:
        pytest.importorskip(library)
    return case


def case_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def faults(case: Case) -> dict[str, str]:
    """What went wrong, by the name of the check; empty where the diagnosis is wholly right."""
    needs_fix = case.expect.get("edit", case.expect["cause"] == "graph" and "holder" in case.expect)
    report, weights = case.profile(weights="torch" in case.libraries)
    found, fix = report_faults(report, case.expect), _top_finding(report).get("fix")
    if needs_fix or fix:
        found["fix"] = _fix_fault(case, fix, weights)
    if case.expect["leak"] and case.fix:
        twin, _ = case.edited(case.fix).profile()
        found["twin"] = None if twin["leak"] is False else f"the fixed code got leak={twin['leak']}, {twin['cause']}"
    return {check: fault for check, fault in found.items() if fault}


def report_faults(report: Json, expect: Json) -> dict[str, str]:
    """The same for the checks that need nothing but the report."""
    top, found = _top_finding(report), {}
    for key in ("leak", "cause", "iterations"):
        if key in expect and report[key] != expect[key]:
            found[key] = f"got {report[key]!r}"
    for key, text in {"holder": top.get("holder"), "line": (top.get("location") or {}).get("source")}.items():
        if key in expect and not any(accepted in (text or "") for accepted in expect[key]):
            found[key] = f"got {text!r}"
    if "loop" in expect and expect["loop"] not in (report["loop"] or {}).get("source", ""):
        found["loop"] = f"got {report['loop']}"
    size = top.get("kept_bytes", 0)
    if "kept" in expect and abs(size - expect["kept"]) > SIZE_TOLERANCE * expect["kept"]:
        found["size"] = f"got {size / 1e6:.0f} MB, not {expect['kept'] / 1e6:.0f} MB"
    others = [finding["cause"] for finding in report["findings"][1:]]
    if not set(expect.get("also", [])) <= set(others):
        found["also"] = f"got {others}"
    return found


def _top_finding(report: Json) -> Json:
    return report["findings"][0] if report["findings"] else {}


def _fix_fault(case: Case, fix: Json | None, weights: list[float]) -> str | None:
    if not fix:
        return "none suggested"
    try:
        left, fixed_weights = case.edited(fix).run_plain()
    except CellError as error:
        return f"{fix['new']!r} fails: {error}"
    allowed = LEFT_AFTER_FIX * case.expect.get("kept", math.inf)
    if left > allowed and case.fix:  # torch's warm-up is no part of the leak, and its size depends on the CPU
        left -= case.edited(case.fix).run_plain()[0]
    if left > allowed:
        return f"{fix['new']!r} still keeps {left / 1e6:.0f} MB"
    return None if fixed_weights == weights else f"{fix['new']!r} or the profiler changed the trained weights"
