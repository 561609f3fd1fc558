"""Reports built by hand, so that the views are tested without the recorder."""

from __future__ import annotations

from pathlib import Path

from jupyter_memlens._report.model import (
    Finding,
    Fix,
    Forecast,
    Hop,
    Line,
    Location,
    Outlier,
    ReportData,
    Saved,
    TensorGroup,
    Timeline,
)

MB = 1_000_000
RELEASED = Path(__file__).parents[1] / "storage" / "released"  # files that 0.1.0 wrote
MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b id=injected>$$x$$"


def timeline(rows: int = 40, rate: float = 4.3 * MB) -> Timeline:
    private = [int(300 * MB + row * rate) for row in range(rows + 1)]
    return Timeline(
        axis="iteration",
        x=list(range(rows + 1)),
        seconds=[row / 10 for row in range(rows + 1)],
        series={
            "private": private,
            "peak": [size + 9 * MB * bool(row) for row, size in enumerate(private)],
            "file-backed": [90 * MB] * (rows + 1),
        },
        trend=[[0, private[0]], [rows, private[-1]]] if rate else [],
    )


def graph_leak() -> ReportData:
    source = "        scores[name][epoch] = metric(self.net)"
    location = Location("experiment.py", 38, source, "Test.run")
    fix = Fix("experiment.py", 38, source, f"{source}.detach()")
    path = [
        Hop("results", "list", 1, 172 * MB),
        Hop("[*]", "dict", 40, 172 * MB),
        Hop("['rmse']", "Tensor", 320, 170 * MB),
    ]
    saved = [Saved("AddmmBackward0", 640, 120 * MB), Saved("ReluBackward0", 320, 50 * MB)]
    holder = "results[*]['rmse']"
    graph = Finding(
        "graph", True, "autograd graphs are kept", 170 * MB, 4.3 * MB, holder=holder, path=path, saved=saved
    )
    graph.location, graph.fix, graph.calls = location, fix, [Location("In[3]", 5, "    results.append(test.run())")]
    graph.evidence = ["320 tensors still have a grad_fn"]
    graph.advice = "Store it without its graph, with `.detach()`."
    return ReportData(
        title="In[3]",
        seconds=4.0,
        leak=True,
        cause="graph",
        summary="autograd graphs are kept: +4.3 MB an iteration, 172 MB after 40 iterations",
        iterations=40,
        total_iterations=40,
        bytes_per_iteration=4.3 * MB,
        peak_bytes=481 * MB,
        forecast=Forecast(
            "the machine", 24_000 * MB, 23_000 * MB, "at this rate memory runs out in about 5,300 iterations", 5300
        ),
        findings=[graph, Finding("objects", False, "results[*]['states'] grows 50 kB an iteration", 2 * MB, 50_000)],
        tensors=[
            TensorGroup(
                holder,
                320,
                [],
                "float32",
                "cpu",
                "SqrtBackward0",
                1280,
                170 * MB,
                True,
                True,
                path,
                saved,
                location,
                fix,
            ),
            TensorGroup("loss", 1, [8, 2], "float32", "cpu", "MulBackward0", 64, 9000, False),
        ],
        lines=[
            Line("In[3]", 4, "for epoch in range(40):", kept_bytes=0, peak_bytes=0),
            Line("In[3]", 5, "    results.append(test.run())", None, 4_300_000, 13 * MB, True),
            Line("experiment.py", 38, source, "Test.run", 4_250_000, 9 * MB),
        ],
        timeline=timeline(),
    )


def flat() -> ReportData:
    data = ReportData(title="In[4]", seconds=4.0, leak=False, summary="memory is flat", iterations=40)
    data.peak_bytes, data.timeline = 309 * MB, timeline(rate=0)
    return data


def running(iterations: int = 12) -> ReportData:
    data = ReportData(status="running", title="In[3]", seconds=1.2, iterations=iterations, total_iterations=1000)
    data.leak, data.summary, data.bytes_per_iteration = True, "memory grows", 4.3 * MB
    data.peak_bytes, data.timeline = 360 * MB, timeline(iterations)
    return data


def input_size() -> ReportData:
    data = flat()
    data.cause, data.summary = "input-size", "the peak follows the input"
    data.timeline.series["peak"][24] = 500 * MB
    finding = Finding("input-size", False, data.summary, quantity="boxes.shape[0]")
    finding.outliers = [Outlier(23, 200 * MB, True, 290, "sample['id'] = 23")]
    finding.points = [[5, 9 * MB], [8, 10 * MB], [290, 200 * MB]]
    data.findings = [finding]
    return data


def scan() -> ReportData:
    run = graph_leak()
    return ReportData(kind="scan", leak=True, summary="graphs pile up", findings=run.findings[:1], tensors=run.tensors)


def comparison() -> ReportData:
    return ReportData(kind="comparison", summary="the leak is gone", runs=[graph_leak(), flat()])


def with_text(text: str) -> ReportData:
    """A report with `text` in every field that a user's program, or the author of a saved file, can fill."""
    data = graph_leak()
    at, hop, saved = Location(text, 1, text, text), Hop(text, text, 1, 1), Saved(text, 1, 1)
    fix = Fix(text, 1, text, f"{text}.detach()")
    outlier = Outlier(3, MB, False, 1.0, text)
    points = [[1.0, MB], [2.0, 2 * MB]]
    main = Finding("graph", True, text, 1, 1, True, text, text, at, [at], fix, [text], text, [hop], [saved], text)
    main.outliers, main.points = [outlier], points
    data.findings = [main, Finding("objects", False, text, 100 * MB, holder=text)]
    data.tensors = [TensorGroup(text, 1, None, text, text, text, 1, 1, True, True, [hop], [saved], at, fix)]
    data.title = data.summary = data.ending = data.started = text
    data.status, data.notes, data.lines = "error", [text], [Line(text, 1, text, text, MB, MB)]
    data.forecast = Forecast(text, 600 * MB, MB, text, 1)
    data.timeline.series[text] = data.timeline.series["private"]
    return data


ALL = [ReportData, graph_leak, flat, running, input_size, scan, comparison]
