"""One collection and one heap trim after the last reading, to learn how much of the growth was not alive."""

from __future__ import annotations

import gc
from collections import Counter

from jupyter_memlens._platform.probes.heap import trim_heap
from jupyter_memlens._platform.runtime.collector import all_classes, population
from jupyter_memlens._platform.runtime.objects import class_name
from jupyter_memlens._record.metering.meter import Meter
from jupyter_memlens._recording.readings import Reading
from jupyter_memlens._recording.run import Cleanup

_MOST_TYPES = 12


def collect(meter: Meter, at_end_of_loop: Reading) -> Cleanup:
    before, alive = meter.settle(for_frees=True), _population()
    level = before.in_use
    if before.collected > at_end_of_loop.collected:  # the collector has come by itself since then
        level = max(level, at_end_of_loop.in_use)
    gc.collect()
    alive.subtract(_population())
    garbage = {name: count for name, count in alive.most_common(_MOST_TYPES) if count > 0}
    del alive
    return Cleanup(max(0, level - meter.settle(for_frees=True).in_use), garbage)


def trim(meter: Meter) -> int:
    """Returns what went back to the OS."""
    before = meter.read().private
    trim_heap()
    return max(0, before - meter.read().private)


def _population() -> Counter[str]:
    classes = all_classes()
    by_name: Counter[str] = Counter()
    for kind, count in population().items():
        if kind in classes:
            by_name[class_name(classes[kind])] += count
    return by_name
