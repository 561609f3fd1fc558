"""A report together with its wording and charts, which is what the interactive view draws."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._report.storage.codec import to_dict
from jupyter_memlens._views import wording
from jupyter_memlens._views.anatomy import anatomy_breakdowns
from jupyter_memlens._views.breakdown import Breakdown
from jupyter_memlens._views.charts import charts_of
from jupyter_memlens._views.kernel import keepers_of, kernel_breakdowns
from jupyter_memlens._views.native import frame_row


def presented(data: ReportData) -> dict[str, Any]:
    """The JSON form, with the key `view` added. js/report.js reads it."""
    charts = [vars(chart) | {"layers": list(map(vars, chart.layers))} for chart in charts_of(data)]
    runs = [_words(run, wording.run_name(run, index)) for index, run in enumerate(data.runs)]
    drawn = {
        "charts": charts,
        "runs": runs,
        "breakdowns": list(map(asdict, breakdowns_of(data))),
        "keepers": list(map(asdict, keepers_of(data))),
    }
    return to_dict(data) | {"view": _words(data, data.title) | drawn}


def breakdowns_of(data: ReportData) -> list[Breakdown]:
    return anatomy_breakdowns(data) + kernel_breakdowns(data)


def _words(data: ReportData, name: str) -> dict[str, Any]:
    explained, _ = wording.split_findings(data)
    return {
        "name": name,
        "label": wording.label(data),
        "tone": wording.tone(data),
        "outlook": wording.outlook(data),
        "ending": wording.ending(data),
        "figures": wording.figures(data),
        "own_cell": wording.own_cell(data),
        "findings": [
            {
                "in_full": any(finding is other for other in explained),
                "place_label": wording.place_label(finding),
                "held": wording.held(finding, data),
                "reasons": wording.reasons(finding, data),
                "stack": list(map(frame_row, finding.native_stack)),
            }
            for finding in data.findings
        ],
    }
