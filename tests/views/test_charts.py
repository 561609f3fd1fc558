"""What the charts show, and that they tell the same story as the words."""

import pytest
from support import reports
from support.replays import KINDS, recording_of, replayed

from jupyter_memlens._diagnose.verdict import diagnose
from jupyter_memlens._report.model import Forecast
from jupyter_memlens._views.charts import charts_of

MB = reports.MB


def thickness(layer):
    return [top - base for top, base in zip(layer.y, layer.base, strict=True)]


def areas(data):
    return {layer.name: thickness(layer) for layer in charts_of(data)[0].layers if layer.kind == "area"}


@pytest.mark.parametrize("kind", KINDS)
def test_areas_are_stacked_from_zero_and_none_is_negative(kind):
    for chart in charts_of(replayed(kind)):
        floor = None
        for layer in (layer for layer in chart.layers if layer.kind == "area"):
            assert layer.base == (floor or [0] * len(layer.x))
            assert min(thickness(layer)) >= 0
            floor = layer.y


@pytest.mark.parametrize("kind", ["graph", "objects", "objects-slices", "before-the-fix", "rerun-that-first-frees"])
def test_the_holders_area_ends_at_the_headlines_size(kind):
    data = replayed(kind)
    name, sizes = next(iter(areas(data).items()))
    assert data.findings[0].holder.startswith(name.removesuffix("..."))
    assert max(sizes) == pytest.approx(data.findings[0].kept_bytes, rel=0.1)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("allocator", "freed, not yet returned"),
        ("file-backed", "mapped files"),
        ("workers", "worker processes"),
        ("native", "outside Python's objects"),
        ("cycles", "garbage in cycles"),
    ],
)
def test_the_largest_area_is_the_cause(kind, name):
    sizes = areas(replayed(kind))
    assert max(sizes, key=lambda each: max(sizes[each])) == name


def test_a_leak_is_drawn_to_its_full_size_although_more_was_in_use_before_the_end():
    data = replayed("objects")
    data.timeline.series["live"][3] += 500 * MB
    assert next(iter(areas(data).values()))[-1] == pytest.approx(data.findings[0].kept_bytes, rel=0.1)


def test_a_cell_with_no_loop_does_not_guess_when_its_holder_grew():
    assert "means" not in areas(replayed("no-loop"))


def test_the_worst_iterations_are_marked_on_their_peaks_where_they_happened():
    *_, peaks, marks = charts_of(replayed("input-size"))[0].layers
    assert sorted(marks.x) == [23, 51, 78]
    highest = sorted(zip(peaks.y, peaks.x, strict=True), reverse=True)[:3]
    assert highest == list(zip(marks.y, marks.x, strict=True))


def test_what_a_rerun_frees_first_is_an_area_of_its_own_and_is_said():
    data = diagnose(recording_of("rerun-that-first-frees"))
    freed = areas(data)["held before the loop, then freed"]
    assert (freed[0], freed[-1]) == (pytest.approx(200 * MB, rel=0.05), 0)
    assert [note for note in data.notes if note.startswith("The loop first freed")]


def test_what_did_not_move_is_left_out_and_a_spike_is_kept():
    data = reports.flat()
    data.timeline = reports.timeline(rows=500, rate=0)
    data.timeline.series["peak"][123] += 700 * MB
    data.status = "running"
    in_use, peaks = charts_of(data)[0].layers
    assert (in_use.name, peaks.name) == ("memory in use", "brief peaks")
    assert len(in_use.x) < 100
    assert max(peaks.y) == 709 * MB


def test_a_device_has_a_chart_of_its_own_with_its_limit():
    data = reports.flat()
    data.timeline.series["cuda:0 allocated"] = [(2000 + 10 * row) * MB for row in range(41)]
    data.timeline.series["cuda:0 reserved"] = [(2000 + 12 * row) * MB for row in range(41)]
    data.forecast = Forecast("cuda:0", 2500 * MB, 100 * MB)
    [chart] = charts_of(data)
    assert "on cuda:0" in chart.title
    ends = {layer.name: layer.y[-1] for layer in chart.layers}
    assert ends == {"memory in use": 400 * MB, "freed, cached by torch": 480 * MB, "limit": 500 * MB}


def test_a_comparison_draws_what_each_run_has_in_use():
    layers = charts_of(reports.comparison())[0].layers
    ends = [(layer.name, layer.x[-1], layer.y[-1]) for layer in layers]
    assert ends == [("In[3]", 40, 172 * MB), ("In[4]", 40, 0)]


def test_a_comparison_about_peaks_draws_them():
    data = reports.comparison()
    data.runs = [reports.input_size(), reports.flat()]
    assert [max(layer.y) for layer in charts_of(data)[0].layers if layer.kind == "band"] == [200 * MB, 9 * MB]
