"""Rewriting a cell's loops so that they are counted, and otherwise do exactly what they did.

The hooks live in `builtins` under names that no Python code can spell, so the user's namespace gains nothing.
Functions, lambdas and classes are left as they are: they outlive the cell, and may be sent to other processes.
"""

from __future__ import annotations

import ast
import copy
import warnings
from typing import NamedTuple

from jupyter_memlens._platform.runtime.interpreter import ITER_CALLS_IN_COMPREHENSION, ITER_CALLS_IN_GENERATOR
from jupyter_memlens._source.loops import LoopSite, describe_loop
from jupyter_memlens._source.syntax import (
    COMPREHENSIONS,
    LOOP_STATEMENTS,
    SCOPES,
    Node,
    called_name,
    copy_of,
    drained_by,
    walk_scope,
)

HOOKS = "<memlens>"
_DEEPEST = 4
_MAY_STOP_EARLY = ("any", "all", "next", "iter", "map", "filter", "zip", "enumerate", "islice", "chain", "cycle")

LoopStatement = ast.For | ast.AsyncFor | ast.While
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def count_name(index: int) -> str:
    return f"<memlens count {index}>"


def add_name(index: int) -> str:
    return f"<memlens add {index}>"


def switch_name(index: int) -> str:
    return f"<memlens switch {index}>"


class CellLoop(NamedTuple):
    site: LoopSite
    parent: int | None


class Rewriter:
    """`only` is the line of the one loop to count. `loops` grows with every tree that is rewritten."""

    def __init__(self, only: int | None) -> None:
        self.only = only
        self.loops: list[CellLoop] = []

    def rewrite(self, tree: ast.Module) -> bool:
        """In place. False where the compiler would not take the result just as it takes the cell.

        An inner loop is there twice, counted and not, which can repeat a warning or misplace a `global`. So the second
        try leaves inner loops alone.
        """
        complaints = _complaints_about(tree)
        for deepest in (_DEEPEST, 1):
            loops = list(self.loops)
            try:
                rewritten = _Transformer(loops, self.only, deepest).generic_visit(copy_of(tree))
            except RecursionError:
                continue
            assert isinstance(rewritten, ast.Module)
            if _complaints_about(rewritten) == complaints:
                tree.body, self.loops = rewritten.body, loops
                return True
        return False


def _complaints_about(tree: ast.Module) -> list[str]:
    """IPython compiles each statement by itself."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            for statement in tree.body:
                compile(
                    ast.Module([statement], []), "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True
                )
        except (SyntaxError, RecursionError, ValueError, MemoryError) as error:
            return [str(error)]
    return [str(each.message) for each in caught]


class _Transformer(ast.NodeTransformer):
    def __init__(self, loops: list[CellLoop], only: int | None, deepest: int) -> None:
        self.loops = loops
        self._only = only
        self._deepest = deepest
        self._around: list[int] = []
        self._statements: list[ast.stmt] = []  # that enclose the node, outermost first
        self._result: tuple[ast.expr, str] | None = None

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, SCOPES) or not any(map(_may_be_counted, walk_scope(node))):
            return node
        if not isinstance(node, ast.stmt):
            return super().visit(node)  # type: ignore[no-any-return]
        first_new = len(self.loops)
        is_nested = bool(self._statements)
        self._statements.append(node)
        visited: ast.stmt = super().visit(node)
        self._statements.pop()
        if is_nested and self._collects_results(node) and len(self.loops) > first_new:
            # The code around it may catch an error, and a half-built result has to go before its handler runs.
            return _at(node, ast.With([ast.withitem(_hook("leaving", first_new))], [visited]))
        return visited

    def _collects_results(self, statement: ast.stmt) -> bool:
        """An outermost comprehension fills a container of ours, so that it can be seen before it is finished."""
        return not self._around and isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if isinstance(node.targets[0], ast.Name):
            self._result = node.value, node.targets[0].id
        return self.generic_visit(node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        return node  # it may run after the cell has ended

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """A generator expression is counted where a call is about to use it up, as in `sum(x for x in xs)`."""
        if items := drained_by(node):
            return self._count_drain(node, items)
        generator = node.args[0] if node.args else None
        if not isinstance(generator, ast.GeneratorExp) or called_name(node) in _MAY_STOP_EARLY:
            return self.generic_visit(node)
        return node if generator.generators[0].is_async else self._count_expression(node, generator)

    def _visit_comprehension(self, node: Comprehension) -> ast.AST:
        return self._count_expression(node, node)

    visit_ListComp = visit_SetComp = visit_DictComp = _visit_comprehension

    def _begin(self, loop: LoopStatement | Comprehension, result: str | None = None) -> int | None:
        header = range(loop.lineno, (loop.end_lineno or 0) + 1) if isinstance(loop, COMPREHENSIONS) else [loop.lineno]
        is_wanted = self._only is None or (self._only in header and not self.loops)
        if not is_wanted or len(self._around) >= self._deepest:
            return None
        self.loops.append(CellLoop(describe_loop(loop, result), self._around[-1] if self._around else None))
        return len(self.loops) - 1

    def _count_expression(self, node: ast.expr, loop: Comprehension) -> ast.AST:
        index = self._begin(loop, self._name_given_to(node))
        if index is None:
            return node
        original = copy_of(node)
        head = loop.generators[0]
        container = _collect(loop, index) if self._collects_results(self._statements[-1]) else None
        if head.is_async:
            head.iter = _hook("open", index, head.iter, ast.Constant(container))
            head.ifs.insert(0, _at(head.iter, _call(count_name(index))))
        else:
            iter_calls = ITER_CALLS_IN_GENERATOR if isinstance(loop, ast.GeneratorExp) else ITER_CALLS_IN_COMPREHENSION
            head.iter = _around(index, head.iter, container, iter_calls)
        return self._finished(node, original, index)

    def _count_drain(self, node: ast.Call, items: ast.expr) -> ast.AST:
        has_own_loop = any(isinstance(part, COMPREHENSIONS) for part in ast.walk(node))
        as_loop = _at(node, ast.GeneratorExp(items, [ast.comprehension(ast.Tuple([], ast.Store()), items, [], 0)]))
        index = None if has_own_loop else self._begin(as_loop, self._name_given_to(node))
        if index is None:
            return self.generic_visit(node)
        original = copy_of(node)
        node.args[0] = _hook("drain", index, items, copy.copy(node.func))
        return self._finished(node, original, index)

    def _name_given_to(self, node: ast.expr) -> str | None:
        return self._result[1] if self._result and self._result[0] is node else None

    def _finished(self, node: ast.expr, original: ast.expr, index: int) -> ast.AST:
        counted = _at(node, _hook("finish", index, node))
        return _at(node, ast.IfExp(_switch(index), counted, original)) if self._around else counted

    def _visit_statement(self, node: LoopStatement) -> ast.AST:
        index = self._begin(node)
        if index is None:
            return self.generic_visit(node)
        original = copy_of(node) if self._around else None
        self._around.append(index)
        node.body = [self.visit(statement) for statement in node.body]  # type: ignore[misc]
        self._around.pop()
        node.orelse = [self.visit(statement) for statement in node.orelse]  # type: ignore[misc]
        # Unlike `finally`, a `with` leaves a failed frame on the line that failed, which is the one that IPython shows.
        counted = _at(node, ast.With([ast.withitem(_hook("leaving", index))], _counted(node, index)))
        # Once the outer loop has iterations enough, an inner one runs as it was written, at no cost.
        return _at(node, ast.If(_switch(index), [counted], [original])) if original else counted

    visit_For = visit_AsyncFor = visit_While = _visit_statement


def _may_be_counted(node: ast.AST) -> bool:
    return isinstance(node, (*LOOP_STATEMENTS, *COMPREHENSIONS)) or drained_by(node) is not None


def _collect(loop: Comprehension, index: int) -> str | None:
    """Hands each item to `add` in a last condition, which is false. Returns the kind of container."""
    if isinstance(loop, ast.GeneratorExp):
        return None
    parts = [loop.key, loop.value] if isinstance(loop, ast.DictComp) else [loop.elt]
    loop.generators[-1].ifs.append(_at(parts[-1], ast.Call(ast.Name(add_name(index), ast.Load()), parts, [])))
    nothing = _at(loop, ast.Constant(None))
    if isinstance(loop, ast.DictComp):
        loop.key = loop.value = nothing
        return "dict"
    loop.elt = nothing
    return "list" if isinstance(loop, ast.ListComp) else "set"


def _counted(loop: LoopStatement, index: int) -> list[ast.stmt]:
    finish = _statement(loop, _hook("finish", index))
    if isinstance(loop, ast.While) and not loop.orelse:
        ending = [finish, _on_first_line(loop, ast.Break())]
        test = _at(loop.test, ast.If(ast.UnaryOp(ast.Not(), loop.test), ending, []))
        passes = _statement(loop, _hook("forever", index)).value
        return [_at(loop, ast.For(_on_first_line(loop, ast.Tuple([], ast.Store())), passes, [test, *loop.body], []))]
    loop.orelse.insert(0, finish)
    if isinstance(loop, ast.For):
        loop.iter = _around(index, loop.iter)
        return [loop]
    # As a condition, its value is not shown by a shell that shows every expression's.
    passing = ast.IfExp(_call(count_name(index)), ast.Constant(None), ast.Constant(None))
    loop.body.insert(0, _statement(loop, passing))
    return [_statement(loop, _hook("open", index)), loop]


def announce_beginning(tree: ast.Module, line: int) -> None:
    tree.body.insert(0, _statement(ast.Pass(lineno=line, col_offset=0), ast.Call(_of_hooks("begin"), [], [])))


def announce_statements(tree: ast.Module) -> None:
    """Each is told by its position, as it is about to run."""
    calls = [_statement(node, _hook("statement", index)) for index, node in enumerate(tree.body)]
    tree.body = [node for pair in zip(calls, tree.body, strict=True) for node in pair]


def announce_end(tree: ast.Module) -> None:
    """Before the value of a last expression is displayed. Any other last statement is followed by nothing."""
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr):
        last.value = _at(last.value, ast.Call(_of_hooks("end"), [last.value], []))


def _of_hooks(name: str) -> ast.Attribute:
    return ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())


def _call(name: str) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), [], [])


def _switch(index: int) -> ast.Name:
    return ast.Name(switch_name(index), ast.Load())


def _hook(name: str, index: int, *arguments: ast.expr) -> ast.Call:
    hook = ast.Call(_of_hooks(name), [ast.Constant(index), *arguments], [])
    return _at(arguments[0], hook) if arguments else hook


def _around(index: int, iterable: ast.expr, container: str | None = None, iter_calls: int = 1) -> ast.expr:
    """`iter` is called from the cell itself, so that its errors come with the usual traceback."""
    iterator: ast.expr = _hook("measure", index, iterable, ast.Constant(container))
    for _ in range(iter_calls):
        iterator = _at(iterable, ast.Call(_of_hooks("iter"), [iterator], []))
    return _hook("around", index, iterator)


def _statement(like: ast.stmt, call: ast.expr) -> ast.Expr:
    return _on_first_line(like, ast.Expr(call))


def _on_first_line(like: ast.stmt, node: Node) -> Node:
    """A longer span would make it seem to run on the lines inside."""
    line = like.lineno
    column = like.col_offset
    return _at(ast.Pass(lineno=line, col_offset=column, end_lineno=line, end_col_offset=column), node)


def _at(like: ast.AST, node: Node) -> Node:
    """New nodes inside it get that place too. The cell's own, however deep they are, are not entered."""
    waiting: list[ast.AST] = [node]
    while waiting:
        new = waiting.pop()
        ast.copy_location(new, like)
        waiting += (child for child in ast.iter_child_nodes(new) if not hasattr(child, "lineno"))
    return node
