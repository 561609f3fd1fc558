"""Who holds the memory of a device on which an allocation has failed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from types import FrameType
from typing import Any

from jupyter_memlens._heap.roots import Root
from jupyter_memlens._heap.scope import Scope, globals_of_scripts
from jupyter_memlens._heap.snapshot import Limits
from jupyter_memlens._record.investigation.inspector import Instruments
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._recording.paths import Step
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.steps import Origin, Refusal, Shortage, Variable
from jupyter_memlens._source.ownership import is_users
from jupyter_memlens._step.capture.failure import FailedStep

_LIMITS = Limits(work=2_000_000)
_OF_STEP = "the step "  # no variable can have such a name


def with_card_named(refusal: Refusal, gauge: Gauge) -> Refusal:
    """Where the error does not say which card it was, it is taken to be the fullest."""
    cards = [each for each in gauge.device_room.headrooms(gauge.devices) if each.device.startswith(refusal.device)]
    if refusal.device in gauge.devices or ":" in refusal.device or not cards:
        return refusal
    return replace(refusal, device=min(cards, key=lambda each: each.size).device)


def measure_shortage(
    refusal: Refusal, step: FailedStep, frames: list[FrameType], earlier: Mapping[str, int], instruments: Instruments
) -> Shortage:
    """`earlier` has the identities of the variables as the run began."""
    device = refusal.device
    gauge = instruments.gauge
    scope = instruments.inspector.scope()
    users = [frame for frame in frames if is_users(frame.f_code.co_filename)]
    # Roots claim memory in their order, so that a variable is charged only with what is no part of the step.
    of_step = list(step.tensors())

    def list_roots(namespace: Mapping[str, Any]) -> list[Root]:
        first = [Root(f"{_OF_STEP}{at}", "variable", [tensor]) for at, tensor in enumerate(of_step)]
        return first + scope.list_roots(namespace)

    whole = replace(
        scope,
        list_roots=list_roots,
        frames=users,
        scripts=globals_of_scripts(users, scope.namespace),
    )
    roots = instruments.inspector.snapshot(whole, _LIMITS).root.children
    sizes = [(root, node.total.on(device)) for root, node in roots.items()]
    in_step = sum(size for root, size in sizes if root.name.startswith(_OF_STEP))
    variables = [
        Variable(root.name, size, _origin(root.name, root.kind, scope, earlier))
        for root, size in sizes
        if size and not root.name.startswith(_OF_STEP)
    ]
    reading = gauge.devices.get(device)
    in_sight = in_step + sum(variable.size for variable in variables)
    now = gauge.used if device == HOST else reading.allocated if reading else in_sight
    allocated = max(refusal.allocated or 0, now)
    cached = reading.reserved - allocated if refusal.cached is None and reading else refusal.cached
    return Shortage(
        refusal=refusal,
        allocated=allocated,
        cached=max(0, cached or 0),
        capacity=_capacity(refusal, gauge),
        step=in_step + (allocated - now if step.phase else 0),  # the error has freed the temporaries on its way
        variables=sorted(variables, key=lambda each: -each.size),
        phase=step.phase,
    )


def _origin(name: str, kind: str, scope: Scope, earlier: Mapping[str, int]) -> Origin:
    if Step("global", name) in scope.kept_by_host():
        return "history"
    is_unchanged = kind == "global" and earlier.get(name) == id(scope.namespace.get(name))
    return "earlier" if is_unchanged else "own"


def _capacity(refusal: Refusal, gauge: Gauge) -> int | None:
    if refusal.free is not None and refusal.allocated is not None and refusal.cached is not None:
        capacity = refusal.allocated + refusal.cached + refusal.free
        return min(capacity, refusal.allowed or capacity)
    reading = gauge.devices.get(refusal.device)
    return refusal.allowed or (gauge.device_room.capacity(refusal.device, reading) if reading else refusal.total)
