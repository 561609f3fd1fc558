"""One walk of all that the user's names lead to, which lets go of every object before it returns."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jupyter_memlens._heap.retention.libraries import libraries_keeping
from jupyter_memlens._heap.retention.owners import spread
from jupyter_memlens._heap.retention.regions import REGION_BYTES, Regions
from jupyter_memlens._heap.roots import Root, libraries_variables
from jupyter_memlens._platform.probes.heap import trim_heap
from jupyter_memlens._platform.runtime import torch_version
from jupyter_memlens._platform.runtime.collector import collector_paused
from jupyter_memlens._platform.runtime.tensors import plain_tensors
from jupyter_memlens._platform.runtime.watchdog import SECONDS
from jupyter_memlens._report.model import ReportData
from jupyter_memlens._units import MB

_MOST_REGIONS = 300_000
_FEWEST_REGIONS = 15_000
_LARGE = 200_000  # objects
_MOST_SUSPECTS = 3
_WORTH_A_SEARCH = MB


@dataclass
class RetentionQuery:
    roots: list[Root]
    namespaces: Sequence[object]  # the tables that the roots were read from
    headroom: int
    progress: Callable[[int], None]
    is_about_first: bool  # of the roots; otherwise about them all

    def answer(self, report_on: Callable[[Regions], ReportData]) -> ReportData:
        """Where something outside keeps memory that matters, it looks for a library's variable, and walks again."""
        try:
            with collector_paused(), plain_tensors():
                report, suspects, objects = self._ask(report_on)
                if found := libraries_keeping(suspects):
                    suspects.clear()
                    gc.collect()  # the search has left lists of referrers that refer to each other
                    self.roots += libraries_variables(found)
                    report = self._ask(report_on)[0]
        finally:
            for root in self.roots:
                root.values.clear()
        if objects > _LARGE:
            trim_heap()  # gives the walk's working memory back
        return report

    def _ask(self, report_on: Callable[[Regions], ReportData]) -> tuple[ReportData, list[Any], int]:
        most = max(_FEWEST_REGIONS, min(_MOST_REGIONS, self.headroom // (3 * REGION_BYTES)))
        regions = Regions(self.roots, self.namespaces, most)
        try:
            regions.build(self.progress)
            report = report_on(regions)
            report.notes += _notes(regions)
            return report, self._suspects(regions), regions.objects
        except RuntimeError as error:  # containers are read in place, since a copy could take all that is left
            if "during iteration" not in str(error):
                raise
            raise ValueError("another thread changed a container while it was being read. Ask again.") from None
        finally:
            vars(regions).clear()  # a traceback would keep the regions, and they the user's objects

    def _suspects(self, regions: Regions) -> list[Any]:
        """The objects through which something outside keeps most."""
        is_wanted = spread(regions, dict.fromkeys(regions.entries[0], 1)) if self.is_about_first else None
        kept: Counter[int] = Counter()
        seen: set[int] = set()
        for start in sorted(regions.held_outside):
            pending = [start]
            while pending:
                if (region := pending.pop()) not in seen:
                    seen.add(region)
                    pending += regions.successors(region)
                    if is_wanted is None or is_wanted[region]:
                        kept[start] += regions.sizes[region]
        return [regions.heads[start] for start, size in kept.most_common(_MOST_SUSPECTS) if size >= _WORTH_A_SEARCH]


def _notes(regions: Regions) -> list[str]:
    notes = []
    if torch_version.is_too_old():
        notes.append(torch_version.too_old_note())
    elif regions.is_partial:
        notes.append(
            f"The search was cut short, at {regions.objects:,} objects: by an interrupt, its {SECONDS} s, another "
            "thread's changes or the size of a graph. Sizes are lower bounds, and keepers may be missing."
        )
    if regions.is_sampled:
        notes.append("There are so many shared small objects that they were sampled, so sizes are estimates.")
    return notes
