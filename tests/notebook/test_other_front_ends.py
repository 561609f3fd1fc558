"""The magic in terminal IPython and under nbclient."""

import os
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from support.cells import LEAK

SETUP = "%load_ext jupyter_memlens\nimport numpy as np"


def notebook_of(*cells):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])


def test_terminal_ipython_prints_the_text_view(tmp_path):
    cell = "%%memlens\n" + LEAK
    program = f"""
from IPython.terminal.interactiveshell import TerminalInteractiveShell
shell = TerminalInteractiveShell.instance(simple_prompt=True)
for cell in {[SETUP, cell]!r}:
    shell.run_cell(cell, store_history=True).raise_error()
"""
    shown = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | {"IPYTHONDIR": str(tmp_path), "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        check=True,
    ).stdout
    assert shown.count("LEAK") == 1
    assert "kept.append(np.ones(250_000))" in shown
    assert "<div" not in shown


def test_nbclient_stores_the_final_report(tmp_path):
    notebook = notebook_of(SETUP, "%%memlens\n" + LEAK + "len(kept)")
    NotebookClient(notebook).execute(cwd=str(tmp_path))
    nbformat.validate(notebook)
    outputs = {output.output_type: output.data for output in notebook.cells[1].outputs}
    assert len(notebook.cells[1].outputs) == 2
    assert outputs["execute_result"] == {"text/plain": "40"}
    assert "kept.append" in outputs["display_data"]["text/plain"]


def test_nbclient_stops_at_an_error_in_a_profiled_cell(tmp_path):
    notebook = notebook_of(SETUP, "%%memlens\n" + LEAK + "1 / 0", "print('reached')")
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        NotebookClient(notebook).execute(cwd=str(tmp_path))
    assert notebook.cells[2].outputs == []
