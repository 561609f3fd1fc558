"""What is known of the insides of workers that grow."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.readings import WorkerGrowth


class Obstacle(enum.Enum):
    """Why a worker could not be looked into."""

    START_METHOD = enum.auto()  # spawn or forkserver
    EARLIER_FORK = enum.auto()  # forked before memlens was imported, or not by multiprocessing
    OTHER_PROGRAM = enum.auto()
    PLATFORM = enum.auto()


@dataclass(frozen=True)
class WorkerLook:
    """What has piled up in one worker's variables."""

    pid: int
    holdings: Sequence[Holding]
    grew_lately: bool


@dataclass(frozen=True)
class CopiedContainer:
    """A container of this process whose items lie on the pages that a worker has been copying."""

    holder: str
    type_name: str
    items: int
    size: int
    share: float  # of the pages that the worker copied meanwhile


@dataclass(frozen=True)
class InsideWorkers:
    looks: Sequence[WorkerLook] = ()
    obstacles: Mapping[int, Obstacle] = field(default_factory=dict)  # by pid
    copied: Sequence[CopiedContainer] = ()  # the largest share first
    were_replaced: bool = False  # those looked into have ended, and others have grown in their place


def copied_by(worker: WorkerGrowth) -> int:
    """The part of its growth that is inherited pages, copied as it wrote to them."""
    return worker.private - worker.anonymous
