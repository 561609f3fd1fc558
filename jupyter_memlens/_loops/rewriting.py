"""Rewriting a cell's loops so that they are counted, and otherwise do exactly what they did.

The hooks live in `builtins` under names that no Python code can spell, so the user's namespace gains nothing.
Functions, lambdas and classes are left as they are: they outlive the cell, and may be sent to other processes.
"""

from __future__ import annotations

import ast
import copy
from dataclasses import dataclass
from typing import TypeVar

from jupyter_memlens._source.loops import LoopSite, describe_loop
from jupyter_memlens._source.syntax import COMPREHENSIONS, SCOPES, called_name, drained_by

HOOKS = "<memlens>"
_DEEPEST = 4
_MAY_STOP_EARLY = ("any", "all", "next", "iter", "map", "filter", "zip", "enumerate", "islice", "chain", "cycle")

Node = TypeVar("Node", bound=ast.AST)
LoopStatement = ast.For | ast.AsyncFor | ast.While
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def turnstile_name(index: int) -> str:
    return f"<memlens turnstile {index}>"


def switch_name(index: int) -> str:
    return f"<memlens counts {index}>"


@dataclass
class CellLoop:
    site: LoopSite
    parent: int | None


class Instrumenter(ast.NodeTransformer):
    """`only` is the line of the one loop to count. `loops` grows with every tree that is visited."""

    def __init__(self, only: int | None) -> None:
        self.loops: list[CellLoop] = []
        self._only = only
        self._around: list[int] = []
        self._result: tuple[ast.expr, str] | None = None

    def visit(self, node: ast.AST) -> ast.AST:
        return node if isinstance(node, SCOPES) else super().visit(node)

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
        if not is_wanted or len(self._around) >= _DEEPEST:
            return None
        self.loops.append(CellLoop(describe_loop(loop, result), self._around[-1] if self._around else None))
        return len(self.loops) - 1

    def _count_expression(self, node: ast.expr, loop: Comprehension) -> ast.AST:
        index = self._begin(loop, self._name_given_to(node))
        if index is None:
            return node
        original, head = copy.deepcopy(node), loop.generators[0]
        if head.is_async:
            head.iter = _hook("open", index, head.iter)
            head.ifs.insert(0, _at(head.iter, _call(turnstile_name(index))))
        else:
            head.iter = _around(index, head.iter)
        return self._finished(node, original, index)

    def _count_drain(self, node: ast.Call, items: ast.expr) -> ast.AST:
        has_own_loop = any(isinstance(part, COMPREHENSIONS) for part in ast.walk(node))
        as_loop = _at(node, ast.GeneratorExp(items, [ast.comprehension(ast.Tuple([], ast.Store()), items, [], 0)]))
        index = None if has_own_loop else self._begin(as_loop, self._name_given_to(node))
        if index is None:
            return self.generic_visit(node)
        original = copy.deepcopy(node)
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
        original = copy.deepcopy(node) if self._around else None
        self._around.append(index)
        node.body = [self.visit(statement) for statement in node.body]  # type: ignore[misc]
        self._around.pop()
        node.orelse = [self.visit(statement) for statement in node.orelse]  # type: ignore[misc]
        # Unlike `finally`, a `with` leaves a failed frame on the line that failed, which is the one that IPython shows.
        counted = _at(node, ast.With([ast.withitem(_hook("leaving", index))], _counted(node, index)))
        # Once the outer loop has iterations enough, an inner one runs as it was written, at no cost.
        return _at(node, ast.If(_switch(index), [counted], [original])) if original else counted

    visit_For = visit_AsyncFor = visit_While = _visit_statement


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
    passing = ast.IfExp(_call(turnstile_name(index)), ast.Constant(None), ast.Constant(None))
    loop.body.insert(0, _statement(loop, passing))
    return [_statement(loop, _hook("open", index)), loop]


def hook_statement(name: str, like: ast.stmt) -> ast.stmt:
    return _statement(like, ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), [], []))


def _call(name: str) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), [], [])


def _switch(index: int) -> ast.Name:
    return ast.Name(switch_name(index), ast.Load())


def _hook(name: str, index: int, *arguments: ast.expr) -> ast.Call:
    hook = ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), [ast.Constant(index), *arguments], [])
    return _at(arguments[0], hook) if arguments else hook


def _around(index: int, iterable: ast.expr) -> ast.expr:
    """`iter` is called from the cell itself, so that its errors come with the usual traceback."""
    iterator = ast.Call(
        ast.Attribute(ast.Name(HOOKS, ast.Load()), "iter", ast.Load()), [_hook("measure", index, iterable)], []
    )
    return _hook("around", index, _at(iterable, iterator))


def _statement(like: ast.stmt, call: ast.expr) -> ast.Expr:
    return _on_first_line(like, ast.Expr(call))


def _on_first_line(like: ast.stmt, node: Node) -> Node:
    """A longer span would make it seem to run on the lines inside."""
    line, column = like.lineno, like.col_offset
    return _at(ast.Pass(lineno=line, col_offset=column, end_lineno=line, end_col_offset=column), node)


def _at(like: ast.AST, node: Node) -> Node:
    return ast.fix_missing_locations(ast.copy_location(node, like))
