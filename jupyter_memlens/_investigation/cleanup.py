"""One collection and one heap trim after the last reading, to learn how much of the growth was not alive."""

from __future__ import annotations

import gc
from collections import Counter

from jupyter_memlens._evidence import Cleanup
from jupyter_memlens._metering.meter import Levels, Meter, pressure
from jupyter_memlens._probes.heap import trim_heap
from jupyter_memlens._runtime.objects import class_name


def collect(meter: Meter, cleanup: Cleanup, at_end_of_loop: Levels) -> None:
    before, population = meter.settle(), _population()
    if before["collected"] > at_end_of_loop["collected"]:  # the collector has come by itself since then
        before = max(before, at_end_of_loop, key=pressure)
    gc.collect()
    population.subtract(_population())
    cleanup.garbage = {name: count for name, count in population.most_common(12) if count > 0}
    del population
    cleanup.collected = max(0, pressure(before) - pressure(meter.settle()))


def trim(meter: Meter, cleanup: Cleanup) -> None:
    before = meter.read()["private"]
    trim_heap()
    cleanup.trimmed = max(0, before - meter.read()["private"])


def _population() -> Counter[str]:
    """Classes go by id, since a metaclass may have any `__hash__`."""
    types = list(map(type, gc.get_objects()))
    classes = dict(zip(map(id, types), types, strict=True))
    population: Counter[str] = Counter()
    for key, count in Counter(map(id, types)).items():
        population[class_name(classes[key])] += count
    return population
