"""The anatomy of a step, as breakdowns."""

from __future__ import annotations

from jupyter_memlens._model import ReportData
from jupyter_memlens._views.breakdown import Breakdown


def anatomy_breakdowns(data: ReportData) -> list[Breakdown]:
    return []
