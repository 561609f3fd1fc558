"""Finishing a forward pass that ran out of memory, on tensors without data, in a forked child that is thrown away."""

from __future__ import annotations

import traceback
from collections import Counter
from dataclasses import dataclass
from typing import Any

from jupyter_memlens._anatomy.calls import CallLog
from jupyter_memlens._anatomy.gauge import Rise
from jupyter_memlens._anatomy.models import Models, Storages
from jupyter_memlens._anatomy.operations import GraphReader, StepGraph
from jupyter_memlens._runtime import debug
from jupyter_memlens._runtime.fake_tensors import FakeRun
from jupyter_memlens._runtime.forking import can_fork, run_forked
from jupyter_memlens._runtime.tensors import plain_tensors
from jupyter_memlens._runtime.training import named_modules, tensors_among

_LONGEST = 30  # seconds


@dataclass(frozen=True)
class ModelCall:
    """It holds the user's objects, so it is never kept."""

    module: Any
    args: Any
    kwargs: Any
    autocast: str | None  # the name of its dtype
    has_grad: bool
    device: str
    log: CallLog  # of the step's earlier calls


@dataclass(frozen=True)
class DryRun:
    graph: StepGraph
    log: CallLog
    outputs: Storages
    rise: Rise


def dry_run(call: ModelCall, models: Models) -> DryRun | None:
    """Not inside `plain_tensors`. None where there is no fork, or the model cannot do without its data."""
    if not can_fork():
        return None
    result = run_forked(lambda: _attempt(call, models), _LONGEST, is_isolated=True)
    if isinstance(result, DryRun):
        return result
    debug.log(f"the dry run of the step failed: {result or 'it took too long, or wrote to shared memory'}")
    return None


def _attempt(call: ModelCall, models: Models) -> DryRun | str:
    try:
        return _finish_forward(FakeRun(call.device), call, models, call.log)
    except Exception:
        return traceback.format_exc(chain=False)


def _finish_forward(run: FakeRun, call: ModelCall, models: Models, log: CallLog) -> DryRun:
    def enter(module: Any, args: Any, kwargs: Any) -> None:
        with plain_tensors():
            log.enter(module, models.name_of(module), list(tensors_among([args, kwargs])), run.reader)

    for _, module in named_modules(call.module).values():
        module.register_forward_pre_hook(enter, prepend=True, with_kwargs=True)
        module.register_forward_hook(lambda *_: log.leave())
    result = run.call(call.module, call.args, call.kwargs, call.autocast, call.has_grad)
    outputs = [tensor for tensor in tensors_among([result]) if run.reader.has_history(tensor)]
    losses = [tensor for tensor in outputs if tensor.numel() == 1] or list(map(run.with_loss, outputs[:1]))
    inputs = list(tensors_among([call.args, call.kwargs]))  # they may have history from another model
    with plain_tensors():
        graph = GraphReader(run.reader).read(losses + inputs)
        storages = {each.address: each for tensor in outputs for each in run.reader.storages(tensor)}
    return DryRun(graph, log, storages, Rise(Counter({call.device: run.peak})))
