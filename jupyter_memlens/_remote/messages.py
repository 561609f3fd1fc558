"""What another process is asked, and what it answers. An answer is one line of JSON, and is never unpickled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jupyter_memlens._recording.paths import Path
from jupyter_memlens._recording.run import LoopRecording
from jupyter_memlens._recording.traces import Stack
from jupyter_memlens._report.model import ReportData

Request = Literal["top", "attach", "worker", "stop"]


@dataclass(frozen=True)
class Message:
    """Each has all that is known so far, so only the latest counts. An empty one says that our import failed."""

    is_ready: bool = False  # our package has been imported there
    has_begun: bool = False  # the main thread has taken up the request
    is_last: bool = False
    refusal: str = ""
    report: ReportData | None = None
    loop: LoopRecording | None = None  # of a worker
    stores: Sequence[tuple[Path, Stack]] = ()  # where its holders were seen to change; only its parent has the source
    taken_by_us: int = 0  # of its private memory
