"""Finishing a forward pass that ran out of memory, on tensors without data, in a forked child that is thrown away."""

from __future__ import annotations

import io
import logging
import os
import sys
import threading
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import psutil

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
_OUTWARD_EVENTS = ("socket.", "subprocess.", "shutil.", "sqlite3.", "os.system", "os.exec", "os.posix_spawn", "os.fork")
_CHANGING_EVENTS = ("os.remove", "os.rename", "os.rmdir", "os.truncate", "os.kill", "os.link", "os.symlink")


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
    result = run_forked(lambda: _attempt(call, models), _LONGEST) if can_fork() else "there is no fork"
    if isinstance(result, DryRun):
        return result
    debug.log(f"the dry run of the step failed: {result or 'it took too long'}")
    return None


def _attempt(call: ModelCall, models: Models) -> DryRun | str:
    try:
        run = FakeRun(call.device)
        _cut_off_from_outside()
        return _finish_forward(run, call, models, call.log)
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


def _cut_off_from_outside() -> None:
    """The model's code runs a second time here, and must not print, log, write or send anything a second time."""
    sys.settrace(None)
    sys.stdout = sys.stderr = io.StringIO()
    sys.dont_write_bytecode = True
    logging.disable()
    warnings.simplefilter("ignore")
    threading.Thread.start = _refuse  # type: ignore[method-assign, assignment]
    process, nowhere = psutil.Process(), os.open(os.devnull, os.O_RDWR)
    for descriptor in (1, 2, *(file.fd for file in process.open_files()), *_sockets()):
        os.dup2(nowhere, descriptor)
    sys.addaudithook(_audit)


def _sockets() -> list[int]:
    with os.scandir("/proc/self/fd") as entries:
        return [int(each.name) for each in entries if os.readlink(each.path).startswith("socket:")]


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    is_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and type(arguments[0]) is not int
    if is_writing or event.startswith(_OUTWARD_EVENTS + _CHANGING_EVENTS):
        _refuse()


def _refuse(*_: object) -> None:
    raise PermissionError("a dry run changes nothing outside itself")
