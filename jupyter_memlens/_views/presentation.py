"""A report together with its layout and charts, which is what the interactive view draws."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._report.storage.codec import to_dict
from jupyter_memlens._views import wording
from jupyter_memlens._views.charts import charts_of
from jupyter_memlens._views.layout import lay_out


def presented(data: ReportData) -> dict[str, Any]:
    """The JSON form, with the key `layout` added. js/report.js reads it."""
    layout = asdict(lay_out(data), dict_factory=_without_empty_values)
    layout["charts"] = [vars(chart) | {"layers": list(map(vars, chart.layers))} for chart in charts_of(data)]
    layout["own_cell"] = wording.own_cell(data)
    return to_dict(data) | {"layout": layout}


def _without_empty_values(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """The view takes a missing value for an empty one, and a notebook has to store all that is sent."""
    return {name: value for name, value in fields if value}
