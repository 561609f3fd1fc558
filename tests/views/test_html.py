import json
import re
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from support import reports

from jupyter_memlens._report.model import ReportData, Timeline
from jupyter_memlens._report.storage.codec import from_dict
from jupyter_memlens._views.bundle import MIME_TYPE, mime_bundle
from jupyter_memlens._views.html import render_html
from jupyter_memlens._views.page import render_page
from jupyter_memlens._views.tables import runs_table


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def charts(self):
        """The words of each chart image, which must be well-formed XML."""
        images = [b64decode(attrs["src"].split(",")[1]) for tag, attrs in self.tags if tag == "img"]
        return [list(ElementTree.fromstring(image).itertext()) for image in images]


@pytest.mark.parametrize("build", reports.ALL)
def test_every_kind_of_report_has_all_three_forms(build):
    data = build()
    bundle = json.loads(json.dumps(mime_bundle(data), allow_nan=False))
    html = Parsed(bundle["text/html"])
    assert from_dict(bundle[MIME_TYPE]) == data
    assert data.summary in bundle["text/plain"]
    assert data.summary in html.text
    assert html.tags[0][1]["data-memlens-iterations"] == str(data.iterations)


def test_the_html_has_the_answer_and_a_chart():
    html = Parsed(render_html(reports.graph_leak()))
    for expected in ("results[*]['rmse']", "experiment.py:38", "metric(self.net).detach()", "AddmmBackward0", "▶ 38"):
        assert expected in html.text
    [words] = html.charts()
    assert {"iteration", "results[*]['rmse']", "+100 MB"} <= set(words)


def test_the_chart_image_brings_its_own_background():
    """An image cannot follow the page's theme, and its labels are dark."""
    [source] = [attrs["src"] for tag, attrs in Parsed(render_html(reports.graph_leak())).tags if tag == "img"]
    image = ElementTree.fromstring(b64decode(source.split(",")[1]))
    background = image[0]
    assert (background.get("width"), background.get("height")) == (image.get("width"), image.get("height"))
    assert min(bytes.fromhex(background.get("fill")[1:])) > 240
    assert max(bytes.fromhex(image.get("fill")[1:])) < 120


def test_input_size_adds_peak_against_the_quantity():
    growth, peaks = Parsed(render_html(reports.input_size())).charts()
    assert "23" in growth
    assert {"23", "boxes.shape[0]"} <= set(peaks)


def test_markup_in_a_report_is_shown_as_text():
    html = Parsed(render_html(reports.with_text(reports.MARKUP + "\x00")))
    assert {tag for tag, _ in html.tags} <= {"div", "span", "b", "br", "table", "tr", "td", "details", "summary", "img"}
    assert not [attrs for _, attrs in html.tags if "onerror" in attrs or "id" in attrs]
    assert reports.MARKUP in html.text
    assert all(any(reports.MARKUP[:30] in word for word in words) for words in html.charts())


@pytest.mark.parametrize(
    "timeline",
    [
        Timeline(x=[0], seconds=[0], series={"private": [1]}),
        Timeline(x=[0, 0], seconds=[0, 0], series={"private": [1, 1]}),
        Timeline(x=[-1e99, -1e99], seconds=[0, 0], series={"private": [10**99, -(10**99)]}),
        Timeline(x=[0, 1e-300], seconds=[0, 0], series={"peak": [1, 2]}, trend=[[0, 0], [1, 1]]),
    ],
)
def test_odd_timelines_still_give_the_verdict(timeline):
    data = reports.flat()
    data.timeline = timeline
    assert "NOT A LEAK" in Parsed(render_html(data)).text


def test_a_page_holds_its_report_whatever_the_text():
    data = reports.with_text(reports.MARKUP + "<!--\ud800")
    page = render_page(data).encode().decode()
    [embedded] = re.findall(r'<script type="application/json" id="memlens-report">(.*?)</script>', page, re.DOTALL)
    assert from_dict(json.loads(embedded)) == data
    assert [tag for tag, _ in Parsed(page).tags].count("script") == 3


def test_a_comparison_does_not_say_that_a_run_with_no_verdict_leaks_nothing():
    runs = [reports.flat(), ReportData(summary="too few iterations")]
    assert [row.cells[4].text for row in runs_table(runs).rows] == ["none", "unknown"]
