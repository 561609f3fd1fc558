"""Running the collector, to learn how much of a loop's growth was garbage."""

from __future__ import annotations

from collections import Counter

from jupyter_memlens._diagnose.growth import rise_by_device
from jupyter_memlens._platform.runtime.collector import all_classes, population
from jupyter_memlens._platform.runtime.objects import class_module, class_name
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._recording.run import Collection
from jupyter_memlens._source.ownership import is_machinery_module

_MOST_TYPES = 12


def collect_garbage(reader: CheckpointReader) -> Collection:
    """Call it while the collector is paused, or our own allocations would set it off before the first reading."""
    counts = population()
    before, after = reader.collect()
    freed = rise_by_device(after, before)
    counts.subtract(population())
    classes = all_classes()
    by_name: Counter[str] = Counter()
    for kind, count in counts.items():
        if count > 0 and kind in classes and not is_machinery_module(class_module(classes[kind])):
            by_name[class_name(classes[kind])] += count
    return Collection(dict(+freed), dict(by_name.most_common(_MOST_TYPES)))
