"""The charts of a report: its growth as stacked parts, its peaks by input, or runs side by side."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from operator import add

from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._report.model import Finding, Outlier, ReportData
from jupyter_memlens._units import MB
from jupyter_memlens._views import wording
from jupyter_memlens._views.growth_parts import CACHED, GREY, MAPPED, devices_of, growth_parts, levels_of
from jupyter_memlens._views.layers import AXES, FLAT, Chart, Layer, highest_between, rows_to_draw

_FINAL_ROWS = 400
_LIVE_ROWS = 80  # a run in progress is redrawn twice a second on the user's time
_WORTH_DRAWING = 0.03  # of the chart's height
_PEAKS_WORTH_DRAWING = 0.2


def charts_of(data: ReportData) -> list[Chart]:
    """At most three."""
    if data.kind == "comparison":
        return list(filter(None, [_comparison(data.runs)]))
    if data.kind != "run" or len(data.timeline.x) < 2:
        return []
    by_input = list(filter(None, map(_peak_by_input, data.findings)))
    return [*_growth_charts(data), *by_input[:1]]


def _growth_charts(data: ReportData) -> list[Chart]:
    """That of the device that the verdict is about, and of one other where memory has moved."""
    charts = {device: _growth(data, device) for device in devices_of(data.timeline)}
    blamed = [finding.device for finding in data.findings if finding.cause != "none"][:1]
    first, *others = sorted(charts, key=lambda device: (device not in blamed, -_height(charts[device].layers)))
    return [charts[first], *[charts[device] for device in others if _height(charts[device].layers) > FLAT][:1]]


def _height(layers: list[Layer]) -> float:
    return max((max(layer.y) for layer in layers), default=0)


def _growth(data: ReportData, device: str) -> Chart:
    timeline = data.timeline
    is_running = data.status == "running"
    rows = rows_to_draw(timeline, _LIVE_ROWS if is_running else _FINAL_ROWS)
    layers = _stack(data, device, rows)
    top = layers[-1]
    worst = _worst_iterations(data, device)
    layers += _peaks(data, device, rows, top, worst)
    layers += _limit(data, device, layers)
    layers += _marks(worst, [(each.iteration, _height_at(top, each.iteration) + each.peak_bytes) for each in worst])
    on_host = " in RAM" if len(devices_of(timeline)) > 1 else ""
    where = on_host if device == HOST else f" on {device}"
    since = "the run began" if timeline.axis == "second" else "the loop began"
    return Chart(
        f"Memory added{where} since {since}",
        AXES[timeline.axis],
        layers,
        whole=timeline.axis != "second",
        compact=data.cause == "none" and data.leak is False and not is_running,
    )


def _stack(data: ReportData, device: str, rows: list[int]) -> list[Layer]:
    """The parts that are large enough to see, and at least one."""
    parts = growth_parts(data, device)
    least = max(MB, _WORTH_DRAWING * max(max(part.sizes) for part in parts))
    x = [data.timeline.x[row] for row in rows]
    base: list[float] = [0] * len(rows)
    layers = []
    for part in [part for part in parts if max(part.sizes) >= least] or parts[:1]:
        top = list(map(add, base, (part.sizes[row] for row in rows)))
        layers.append(Layer(part.name, "area", x, top, part.hue, base))
        base = top
    return layers


def _peaks(data: ReportData, device: str, rows: list[int], top: Layer, worst: list[Outlier]) -> list[Layer]:
    """A row has the highest peak since the row before. A worst iteration's is drawn where it really was."""
    above = highest_between(levels_of(data.timeline, device).above, rows)
    if max(above) < max(FLAT, _PEAKS_WORTH_DRAWING * max(top.y)):
        return []
    peaks = dict(zip(top.x, above, strict=True))
    for outlier in worst:
        # Iterations count from 0, and a row holds the peak of those that ended by its x.
        peaks[top.x[min(bisect_right(top.x, outlier.iteration), len(top.x) - 1)]] = 0
    for outlier in worst:
        peaks = {max(0, outlier.iteration - 1): 0, outlier.iteration + 1: 0} | peaks
        peaks[outlier.iteration] = outlier.peak_bytes
    x = sorted(peaks)
    base = [_height_at(top, at) for at in x]
    return [Layer("brief peaks", "band", x, list(map(add, base, map(peaks.__getitem__, x))), GREY, base)]


def _height_at(layer: Layer, x: float) -> float:
    after = min(max(1, bisect_left(layer.x, x)), len(layer.x) - 1)
    share = (x - layer.x[after - 1]) / max(1e-9, layer.x[after] - layer.x[after - 1])
    return layer.y[after - 1] + min(1, share) * (layer.y[after] - layer.y[after - 1])


def _limit(data: ReportData, device: str, layers: list[Layer]) -> list[Layer]:
    """Drawn only once it is near: a distant limit would flatten the rest."""
    forecast = data.forecast
    if forecast is None:
        return []
    limited = forecast.limit if forecast.limit in devices_of(data.timeline) else HOST
    if limited != device:
        return []
    counted = [layer for layer in layers if layer.kind == "area" and layer.name not in (MAPPED, CACHED)]
    height = sum(layer.y[-1] - layer.base[-1] for layer in counted) + forecast.headroom_bytes
    if height > 2 * max(FLAT, _height(layers)):
        return []
    x = data.timeline.x
    return [Layer("limit", "limit", [x[0], x[-1]], [height, height])]


def _worst_iterations(data: ReportData, device: str) -> list[Outlier]:
    if data.timeline.axis != "iteration" or not data.findings or data.findings[0].device != device:
        return []
    return data.findings[0].outliers


def _marks(outliers: list[Outlier], points: list[tuple[float, float]]) -> list[Layer]:
    if not outliers:
        return []
    labels = [f"{outlier.iteration:,}" for outlier in outliers]
    return [Layer("worst iterations", "marks", [x for x, _ in points], [y for _, y in points], labels=labels)]


def _peak_by_input(finding: Finding) -> Chart | None:
    """Peak against the quantity that explains it."""
    if len(finding.points) < 2:
        return None
    x, y = map(list, zip(*sorted(finding.points), strict=True))
    measured = [outlier for outlier in finding.outliers if outlier.value is not None]
    marks = _marks(measured, [(outlier.value or 0, outlier.peak_bytes) for outlier in measured])
    is_whole = all(value == int(value) for value in x)
    layers = [Layer("one iteration", "dots", x, y), *marks]
    return Chart("Memory needed by input", finding.quantity or "input size", layers, is_whole)


def _comparison(runs: list[ReportData]) -> Chart | None:
    """One line a run, for the device that has grown most. Where no run leaks, the peaks are drawn too."""
    drawn = [(index, run) for index, run in enumerate(runs) if len(run.timeline.x) >= 2]
    devices = dict.fromkeys(device for _, run in drawn for device in devices_of(run.timeline))
    if not devices:
        return None
    with_peaks = not any(run.leak for run in runs)
    by_device = {
        device: [layer for index, run in drawn for layer in _run_layers(run, index, device, with_peaks)]
        for device in devices
    }
    device = max(by_device, key=lambda device: _height(by_device[device]))
    where = "" if device == HOST else f" on {device}"
    x_label = " / ".join(dict.fromkeys(AXES[run.timeline.axis] for _, run in drawn))
    is_whole = all(run.timeline.axis != "second" for _, run in drawn)
    return Chart(f"Memory added{where} and still in use", x_label, by_device[device], is_whole)


def _run_layers(run: ReportData, index: int, device: str, with_peaks: bool) -> list[Layer]:
    rows = rows_to_draw(run.timeline, _FINAL_ROWS)
    name = wording.run_name(run, index)
    x = [run.timeline.x[row] for row in rows]
    parts = [part for part in growth_parts(run, device) if part.is_in_use]
    y: list[float] = [sum(part.sizes[row] for part in parts) for row in rows]
    line = Layer(name, "line", x, y, index)
    if not with_peaks:
        return [line]
    above = highest_between(levels_of(run.timeline, device).above, rows)
    return [line, Layer(f"{name}: brief peaks", "band", x, list(map(add, y, above)), index, y)]
