"""What the rewriter counts and what it leaves. tests/differential checks that the result computes the same."""

import ast

import pytest

from jupyter_memlens._loops.rewriting import Rewriter


def rewritten(code, only=None):
    tree, rewriter = ast.parse(code), Rewriter(only)
    rewriter.rewrite(tree)
    return tree, [(loop.site.line, loop.parent) for loop in rewriter.loops]


@pytest.mark.parametrize(
    ("code", "loops"),
    [
        ("for a in x:\n    while b:\n        pass\nfor c in y: pass", [(1, None), (2, 0), (4, None)]),
        ("with x:\n    try:\n        z = [a for a in x]\n    finally:\n        pass", [(3, None)]),
        ("total = sum(f(a) for a in x)", [(1, None)]),
        ("lazy = (f(a) for a in x)", []),
    ],
)
def test_the_loops_that_are_counted(code, loops):
    assert rewritten(code)[1] == loops


@pytest.mark.parametrize(
    "code",
    ["def f():\n    for a in x: pass", "class A:\n    for a in x: pass", "f = lambda: [a for a in x]"],
)
def test_code_that_outlives_the_cell_is_left_as_it_is(code):
    assert ast.dump(rewritten(code)[0]) == ast.dump(ast.parse(code))


def test_a_chosen_loop_is_the_only_one():
    assert rewritten("for a in x:\n    for b in y: pass", only=2)[1] == [(2, None)]


def test_the_rewritten_cell_binds_and_reads_no_name_that_a_user_could_spell():
    code = "for a in x:\n    while b:\n        c = [d for d in a]"

    def names(tree):
        return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id.isidentifier()}

    assert names(rewritten(code)[0]) == names(ast.parse(code))


def test_a_global_statement_in_an_inner_loop_still_compiles():
    tree, loops = rewritten("for a in x:\n    for b in a:\n        global best\n        best = b")
    compile(tree, "cell", "exec")
    assert loops == [(1, None)]
