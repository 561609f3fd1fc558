"""What the benchmarks share: the tests' kernels, the profilers to compare, and the rows of the table."""

from __future__ import annotations

import argparse
import importlib.util
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support import cells
from support.cases import report_faults
from support.kernel import Json, Kernel, Outcome, profiled

__all__ = ["Json", "Kernel", "Outcome", "cells", "profiled", "report_faults"]


@dataclass(frozen=True)
class Profiler:
    extension: str
    magic: str

    @property
    def load(self) -> str:
        return f"%load_ext {self.extension}"


MEMLENS = Profiler("jupyter_memlens", "%%memlens")
PEERS = (Profiler("memray", "%%memray_flamegraph"), Profiler("memory_profiler", "%%memit"))


@dataclass(frozen=True)
class Row:
    label: str
    form: str  # "{:.2f} s"
    value: float
    at_most: float | None = None
    peers: dict[Profiler, float] = field(default_factory=dict)

    @property
    def missed(self) -> bool:
        return self.at_most is not None and self.value > self.at_most


def installed_profilers() -> list[Profiler]:
    return [MEMLENS, *(peer for peer in PEERS if importlib.util.find_spec(peer.extension))]


def side_by_side(
    rows: dict[str, tuple[str, float | None]], measure: Callable[[Profiler], dict[str, float]]
) -> list[Row]:
    """`rows` has the form and the target of each label that `measure` gives a figure for."""
    figures = {profiler: measure(profiler) for profiler in installed_profilers()}
    ours = figures.pop(MEMLENS)
    return [
        Row(label, form, ours[label], at_most, {peer: theirs[label] for peer, theirs in figures.items()})
        for label, (form, at_most) in rows.items()
    ]


def proc_folder(kernel: Kernel) -> Path:
    return Path("/proc", str(kernel.manager.provisioner.pid))


def megabytes(kernel: Kernel, reading: str = "RssAnon") -> float:
    """A line of /proc/PID/status, read from outside so that nothing is allocated in the kernel."""
    status = proc_folder(kernel).joinpath("status").read_text()
    (line,) = [line for line in status.splitlines() if line.startswith(reading + ":")]
    return int(line.split()[1]) * 1024 / cells.MB


def chosen_parts(description: str | None, parts: Collection[str]) -> list[str]:
    """The parts named on the command line; all of them where it names none."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(parts)} (default: all)")
    chosen = parser.parse_args().parts
    if unknown := [part for part in chosen if part not in parts]:
        parser.error(f"no such part: {', '.join(unknown)}; choose from {', '.join(parts)}")
    return chosen or list(parts)
