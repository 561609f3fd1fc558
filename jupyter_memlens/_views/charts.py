"""What the charts of a report show, apart from how. The SVG image and the interactive chart both draw this."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field
from operator import sub
from typing import Literal

from jupyter_memlens._report.model import Finding, Outlier, ReportData, Timeline
from jupyter_memlens._units import MB
from jupyter_memlens._views import wording

FLAT = 10 * MB  # the least height of the axis, so that noise looks like noise

_TITLE = "Growth since the start"  # totals would flatten a leak against what the imports take
_HOST_SERIES = ["private", "file-backed", "live", "workers", "shared"]  # in the order of the palette
_AXES = {"iteration": "iteration", "step": "step of the inner loop", "second": "seconds"}
_FINAL_ROWS = 400
_LIVE_ROWS = 80  # a run in progress is redrawn twice a second on the user's time


@dataclass
class Layer:
    name: str
    kind: Literal["line", "band", "trend", "limit", "dots", "marks"]
    x: list[float]
    y: list[float]
    hue: int = 0  # the place in the palette
    base: list[float] = field(default_factory=list)  # a band's lower edge
    labels: list[str] = field(default_factory=list)  # of marks


@dataclass
class Chart:
    title: str
    x_label: str
    layers: list[Layer]
    whole: bool  # x takes whole numbers only
    compact: bool = False  # there is so little to see that a strip will do
    of_timeline: bool = False  # its x is that of the report's timeline, which the readout then shows
    least_height: int = FLAT


def charts_of(data: ReportData) -> list[Chart]:
    if data.kind not in ("run", "comparison"):
        return []
    if data.kind == "comparison":
        charts = [_comparison(data.runs)]
    else:
        charts = [_growth(data), *map(_peak_by_input, data.findings)]
    return [chart for chart in charts if chart]


def _growth(data: ReportData) -> Chart | None:
    timeline = data.timeline
    is_running = data.status == "running"
    max_rows = _LIVE_ROWS if is_running else _FINAL_ROWS
    series = [layer for name in _moving_series(data) for layer in _series_layers(timeline, name, max_rows)]
    if not series:
        return None
    is_flat = data.cause == "none" and data.leak is False
    return Chart(
        _TITLE,
        _AXES.get(timeline.axis, ""),
        [*series, *_trend(timeline, series), *_limit(data, series), *_worst_iterations(data)],
        whole=timeline.axis != "second",
        compact=is_flat and not is_running,
        of_timeline=True,
    )


def _columns(timeline: Timeline) -> dict[str, list[int]]:
    if len(timeline.x) < 2:
        return {}
    return {name: values for name, values in timeline.series.items() if not name.endswith("peak")}


def _span(values: list[int]) -> int:
    return max(values, default=0) - min(values, default=0)


def _moving_series(data: ReportData) -> list[str]:
    """The series that have something to show."""
    columns = _columns(data.timeline)
    floor = max(MB, 0.05 * max(map(_span, data.timeline.series.values()), default=0))

    def is_shown(name: str) -> bool:
        if name == "private" or name.endswith("allocated"):
            return True
        if name == "live":  # news where it parts from private memory: flat beneath it, it shows an allocator's slack
            gap = list(map(sub, columns[name], columns.get("private", [])))
            return data.cause != "none" and _span(gap) >= 2 * floor
        return _span(columns[name]) >= floor

    return list(filter(is_shown, columns))


def _peak_name(name: str) -> str:
    return "peak" if name == "private" else name.replace("allocated", "peak")


def _series_layers(timeline: Timeline, name: str, max_rows: int) -> list[Layer]:
    """The series as a line, and a band up to its peaks where it has any."""
    values = timeline.series[name]
    count = len(timeline.x)
    rows = [*range(0, count - 1, -(-count // max_rows)), count - 1]
    x = [timeline.x[row] for row in rows]
    hue = [*_HOST_SERIES, *(other for other in _columns(timeline) if other not in _HOST_SERIES)].index(name)
    line = Layer(name, "line", x, [values[row] - values[0] for row in rows], hue)
    peaks = timeline.series.get(_peak_name(name))
    if peaks is None or peaks is values:
        return [line]
    spans = zip([-1, *rows], rows, strict=False)
    highest: list[float] = [max(values[row], *peaks[last + 1 : row + 1]) - values[0] for last, row in spans]
    return [line, Layer(_peak_name(name), "band", x, highest, hue, base=line.y)]


def _trend(timeline: Timeline, series: list[Layer]) -> list[Layer]:
    """Along the line whose rise it matches best."""
    if not timeline.trend:
        return []
    (x0, y0), (x1, y1) = timeline.trend
    rise = y1 - y0

    def height(line: Layer, x: float) -> float:
        return line.y[max(0, bisect_right(line.x, x) - 1)]

    lines = (layer for layer in series if layer.kind == "line")
    end = height(min(lines, key=lambda line: abs(height(line, x1) - height(line, x0) - rise)), x1)
    return [Layer("trend", "trend", [x0, x1], [end - rise, end])]


def _limit(data: ReportData, series: list[Layer]) -> list[Layer]:
    """Drawn only once it is near: a distant limit would flatten the curves."""
    if data.forecast is None:
        return []
    columns = _columns(data.timeline)
    values = columns.get(f"{data.forecast.limit} allocated") or columns.get("private")
    if not values:
        return []
    height = data.forecast.limit_bytes - values[0]
    if height > 2 * max(FLAT, *(max(layer.y) for layer in series)):
        return []
    x = data.timeline.x
    return [Layer("limit", "limit", [x[0], x[-1]], [height, height])]


def _worst_iterations(data: ReportData) -> list[Layer]:
    x = data.timeline.x
    if data.timeline.axis != "iteration" or not data.findings:
        return []
    outliers = data.findings[0].outliers
    # Iterations count from 0, and a row holds the peak of those that ended by its x.
    return _marks(outliers, [x[min(bisect_right(x, outlier.iteration), len(x) - 1)] for outlier in outliers])


def _marks(outliers: list[Outlier], x: list[float]) -> list[Layer]:
    if not outliers:
        return []
    labels = [f"{outlier.iteration:,}" for outlier in outliers]
    return [Layer("worst", "marks", x, [outlier.peak_bytes for outlier in outliers], labels=labels)]


def _peak_by_input(finding: Finding) -> Chart | None:
    """Peak against the quantity that explains it."""
    if len(finding.points) < 2:
        return None
    x, y = map(list, zip(*sorted(finding.points), strict=True))
    measured = [outlier for outlier in finding.outliers if outlier.value is not None]
    marks = _marks(measured, [outlier.value or 0 for outlier in measured])
    is_whole = all(value == int(value) for value in x)
    return Chart("Peak by input", finding.quantity or "input size", [Layer("peak", "dots", x, y), *marks], is_whole)


def _comparison(runs: list[ReportData]) -> Chart | None:
    """One line a run, all of the same series. Where no run leaks the comparison is about peaks, so they are drawn."""
    is_about_peaks = not any(run.leak for run in runs)
    weigh = _height_of_peaks if is_about_peaks else _weighted_growth
    candidates = [(run.timeline, name) for run in runs for name in _columns(run.timeline) if name != "file-backed"]
    if not candidates:
        return None
    _, name = max(candidates, key=lambda candidate: weigh(*candidate))
    layers = []
    for index, run in enumerate(runs):
        run_name = wording.run_name(run, index)
        if name not in _columns(run.timeline):  # it never occurred in this run
            ends = run.timeline.x[:1] + run.timeline.x[-1:]
            layers.append(Layer(run_name, "line", ends, [0] * len(ends), index))
            continue
        line, *bands = _series_layers(run.timeline, name, _FINAL_ROWS)
        layers.append(Layer(run_name, "line", line.x, line.y, index))
        if is_about_peaks:
            layers += [Layer(f"{run_name} peak", "band", band.x, band.y, index, band.base) for band in bands]
    x_label = " / ".join(dict.fromkeys(_AXES.get(run.timeline.axis, "") for run in runs))
    is_whole = all(run.timeline.axis != "second" for run in runs)
    return Chart(f"{_TITLE} ({name})", x_label, [layer for layer in layers if layer.x], is_whole)


def _weighted_growth(timeline: Timeline, name: str) -> int:
    """Live bytes go first where they show much of it: private memory also falls as malloc returns an earlier run's."""
    values = timeline.series[name]
    return (values[-1] - values[0]) * (3 if name == "live" else 1)


def _height_of_peaks(timeline: Timeline, name: str) -> int:
    values = timeline.series[name]
    return max(timeline.series.get(_peak_name(name), values)) - values[0]
