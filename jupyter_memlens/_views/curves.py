"""What the chart image draws. js/curves.js makes the same choices for the interactive chart."""

from __future__ import annotations

from dataclasses import dataclass, field
from operator import sub

from jupyter_memlens._model import Finding, ReportData, Timeline
from jupyter_memlens._units import MB
from jupyter_memlens._views import wording

Point = tuple[float, float]

_HOST_SERIES = ["private", "file-backed", "live", "workers", "shared"]  # in the order of the palette
_AXES = {"iteration": "iteration", "step": "step of the inner loop", "second": "seconds"}


@dataclass
class Curve:
    """Growth since the first reading: totals would flatten a leak against what the imports take."""

    name: str
    hue: int  # the place in the palette
    points: list[Point]
    peaks: list[Point] = field(default_factory=list)


@dataclass
class Figure:
    x_label: str
    curves: list[Curve] = field(default_factory=list)
    dots: list[Point] = field(default_factory=list)
    marks: list[tuple[str, Point]] = field(default_factory=list)
    trend: list[Point] = field(default_factory=list)
    limit: float | None = None


def growth_figure(data: ReportData, max_rows: int) -> Figure | None:
    if data.kind == "comparison":
        return _comparison(data.runs, max_rows)
    timeline = data.timeline
    names = _moving_series(data)
    if not names:
        return None
    figure = Figure(_AXES.get(timeline.axis, ""), [_curve(timeline, name, max_rows) for name in names])
    figure.trend = _trend(timeline, figure.curves)
    figure.limit = _limit(data)
    if timeline.axis == "iteration" and data.findings:
        figure.marks = [(str(o.iteration), (o.iteration + 1, o.peak_bytes)) for o in data.findings[0].outliers]
    return figure


def peak_figure(finding: Finding) -> Figure | None:
    """Peak against the quantity that explains it."""
    dots = _pairs(finding.points)
    if len(dots) < 2:
        return None
    marks = [(str(o.iteration), (o.value, float(o.peak_bytes))) for o in finding.outliers if o.value is not None]
    return Figure(finding.quantity or "input size", dots=dots, marks=marks)


def _pairs(rows: list[list[float]]) -> list[Point]:
    return [(row[0], row[1]) for row in rows if len(row) == 2]


def _columns(timeline: Timeline) -> dict[str, list[int]]:
    rows = len(timeline.x)
    return {
        name: values
        for name, values in timeline.series.items()
        if len(values) == rows > 1 and not name.endswith("peak")
    }


def _span(values: list[int]) -> int:
    return max(values, default=0) - min(values, default=0)


def _moving_series(data: ReportData) -> list[str]:
    """The series that have something to show."""
    columns = _columns(data.timeline)
    floor = max(MB, 0.05 * max(map(_span, data.timeline.series.values()), default=0))

    def shown(name: str) -> bool:
        if name == "live":  # news where it parts from private memory: flat beneath it, it shows an allocator's slack
            gap = list(map(sub, columns[name], columns.get("private", [])))
            return data.cause != "none" and _span(gap) >= 2 * floor
        return name == "private" or name.endswith("allocated") or _span(columns[name]) >= floor

    return list(filter(shown, columns))


def _hue(timeline: Timeline, name: str) -> int:
    return [*_HOST_SERIES, *(other for other in _columns(timeline) if other not in _HOST_SERIES)].index(name)


def _curve(timeline: Timeline, name: str, max_rows: int) -> Curve:
    x, values = timeline.x, timeline.series[name]
    stride = -(-len(x) // max_rows)
    rows = [*range(0, len(x) - 1, stride), len(x) - 1]
    curve = Curve(name, _hue(timeline, name), [(x[row], values[row] - values[0]) for row in rows])
    peak_name = "peak" if name == "private" else name.replace("allocated", "peak")
    peaks = timeline.series.get(peak_name, [])
    if peak_name != name and len(peaks) == len(x):
        spans = zip([-1, *rows], rows, strict=False)
        curve.peaks = [(x[row], max(values[row], *peaks[last + 1 : row + 1]) - values[0]) for last, row in spans]
    return curve


def _trend(timeline: Timeline, curves: list[Curve]) -> list[Point]:
    """Along the curve whose rise it matches best."""
    trend = _pairs(timeline.trend)
    if len(trend) != 2:
        return []
    (x0, y0), (x1, y1) = trend

    def misfit(curve: Curve) -> float:
        start = next((y for x, y in curve.points if x >= x0), 0)
        return abs(curve.points[-1][1] - start - (y1 - y0))

    end = min(curves, key=misfit).points[-1][1]
    return [(x0, end - (y1 - y0)), (x1, end)]


def _limit(data: ReportData) -> float | None:
    if data.forecast is None:
        return None
    columns = _columns(data.timeline)
    values = columns.get(f"{data.forecast.limit} allocated") or columns.get("private")
    return data.forecast.limit_bytes - values[0] if values else None


def _comparison(runs: list[ReportData], max_rows: int) -> Figure | None:
    """One curve a run, all of the series that grew most in any."""
    columns = [item for run in runs for item in _columns(run.timeline).items() if item[0] != "file-backed"]
    if not columns:
        return None
    # Live bytes go first where they show much of it: private memory also falls as malloc returns an earlier run's.
    name, _ = max(columns, key=lambda item: (item[1][-1] - item[1][0]) * (3 if item[0] == "live" else 1))
    figure = Figure(" / ".join(dict.fromkeys(_AXES.get(run.timeline.axis, "") for run in runs)))
    for index, run in enumerate(runs):
        if name in _columns(run.timeline):
            points = _curve(run.timeline, name, max_rows).points
        else:  # it never occurred in this run
            points = [(x, 0) for x in run.timeline.x[:1] + run.timeline.x[-1:]]
        figure.curves.append(Curve(wording.run_name(run, index), index, points))
    return figure
