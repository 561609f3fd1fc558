"""Large objects that have lost their name, as a model's weights have after `del model`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from jupyter_memlens._heap.retention.owners import Owners
from jupyter_memlens._heap.roots import Root
from jupyter_memlens._platform.runtime.collector import all_classes, tracked_objects
from jupyter_memlens._platform.runtime.objects import instance_variables, loaded_class
from jupyter_memlens._platform.runtime.tensors import TensorReader, plain_tensors
from jupyter_memlens._recording import thresholds

LOST_WEIGHTS = "the weights of a deleted model"


def lost_weights(namespace: Mapping[str, Any]) -> list[Root]:
    """One root for all the Parameters that are in no module and have no variable. None where they are small."""
    parameter = loaded_class("torch.nn", "Parameter")
    module = loaded_class("torch.nn", "Module")
    if parameter is None or module is None:
        return []
    named = set(map(id, list(namespace.values())))
    for model in _instances_of(module):
        named.update(map(id, list(instance_variables(model).get("_parameters", {}).values())))
    weights = [weight for weight in _instances_of(parameter) if id(weight) not in named]
    with plain_tensors():
        size = sum(map(TensorReader().own_bytes, weights))
    return [Root(LOST_WEIGHTS, "member", [weights])] if size >= thresholds.NOISE else []


def _instances_of(base: type) -> list[Any]:
    return tracked_objects({key for key, cls in all_classes().items() if type.__subclasscheck__(base, cls)})


def unnamed_by_row(owners: Owners) -> dict[int, int]:
    """For each set of several roots that share memory which none of them is a name of: its largest object's region."""
    regions = owners.regions
    named_rows = {owners.of_region[region] for entries in regions.entries for region in entries}
    sizes: dict[int, Counter[int]] = {}
    seen: set[int] = set()
    for start in range(len(regions.heads)):  # breadth first from the roots, so that an object comes before its parts
        row = owners.of_region[start]
        if start in seen or row in named_rows or (row & ~owners.outside).bit_count() < 2:
            continue
        pending = [start]
        while pending:
            region = pending.pop()
            if region not in seen and owners.of_region[region] == row:
                seen.add(region)
                sizes.setdefault(row, Counter())[start] += regions.sizes[region]
                pending += regions.successors(region)
    return {row: by_start.most_common(1)[0][0] for row, by_start in sizes.items()}
