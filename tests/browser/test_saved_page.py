"""The view itself, in the page that report.save() writes."""

import json
import random
import re

import pytest
from playwright.sync_api import expect
from support import reports
from support.frontend import VIEW

from jupyter_memlens._report.model import TensorGroup
from jupyter_memlens._report.storage.codec import from_dict
from jupyter_memlens._units import format_bytes
from jupyter_memlens._views import assets
from jupyter_memlens._views.page import render_page


@pytest.fixture
def show(page, tmp_path):
    """Opens a report's page. The test fails if a script on it does."""
    errors = []
    page.on("pageerror", errors.append)

    def open_(data, **changes):
        def changed(match):
            return match[1] + json.dumps(json.loads(match[2]) | changes).replace("<", "\\u003c")

        html = re.sub(r'(id="memlens-report">)([^<]*)', changed, render_page(data))
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(VIEW)).to_be_visible()
        return page.locator(VIEW)

    yield open_
    assert errors == []


def open_everything(view):
    for section in view.locator("details:not([open]) > summary").element_handles():
        section.click()
    for row in view.locator(".ml-opener").all():
        row.click()


def picture(chart):
    """The chart's pixels, once they have settled."""
    chart.page.mouse.move(0, 0)
    expect(chart.locator("canvas").first).to_be_attached()
    before = None
    while before != (before := chart.screenshot()):
        chart.page.wait_for_timeout(400)
    return before


@pytest.mark.parametrize(
    ("build", "label", "charts"),
    [
        (reports.graph_leak, "LEAK", 1),
        (reports.flat, "NOT A LEAK", 1),
        (reports.running, "LEAK SO FAR", 1),
        (reports.input_size, "NOT A LEAK", 2),
        (reports.scan, "LEAK", 0),
        (reports.comparison, "COMPARISON", 1),
    ],
)
def test_each_kind_of_report_fits_a_narrow_window(show, page, build, label, charts):
    page.set_viewport_size({"width": 360, "height": 800})
    view = show(build())
    expect(view.locator(".ml-headline")).to_have_text(f"{label} {build().summary}")
    expect(view).to_have_attribute("data-memlens-iterations", str(build().iterations))
    expect(view.locator(".ml-canvas:has(canvas)")).to_have_count(charts)
    open_everything(view)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("width", [300, 600, 1300])
def test_names_and_sizes_are_always_in_sight(show, page, width):
    """300 px is what JupyterLab leaves an output in a window of 600."""
    page.set_viewport_size({"width": width, "height": 800})
    leak = reports.graph_leak()
    leak.tensors[0].grad_fn = "CompiledFunctionBackward" * 5
    leak.tensors[0].holder = "trainer.callbacks['best_checkpoint'].validation_outputs[*]['logits']"
    leak.lines[0].file = "experiments/segmentation/ablations/long_name_of_a_module.py"
    for data, headings in [
        (leak, ["Keeps alive", "Own data", "Kept"]),
        (reports.comparison(), ["Leak per iteration", "Process peak"]),
    ]:
        view = show(data)
        open_everything(view)
        for heading in headings:
            expect(view.locator(".ml-grid").get_by_role("columnheader", name=heading)).to_be_visible()
        hidden = view.locator(".ml-scroll").evaluate_all("(all) => all.map((e) => e.scrollWidth - e.clientWidth)")
        assert set(hidden) == {0}
    expect(view.locator(".ml-left-out").first).to_contain_text("Cause graph")


def test_the_chart_has_a_readout_zooms_and_hides_series(show, page):
    view = show(reports.graph_leak())
    chart = view.locator(".ml-canvas").first
    whole, box = picture(chart), chart.bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 40, steps=5)
    expect(page.get_by_text(re.compile(r"^\+\d+ MB$"))).to_be_visible()
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 140, steps=5)
    page.mouse.up()
    assert picture(chart) != whole
    view.get_by_role("button", name="Reset").first.click()
    assert picture(chart) == whole
    entry = view.locator(".ml-legend").get_by_role("button", name="results[*]")
    entry.click()
    expect(entry).to_have_attribute("aria-pressed", "false")
    assert picture(chart) != whole


def test_a_finding_opens_from_the_keyboard_and_its_fix_copies(show, page):
    view = show(reports.graph_leak())
    view.locator("summary", has_text="Findings").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.type("rmse")
    for _ in range(7):  # past the column headings
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(view.locator(".ml-opened")).to_contain_text(re.compile("40 × dict.*AddmmBackward0.*120 MB"))  # noqa: RUF001
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(view.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == reports.graph_leak().findings[0].fix.new


def test_tensors_sort_filter_and_page(show):
    data = reports.scan()
    data.tensors = [TensorGroup(f"t{n}", 1, [], "float32", "cpu", "Mul", 4, n * 100, False) for n in range(60)]
    view = show(data)
    holders = view.get_by_role("table", name="tensors").locator(".ml-opener")
    expect(holders).to_have_count(25)
    view.get_by_role("button", name="Show more").click()
    expect(holders).to_have_count(60)
    view.get_by_label("Filter tensors").fill("T5")
    view.get_by_role("button", name="Keeps alive").click()
    expect(holders).to_have_text([f"t{n}" for n in [*range(59, 49, -1), 5]])
    view.get_by_role("button", name="Keeps alive").click()
    expect(holders.first).to_have_text("t5")


def test_the_storing_line_is_marked_in_words(show):
    view = show(reports.graph_leak())
    view.get_by_text("Memory by line").click()
    expect(view.locator("tr", has_text="stored here")).to_contain_text(re.compile(r"\+4\.3 MBat least 9\.0 MB38"))


def test_the_view_follows_the_theme(show, page):
    view = show(reports.graph_leak())
    expect(view).to_have_attribute("data-theme", "light")
    page.emulate_media(color_scheme="dark")
    expect(view).to_have_attribute("data-theme", "dark")
    expect(view.locator(".ml-canvas:has(canvas)")).to_have_count(1)


def test_markup_is_shown_as_text(show, page):
    view = show(reports.with_text(reports.MARKUP + "\u202e"))
    open_everything(view)
    picture(view.locator(".ml-canvas").first)
    view.locator(".ml-canvas").first.hover()
    expect(view.locator(".ml-holder").first).to_have_text(reports.MARKUP + "\\u202e")
    assert page.locator("#injected, img").count() == 0
    assert "\u202e" not in view.inner_text()


def test_fields_of_the_wrong_type_are_ignored(show):
    damaged = {"findings": [None, 3, {"fix": [], "path": "x"}], "timeline": {"x": [1, "a"], "series": 7}, "lines": {}}
    view = show(reports.graph_leak(), iterations="many", forecast="soon", **damaged)
    open_everything(view)
    expect(view).to_contain_text("autograd graphs are kept")


def test_a_newer_format_says_so(show):
    expect(show(reports.flat(), format=2)).to_contain_text("the report has format 2")


@pytest.mark.parametrize(("name", "charts"), [("graph-leak", 1), ("input-size", 2), ("scan", 0), ("comparison", 1)])
def test_a_report_that_the_first_release_saved_draws(show, name, charts):
    data = from_dict(json.loads((reports.RELEASED / f"{name}.json").read_text(encoding="utf-8")))
    view = show(data)
    expect(view.locator(".ml-headline")).to_contain_text(data.summary.replace("`", ""))
    expect(view.locator(".ml-canvas:has(canvas)")).to_have_count(charts)
    open_everything(view)
    for finding in data.findings:
        for text in finding.evidence:
            expect(view).to_contain_text(text.replace("`", "").rstrip("."))


def test_the_view_writes_numbers_as_python_does(page):
    draw = random.Random(0)
    values = [0, 0.4, 999.5, 9950, 4_250_000, 12_500, 2.5, 150, 3e15]
    values += [round(10 ** draw.uniform(0, 13), -draw.randrange(6)) for _ in range(2000)]
    script = """async ([source, values]) => {
        const { bytes } = await import(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
        return values.map((value) => [bytes(value), bytes(-value, true)]);
    }"""
    expected = [[format_bytes(value), format_bytes(-value, signed=True)] for value in values]
    assert page.evaluate(script, [assets.script("format.js"), values]) == expected
