"""A cell does exactly the same with the magic as without it, also while it is traced and the heap is searched."""

import pytest
from support.corpus import CELLS, SETUP
from support.differential import FOR_LEAKS, assert_same, beside_a_leak
from support.kernel import profiled, source

# Indenting would change these, or they end in the first round.
NOT_IN_A_LOOP = ("only a comment", "future import", "syntax error", "multi-line string", "shell line", "line magic")
REPEATABLE = [name for name in CELLS if name not in NOT_IN_A_LOOP and "rror" not in name]


@pytest.mark.parametrize("name", CELLS)
def test_cell_behaves_as_without_the_magic(kernels, name):
    assert_same(kernels, source(CELLS[name]))


@pytest.mark.parametrize("name", REPEATABLE)
def test_cell_beside_a_leak_behaves_as_without_the_magic(kernels, name):
    assert_same(kernels, beside_a_leak(source(CELLS[name])))


@pytest.mark.linux_probes
def test_the_leak_really_gets_a_trace_and_a_search(start_kernel):
    kernel = start_kernel(env={"MEMLENS_DEBUG": "1"})
    kernel.run(SETUP)
    kernel.run(FOR_LEAKS)
    reasons = kernel.run(profiled(beside_a_leak("pass"))).stream("stderr")
    assert "search of the heap" in reasons
    assert "traced 2 iterations" in reasons


def test_cell_that_is_indented_as_a_whole(kernels):
    plain, profiling = kernels
    cell = "    total = 0\n    for i in range(20):\n        total += i\n    total\n"
    for kernel, first_line in ((plain, ""), (profiling, "%%memlens -o report\n")):
        kernel.run(SETUP)
        assert kernel.client.execute_interactive(first_line + cell, output_hook=id)["content"]["status"] == "ok"
        assert kernel.value("total") == 190
    assert profiling.value("report.iterations") == 20


def nested_in_blocks(depth):
    blocks = "".join(" " * level + "with memoryview(b''):\n" for level in range(depth))
    return f"total = 0\n{blocks}{' ' * depth}for i in range(20): total += i"


def compiles(cell):
    try:
        return bool(compile(cell, "<cell>", "exec"))
    except SyntaxError:
        return False


def test_cell_that_cannot_be_rewritten_says_so_and_is_still_followed(kernels):
    deepest = max(depth for depth in range(60) if compiles(nested_in_blocks(depth)))
    report = kernels[1].profile(nested_in_blocks(deepest))
    assert (report["iterations"], kernels[1].value("total")) == (20, 190)
    assert any("could not be rewritten" in note for note in report["notes"])
