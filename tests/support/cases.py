"""The leak cases of tests/cases, and the checks that its README describes."""

from __future__ import annotations

import ast
import math
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import malloc
from support.kernel import CellError, Json, Kernel, profiled

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDER = Path(__file__).parent.parent / "cases"
SIZE_TOLERANCE = 0.25
LEFT_AFTER_FIX = 0.25

READ_HEAP = f"""
    import gc as _gc, runpy as _runpy, sys as _sys

    _malloc_in_use = _runpy.run_path({malloc.__file__!r})["malloc_in_use"]

    def _in_use():
        in_arrow = _sys.modules["pyarrow"].total_allocated_bytes() if "pyarrow.lib" in _sys.modules else 0
        return _malloc_in_use() + 64 * _sys.getallocatedblocks() + in_arrow

    def _collected():
        _gc.collect()
        return _in_use()
"""
WATCH_HEAP = """
    import threading as _threading, time as _time

    def _watch():
        while True:
            _time.sleep(0.002)
            _levels.append(_in_use())

    _levels, _turns = [_collected()], iter(range(10**9))
    _threading.Thread(target=_watch, daemon=True).start()
"""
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

    def profile(
        self, weights: bool = False, env: dict[str, str] | None = None, before: str = ""
    ) -> tuple[Json, list[float]]:
        """The report from a new kernel that has run `before`, and the final model weights where they are asked for."""
        with Kernel(self.files, env) as kernel:
            kernel.attempt(before)
            kernel.run("%load_ext jupyter_memlens")
            kernel.run(self.sources["setup"])
            report = kernel.profile(self.sources["cell"])
            kernel.run(self.sources["after"])
            return report, kernel.value(WEIGHTS) if weights else []

    def record(self, before: str = "", env: dict[str, str] | None = None) -> tuple[Json, str, str]:
        """The report, the text of its recording without this machine's folders, and the debugging log."""
        with Kernel(self.files, {"MEMLENS_DEBUG": "1", **(env or {})}) as kernel:
            kernel.attempt(before)
            kernel.run("%load_ext jupyter_memlens")
            kernel.run(self.sources["setup"])
            log = kernel.run(profiled(self.sources["cell"])).stream("stderr")
            path = Path(re.search(r"the recording is in (.+)", log)[1].strip())
            text = path.read_text().replace(str(kernel.folder), "/notebook").replace(sys.prefix, "/environment")
            path.unlink()
            return kernel.report(), text, log

    def run_plain(self) -> tuple[int, list[float]]:
        """Heap growth and final model weights of a run with no profiler loaded."""
        with Kernel(self.files) as kernel:
            kernel.run(self.sources["setup"])
            kernel.run(READ_HEAP)
            before = kernel.value("_collected()")
            kernel.run(self.sources["cell"])
            growth = kernel.value("_collected()") - before
            kernel.run(self.sources["after"])
            return growth, kernel.value(WEIGHTS)

    def late_growth(self) -> int:
        """How much the memory in use grows, with no profiler loaded.

        For a cell that ends in a loop, that is from its third iteration to its end, since the first ones import and
        compile. Otherwise it is the median over the cell's last third, less its start.
        """
        cell = ast.parse(self.sources["cell"])
        loop = cell.body[-1]
        with Kernel(self.files) as kernel:
            kernel.run(self.sources["setup"])
            kernel.run(READ_HEAP)
            kernel.run(WATCH_HEAP)
            if isinstance(loop, ast.For):
                loop.body.insert(0, ast.parse("if next(_turns) == 2: _warm = _collected()").body[0])
                kernel.run(ast.unparse(cell))
                return kernel.value("_collected() - _warm")
            kernel.run(self.sources["cell"])
            levels = kernel.value("_levels[:]")
        late = sorted(levels[2 * len(levels) // 3 :])
        return late[len(late) // 2] - levels[0]


def runnable_case(name: str) -> Case:
    """The case, or a skipped test where one of its libraries is missing."""
    case = Case.named(name)
    for library in case.libraries:
        pytest.importorskip(library)
    return case


def recording_path(name: str) -> Path:
    return FOLDER / "recordings" / f"{name}.json.gz"


def case_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def faults(case: Case, before: str = "") -> dict[str, str]:
    """What went wrong, by the name of the check; empty where the diagnosis is wholly right."""
    needs_fix = case.expect.get("edit", case.expect["cause"] == "graph" and "holder" in case.expect)
    report, weights = case.profile(weights="torch" in case.libraries, before=before)
    found, fix = report_faults(report, case.expect), _top_finding(report).get("fix")
    if needs_fix or fix:
        found["fix"] = _fix_fault(case, fix, weights)
    if case.expect["leak"] and case.fix:
        twin, _ = case.edited(case.fix).profile(before=before)
        found["twin"] = None if twin["leak"] is False else f"the fixed code got leak={twin['leak']}, {twin['cause']}"
    return {check: fault for check, fault in found.items() if fault}


def report_faults(report: Json, expect: Json) -> dict[str, str]:
    """The same for the checks that need nothing but the report."""
    top, found = _top_finding(report), {}
    for key in ("leak", "cause", "iterations"):
        accepted = expect.get(key, report[key])
        if report[key] not in (accepted if isinstance(accepted, list) else [accepted]):
            found[key] = f"got {report[key]!r}"
    words = str(
        [report["summary"], *([each["summary"], each["evidence"], each["advice"]] for each in report["findings"])]
    )
    if said := [text for text in expect.get("never", []) if text in words]:
        found["never"] = f"said {said}"
    if "says" in expect and not any(text in words for text in expect["says"]):
        found["says"] = f"none of {expect['says']}"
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
