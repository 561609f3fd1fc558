"""The example goes from a full kernel to a freed one, by doing what the reports say."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from support.cells import MB

from jupyter_memlens._views.bundle import MIME_TYPE


@pytest.mark.long
def test_example_frees_the_kernel_without_a_restart(tmp_path):
    pytest.importorskip("torch")
    notebook = nbformat.read(Path(__file__).parent.parent / "examples" / "full_kernel.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300).execute(cwd=str(tmp_path))
    bundles = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    full, why, freed, cells = (bundle[MIME_TYPE] for bundle in bundles if MIME_TYPE in bundle)

    assert {each["holder"] for each in full["findings"] if each["kept_bytes"] > 100 * MB} == {
        "model",
        "optimizer",
        "first_rows",
    }
    statements = [line for line in why["statements"] if not line.startswith("#")]
    assert statements == ["loss = loss.detach()", "del results['best']", "del model, optimizer", "%memlens release"]
    assert sum(each["kept_bytes"] for each in freed["findings"]) < MB
    assert min(each["kept_bytes"] for each in cells["cells"]) < -250 * MB
    assert sum(bundle.get("text/plain", "").startswith("memlens: this cell kept") for bundle in bundles) == 2
