"""Inside a worker: which variables and lines are its own."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import takewhile
from types import FrameType, GeneratorType

from jupyter_memlens._heap.scope import Scope, globals_of_scripts
from jupyter_memlens._platform.runtime.frames import frame_variables, frames_from, users_lines
from jupyter_memlens._platform.runtime.objects import instance_variables
from jupyter_memlens._remote.messages import Stack
from jupyter_memlens._source.ownership import is_users

_WORKER_MODULE = "torch.utils.data._utils.worker"
_DATASET = "get_worker_info().dataset"  # its name where no global variable has it


def scope_in_worker(frame: FrameType) -> Scope:
    """The stack still has the parent's frames from the moment of the fork, and their variables count too."""
    namespace = instance_variables(sys.modules["__main__"])
    frames = [caller for caller in frames_from(frame) if is_users(caller.f_code.co_filename)][::-1]
    frames += _suspended_stream(frame)
    info = instance_variables(sys.modules.get(_WORKER_MODULE)).get("_worker_info")
    extra = {_DATASET: info.dataset} if info else {}
    return Scope(namespace, frames, extra=extra, scripts=globals_of_scripts(frames, namespace))


def _suspended_stream(frame: FrameType) -> Iterator[FrameType]:
    """The frames of an IterableDataset's generator, which are off the stack between two samples."""
    for caller in frames_from(frame):
        if caller.f_globals.get("__name__") == _WORKER_MODULE:
            stream = instance_variables(frame_variables(caller).get("fetcher")).get("dataset_iter")
            while type(stream) is GeneratorType and stream.gi_frame and not stream.gi_running:
                yield stream.gi_frame
                stream = stream.gi_yieldfrom


def frames_since_fork(frame: FrameType | None) -> list[FrameType]:
    """Innermost first."""
    return list(takewhile(lambda each: each.f_globals.get("__name__") != "multiprocessing.process", frames_from(frame)))


def stack_since_fork(frame: FrameType | None) -> Stack:
    return tuple(reversed(users_lines((each.f_code, each.f_lineno) for each in frames_since_fork(frame))))
