"""What an install without Node gives: the live widget, and HTML where widgets do not work either."""

from playwright.sync_api import expect
from support.frontend import (
    CLEARING_LEAK,
    ENDLESS_LEAK,
    LOAD,
    VIEW,
    Server,
    expect_chart_to_advance,
    expect_to_rise,
    expect_to_stay_still,
)

ANY_VIEW = "[data-memlens-iterations]"


def test_the_widget_is_live_and_ends_in_html_that_survives_the_sanitiser(plain_server, open_notebook):
    notebook = open_notebook(plain_server, LOAD, ENDLESS_LEAK, "report.widget()")
    notebook.run(0)
    notebook.start(1)
    expect_chart_to_advance(notebook.view(1))
    expect(notebook.cell(1).locator(ANY_VIEW)).to_have_count(1)
    expect(notebook.view(1)).to_contain_text("LEAK SO FAR")
    notebook.view(1).get_by_role("button", name="Stop").click()
    output = notebook.cell(1).locator(".jp-OutputArea")
    expect(output).to_contain_text("interrupted")
    expect(output.locator(VIEW)).to_have_count(0)

    notebook.run(2)
    expect(notebook.view(2).locator("canvas").first).to_be_attached()
    expect(notebook.view(2).locator(".ml-holder")).to_contain_text("kept")

    notebook.reopen_without_kernel()
    expect(output).to_contain_text("held by")
    expect(output).not_to_contain_text("model not found")
    expect(output.get_by_role("img", name="Chart of memory")).to_have_js_property("naturalWidth", 720)
    expect(output.get_by_text("LEAK", exact=True)).to_have_css("background-color", "rgb(198, 47, 47)")


def test_the_widget_stays_still_under_clearing_and_short_runs_log_no_error(plain_server, open_notebook, page):
    errors = []
    page.on("pageerror", lambda error: errors.append(error.message))
    notebook = open_notebook(plain_server, LOAD, "%%memlens\npass", CLEARING_LEAK)
    notebook.run(0, 1, 1)
    notebook.start(2)
    view = notebook.view(2)
    expect_chart_to_advance(view)
    expect_to_stay_still(view)
    expect(notebook.cell(2).locator(ANY_VIEW)).to_have_count(1)
    view.get_by_role("button", name="Stop").click(delay=300)
    expect(notebook.cell(2)).to_contain_text("interrupted")
    expect(view).to_have_count(0)
    assert [message for message in errors if "anywidget" in message] == []


def test_the_html_refreshes_where_widgets_do_not_work(tmp_path, open_notebook):
    with Server(tmp_path, None, disabled=["@jupyter-widgets/jupyterlab-manager", "anywidget"]) as server:
        notebook = open_notebook(server, LOAD, CLEARING_LEAK)
        notebook.run(0)
        notebook.start(1)
        html = notebook.cell(1).locator(ANY_VIEW)
        expect(html.get_by_role("img", name="Chart of memory")).to_be_visible()
        expect_to_rise(html, "data-memlens-iterations")
        assert notebook.cell(1).locator(VIEW).count() == 0
