"""CellDisplay in real kernels, driven by hand so that the order of updates and user output is fixed."""

import subprocess
import sys
from itertools import groupby
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from support import reports
from support.kernel import Kernel

from jupyter_memlens._views.bundle import MIME_TYPE

WIDGET = "application/vnd.jupyter.widget-view+json"
SETUP = f"""
import gc, runpy, sys, time
from concurrent.futures import ThreadPoolExecutor
from IPython.display import clear_output
from jupyter_memlens._frontends.notebook.display import CellDisplay, preload

reports = runpy.run_path({str(Path(reports.__file__))!r})
thread = ThreadPoolExecutor(1)
preload()

def begin(interactive=False):
    global shown
    if interactive:
        get_ipython().kernel._allow_stdin = True  # as a browser's requests do
    shown = CellDisplay(get_ipython())
    shown.open(reports["running"](0))

def update(iterations):
    thread.submit(shown.update, reports["running"](iterations)).result()

def pause():
    time.sleep(0.06)  # until the display is worth putting back

def end():
    shown.close(reports["graph_leak"]())
"""


@pytest.fixture(scope="module")
def kernel():
    with Kernel() as started:
        started.run(SETUP)
        yield started


def summarise(outputs):
    """Neighbouring texts are joined as in a browser, since ipykernel's timer may flush in the middle of a `print`."""
    for is_stream, group in groupby(outputs, lambda output: output.output_type == "stream"):
        if is_stream:
            yield "".join(output.text for output in group)
            continue
        for output in group:
            yield output.data[MIME_TYPE]["status"] if MIME_TYPE in output.data else output.data["text/plain"]


CLEARING = {
    "begin(); print('a'); update(1); end()": ["finished", "a\n"],
    "begin(); print('a'); clear_output(); print('b'); end()": ["finished", "b\n"],
    "begin(); clear_output(); update(1); print('b'); end()": ["finished", "b\n"],
    "begin(); print('a'); clear_output(wait=True); print('b', flush=True); update(1); end()": ["finished", "b\n"],
    "begin(); print('a'); clear_output(wait=True); update(1); end()": ["finished", "a\n"],
    "begin(); print('a'); clear_output(wait=True); display(1); end()": ["finished", "1"],
    "begin()\nfor i in range(3):\n pause(); print(i); clear_output(wait=True); update(i)\nend()": ["finished", "2\n"],
    "begin()\nfor i in range(3):\n pause(); clear_output(); print(i)\nend()": ["finished", "2\n"],
    "begin(); clear_output(); clear_output(); pause(); print('b'); end()": ["finished", "b\n"],
    "print('a'); begin(); end()": ["a\n", "finished"],
    "import ipywidgets\nbegin()\nwith ipywidgets.Output(): clear_output()\nupdate(1); end()": ["finished"],
    "%%capture\nbegin(); update(1); end()": [],
    "CellDisplay(get_ipython()).close(reports['flat']())": ["finished"],
    "begin(); clear_output(); update(1)": ["running"],
}


def test_the_report_and_the_users_output_both_survive_clearing():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in [SETUP, *CLEARING]])
    NotebookClient(notebook, timeout=120).execute()
    outputs = [list(summarise(cell.outputs)) for cell in notebook.cells[1:]]
    assert dict(zip(CLEARING, outputs, strict=True)) == CLEARING
    assert "anywidget" not in str(notebook.metadata)


def test_updates_from_a_thread_reach_the_cell(kernel):
    outcome = kernel.run("begin(); update(5); update(9); end(); update(11)")
    assert [bundle[MIME_TYPE]["iterations"] for bundle in outcome.displays] == [0, 5, 9, 40]
    assert 'data-memlens-iterations="9"' in outcome.displays[2]["text/html"]
    assert len(outcome.contents("display_data")) == 1
    assert outcome.stream("stdout") == ""


def test_a_loop_that_clears_without_pause_keeps_its_last_output_and_the_report(kernel):
    outcome = kernel.run("begin()\nfor i in range(200):\n print(i); clear_output(wait=True)\nend()")
    kinds = [message["msg_type"] for message in outcome.messages]
    after = kinds[len(kinds) - kinds[::-1].index("clear_output") :]
    assert (after.count("stream"), after.count("display_data")) == (1, 1)
    assert len(outcome.displays) <= 3 + outcome.seconds / 0.05
    assert sum(MIME_TYPE in bundle for bundle in outcome.displays) <= 3 + outcome.seconds


def test_a_browser_gets_one_widget_for_all_runs_that_is_empty_at_the_end(kernel):
    kernel.run("begin(True); end()")
    outcome = kernel.run("begin(True); widget = shown._live._widget; update(5); end()")
    assert outcome.contents("comm_open", "comm_close") == []
    assert outcome.displays[1][WIDGET]["model_id"] == kernel.value("widget.model_id")
    assert sum(len(buffer) for message in outcome.messages for buffer in message["buffers"]) == 0
    last = {c["transient"]["display_id"]: c["data"] for c in outcome.contents("display_data", "update_display_data")}
    assert not any(WIDGET in bundle for bundle in last.values())
    assert kernel.value("widget.report") == ""
    assert kernel.value("'send' in vars(get_ipython().display_pub.session)") is False


@pytest.mark.parametrize(
    "sign",
    [
        "__vsc_ipynb_file__ = 'a.ipynb'",
        "get_ipython().parent_header['metadata']['cellId'] = 'vscode-notebook-cell:/a.ipynb#W0sZmlsZQ'",
    ],
)
def test_vs_code_gets_the_refreshing_html_and_no_widget(kernel, sign):
    outcome = kernel.run(f"{sign}\nbegin(True); update(5); end(); globals().pop('__vsc_ipynb_file__', None)")
    assert [bundle[MIME_TYPE]["iterations"] for bundle in outcome.displays] == [0, 5, 40]
    assert outcome.contents("comm_open", "comm_msg") == []


def test_updates_import_nothing_and_keep_nothing(kernel):
    kernel.run("""
        def count():
            for iterations in range(100):
                update(iterations)
            gc.collect()
            return sys.getallocatedblocks()

        begin(True)
        modules = set(sys.modules)
        first, second = count(), count()
        imported = sorted(set(sys.modules) - modules)
        end()
    """)
    assert kernel.value("imported") == []
    assert kernel.value("second - first") < 500  # a hundred kept updates would be tens of thousands
    assert kernel.value("'bokeh' in sys.modules") is False


def test_without_the_widget_packages_the_html_still_refreshes():
    with Kernel() as kernel:
        kernel.run("import sys; sys.modules['anywidget'] = None")
        kernel.run(SETUP)
        displays = kernel.run("begin(True); update(5); end()").displays
    assert [bundle[MIME_TYPE]["iterations"] for bundle in displays] == [0, 5, 40]


def test_a_terminal_gets_the_text_once(tmp_path):
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "-c", SETUP + "begin(); update(1); end()"]
    printed = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert printed.count("LEAK") == 1
    assert "held by    results[*]['rmse']" in printed
