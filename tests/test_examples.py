"""The example notebooks run, and their reports say what their text claims."""

import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from support.cases import report_faults

EXAMPLES = Path(__file__).parent.parent / "examples"
NO_LEAK = {"leak": False}


def leak(cause, holder, line):
    return {"leak": True, "cause": cause, "holder": [holder], "line": [line]}


EXPECTED = {  # notebook: the libraries that it needs, and what each of its `-o` variables says
    "quickstart": (["torch"], {"before": leak("graph", "history", "history.append("), "after": NO_LEAK}),
    "undetached_metrics": (["torch"], {"before": leak("graph", "results", "self.scores[epoch] ="), "after": NO_LEAK}),
    "native_suspect": ([], {"before": leak("objects", "criterion.members", "self.members[key] ="), "after": NO_LEAK}),
    "outlier_samples": ([], {"before": NO_LEAK | {"cause": "input-size"}, "after": NO_LEAK | {"cause": "none"}}),
    "lmdb_reads": (["lmdb"], {"reading": NO_LEAK | {"cause": "file-backed"}}),
    "trainer_fit": (["lightning"], {"before": leak("graph", "entropies", "self.entropies.append("), "after": NO_LEAK}),
}
NAMES = sorted(path.stem for path in EXAMPLES.glob("*.ipynb"))


def read(name):
    return nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)


@pytest.mark.parametrize("name", NAMES)
def test_example_is_stored_without_outputs(name):
    assert not any(cell.get("outputs") for cell in read(name).cells)


@pytest.mark.long
@pytest.mark.linux_probes
@pytest.mark.parametrize("name", EXPECTED)
def test_example_reaches_its_verdicts(name, tmp_path):
    libraries, expected = EXPECTED[name]
    for library in libraries:
        pytest.importorskip(library)
    notebook = read(name)
    dump = f"import json\nprint(json.dumps({{name: globals()[name].to_dict() for name in {list(expected)}}}))"
    notebook.cells.append(nbformat.v4.new_code_cell(dump))
    NotebookClient(notebook, timeout=300).execute(cwd=str(tmp_path))

    reports = json.loads("".join(output.text for output in notebook.cells[-1].outputs))
    for variable, expect in expected.items():
        assert report_faults(reports[variable], expect) == {}, variable
    assert list(tmp_path.iterdir()) == []
