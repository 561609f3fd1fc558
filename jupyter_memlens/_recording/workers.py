"""What forked workers copy of their parent's memory."""

from __future__ import annotations

from dataclasses import dataclass

from jupyter_memlens._recording.readings import WorkerGrowth


@dataclass(frozen=True)
class CopiedContainer:
    """A container of this process whose items lie on the pages that a worker has been copying."""

    holder: str
    type_name: str
    items: int
    size: int
    share: float  # of the pages that the worker copied meanwhile


def copied_by(worker: WorkerGrowth) -> int:
    """The part of its growth that is inherited pages, copied as it wrote to them."""
    return worker.private - worker.anonymous
