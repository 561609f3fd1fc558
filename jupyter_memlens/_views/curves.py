"""What the chart image draws. js/curves.js makes the same choices for the interactive chart."""

from __future__ import annotations

from dataclasses import dataclass, field

from jupyter_memlens._model import Finding, ReportData, Timeline
from jupyter_memlens._units import MB
from jupyter_memlens._views import wording

Point = tuple[float, float]

_AXES = {"iteration": "iteration", "step": "step of the inner loop", "second": "seconds"}


@dataclass
class Curve:
    """Growth since the first reading: totals would flatten a leak against what the imports take."""

    name: str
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
    names = _moving_series(timeline)
    if not names:
        return None
    figure = Figure(_AXES.get(timeline.axis, ""), [_curve(timeline, name, max_rows) for name in names])
    figure.trend = _trend(timeline)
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


def _moving_series(timeline: Timeline) -> list[str]:
    spans = {name: max(values) - min(values) for name, values in _columns(timeline).items()}
    floor = max(MB, 0.03 * max(spans.values(), default=0))
    return [name for name, span in spans.items() if span >= floor or name == "private" or name.endswith("allocated")]


def _curve(timeline: Timeline, name: str, max_rows: int) -> Curve:
    x, values = timeline.x, timeline.series[name]
    stride = -(-len(x) // max_rows)
    rows = [*range(0, len(x) - 1, stride), len(x) - 1]
    curve = Curve(name, [(x[row], values[row] - values[0]) for row in rows])
    peak_name = "peak" if name == "private" else name.replace("allocated", "peak")
    peaks = timeline.series.get(peak_name, [])
    if peak_name != name and len(peaks) == len(x):
        spans = zip([-1, *rows], rows, strict=False)
        curve.peaks = [(x[row], max(values[row], *peaks[last + 1 : row + 1]) - values[0]) for last, row in spans]
    return curve


def _trend(timeline: Timeline) -> list[Point]:
    """On the scale of the series that it was fitted to, which is the one that it ends nearest."""
    trend = _pairs(timeline.trend)
    if len(trend) != 2:
        return []
    fitted = min(_columns(timeline).values(), key=lambda values: abs(values[-1] - trend[1][1]))
    return [(x, y - fitted[0]) for x, y in trend]


def _limit(data: ReportData) -> float | None:
    if data.forecast is None:
        return None
    columns = _columns(data.timeline)
    values = columns.get(f"{data.forecast.limit} allocated") or columns.get("private")
    return data.forecast.limit_bytes - values[0] if values else None


def _comparison(runs: list[ReportData], max_rows: int) -> Figure | None:
    """One curve a run: the series that grew most."""
    curves = []
    for index, run in enumerate(runs):
        growth = {name: values[-1] - values[0] for name, values in _columns(run.timeline).items()}
        growth.pop("file-backed", None)
        if growth:
            curve = _curve(run.timeline, max(growth, key=growth.__getitem__), max_rows)
            curves.append(Curve(wording.run_name(run, index), curve.points))
    axes = dict.fromkeys(_AXES.get(run.timeline.axis, "") for run in runs)
    return Figure(" / ".join(axes), curves) if curves else None
