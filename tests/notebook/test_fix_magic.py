"""`%memlens fix`, as a front end with no extension sees it."""

import re

import pytest
from support.cells import TORCH_SETUP
from support.kernel import profiled, source

CELL = """
    scores = []
    for step in range(30):  # größer
        scores.append(net(x).mean())
"""
MODULE = "# coding: latin-1\r\n\x0c\r\ndef évaluer(net, x, scores):\r\n    for step in range(30):\r\n        {}"
STORE = "scores.append(net(x).mean())"
MENDED = "scores.append(net(x).mean().detach())"


def next_inputs(outcome):
    return [(each["text"], each["replace"]) for each in outcome.reply["payload"] if each["source"] == "set_next_input"]


def test_cell_is_offered_whole_and_mended(torch_kernel):
    torch_kernel.profile(CELL)
    outcome = torch_kernel.run("%memlens fix")
    assert next_inputs(outcome) == [(profiled(CELL).replace(STORE, MENDED).rstrip("\n"), False)]
    assert f"- {STORE}\n+ {MENDED}" in outcome.text
    torch_kernel.run(next_inputs(outcome)[0][0])
    assert torch_kernel.report()["leak"] is False
    outcome = torch_kernel.run("%memlens fix")
    assert ("no leak was found" in outcome.text, next_inputs(outcome)) == (True, [])


def test_earlier_cell_is_offered_with_all_its_edits(torch_kernel):
    definition = source("""
        def evaluate():
            scores.append(net(x).mean())
            spreads.append(net(x).std())
        scores, spreads = [], []
    """).rstrip()
    torch_kernel.run(definition)
    torch_kernel.profile("for step in range(30):\n    evaluate()")
    outcome = torch_kernel.run("%memlens fix")
    assert next_inputs(outcome) == [(definition.replace("())\n", "().detach())\n"), False)]
    assert "the cells that use `evaluate`" in outcome.text


@pytest.fixture
def module(torch_kernel, tmp_path):
    """A leak in a file outside the working folder, from another editor, has just been profiled."""
    path = tmp_path / "evaluation.py"
    path.write_bytes(MODULE.format(STORE).encode("latin-1"))
    torch_kernel.run(f"sys.path.insert(0, {str(tmp_path)!r}); from evaluation import évaluer; del sys.path[0]")
    torch_kernel.profile("scores = []\névaluer(net, x, scores)")
    yield path
    torch_kernel.run("del sys.modules['evaluation']")


def test_file_gets_the_edit_once_and_nothing_else(torch_kernel, module):
    outcome = torch_kernel.run("%memlens fix")
    assert module.read_bytes() == MODULE.format(MENDED).encode("latin-1")
    assert f"+ {MENDED}" in outcome.text
    assert torch_kernel.report()["findings"][0]["fix"]["afterwards"] in outcome.text
    assert "has the edit already" in torch_kernel.attempt("%memlens fix").reply["evalue"]
    assert module.read_bytes() == MODULE.format(MENDED).encode("latin-1")


def test_file_that_has_changed_or_gone_is_left_alone(torch_kernel, module):
    changed = MODULE.format("scores.append(net(x).sum())").encode("latin-1")
    module.write_bytes(changed)
    refusal = torch_kernel.attempt("%memlens fix").reply["evalue"]
    assert ("has changed since the run" in refusal, MENDED in refusal, module.read_bytes()) == (True, True, changed)
    module.unlink()
    assert "cannot be edited" in torch_kernel.attempt("%memlens fix").reply["evalue"]
    assert not module.exists()


def test_leak_with_no_edit_says_why(kernel):
    kernel.profile("kept = []\nfor step in range(30):\n    kept.append(np.ones(300_000))")
    outcome = kernel.run("%memlens fix")
    assert "only to free autograd graphs" in outcome.text
    assert kernel.report()["findings"][0]["advice"] in outcome.text
    assert not next_inputs(outcome)


def test_reloading_runs_the_edited_file_wherever_the_kernel_has_moved(start_kernel):
    pytest.importorskip("torch")
    text = f"def evaluate(net, x, scores):\n    for step in range(30):\n        {STORE}\n"
    kernel = start_kernel({"evaluation.py": text})
    (kernel.folder / "other").mkdir()
    (kernel.folder / "other" / "evaluation.py").write_text("raise SystemExit('the wrong file ran')")
    kernel.run(TORCH_SETUP)
    kernel.run("from evaluation import evaluate\n%cd other")
    kernel.profile("scores = []\nevaluate(net, x, scores)")
    kernel.run("%memlens fix")
    kernel.run(re.search("`(import .*?)`", kernel.report()["findings"][0]["fix"]["afterwards"])[1])
    assert kernel.profile("scores = []\nevaluate(net, x, scores)")["leak"] is False


def test_graphs_that_are_still_whole_get_their_condition_before_the_edit(torch_kernel):
    condition = torch_kernel.profile(CELL)["findings"][0]["fix"]["condition"]
    assert "only if no later code calls backward()" in condition
    for shown in (torch_kernel.run("%memlens last").text, torch_kernel.run("%memlens fix").text):
        words = " ".join(shown.split())
        assert words.index(condition) < words.index(f"+ {MENDED}")
        assert "safe" not in words
