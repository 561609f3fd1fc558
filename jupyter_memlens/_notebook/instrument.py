"""Rewriting a cell's loops so that they are counted, and otherwise do exactly what they did.

The hooks live in `builtins` under names that no Python code can spell, so the user's namespace gains nothing.
Functions, lambdas and classes are left as they are: they outlive the cell, and may be sent to other processes.
"""

from __future__ import annotations

import ast
import copy
from dataclasses import dataclass
from typing import TypeVar

from jupyter_memlens._sources.loops import LoopSite, describe_loop
from jupyter_memlens._sources.syntax import COMPREHENSIONS, SCOPES, called_name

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
        index = self._begin(loop, self._result[1] if self._result and self._result[0] is node else None)
        if index is None:
            return node
        original, head = copy.deepcopy(node), loop.generators[0]
        if head.is_async:
            head.iter = _hook("open", index, head.iter)
            head.ifs.insert(0, _at(head.iter, _call(turnstile_name(index))))
        else:
            head.iter = _around(index, head.iter)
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
        node.orelse = [_statement(node, _hook("finish", index)), *map(self.visit, node.orelse)]  # type: ignore[list-item]
        opening = []
        if isinstance(node, ast.For):
            node.iter = _around(index, node.iter)
        else:
            opening = [_statement(node, _hook("open", index))]
            # As a condition, its value is not shown by a shell that shows every expression's.
            passing = ast.IfExp(_call(turnstile_name(index)), ast.Constant(None), ast.Constant(None))
            node.body.insert(0, _statement(node, passing))
        # Unlike `finally`, a `with` leaves a failed frame on the line that failed, which is the one that IPython shows.
        counted = _at(node, ast.With([ast.withitem(_hook("leaving", index))], [*opening, node]))
        # Once the outer loop has iterations enough, an inner one runs as it was written, at no cost.
        return _at(node, ast.If(_switch(index), [counted], [original])) if original else counted

    visit_For = visit_AsyncFor = visit_While = _visit_statement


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


def _statement(like: ast.stmt, call: ast.expr) -> ast.stmt:
    """On the first line of `like` alone: a longer span would make it seem to run on the lines inside."""
    statement = ast.Expr(
        call, lineno=like.lineno, col_offset=like.col_offset, end_lineno=like.lineno, end_col_offset=like.col_offset
    )
    return ast.fix_missing_locations(statement)


def _at(like: ast.AST, node: Node) -> Node:
    return ast.fix_missing_locations(ast.copy_location(node, like))
