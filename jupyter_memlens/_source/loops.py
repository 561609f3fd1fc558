"""What the source says about a loop."""

from __future__ import annotations

import ast
import functools
import linecache
import re
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType

from jupyter_memlens._source.files import parse
from jupyter_memlens._source.syntax import (
    LOOP_STATEMENTS,
    SCOPES,
    function_at,
    last_line,
    last_own_line,
    targets_of,
    walk_scope,
)

_LOOP_KEYWORD = re.compile(r"\s*(async\s+for|for|while)\b")
_IN_ANY_LOOP = ("range", "enumerate", "zip", "len", "print", "tqdm")
_LEAVING = (ast.Continue, ast.Break, ast.Return, ast.Raise)
_SHORT_EXPRESSION = 20  # nodes


@dataclass(frozen=True, eq=False)
class LoopSite:
    line: int
    header_end: int
    body_start: int
    body_end: int
    targets: tuple[str, ...] = ()  # the names that take each item
    assigned: tuple[str, ...] = ()
    temporaries: frozenset[str] = frozenset()  # assigned before they are read, so no iteration hands them on
    mentioned: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()  # its names and attributes, less those that any loop has
    iterable: ast.expr | None = None
    result: str | None = None  # the name that a comprehension's value is given

    @functools.cached_property
    def iterable_text(self) -> str:
        is_short = self.iterable is not None and len(list(ast.walk(self.iterable))) <= _SHORT_EXPRESSION
        return ast.unparse(self.iterable) if self.iterable and is_short else "..."


def describe_loop(loop: ast.stmt | ast.expr, result: str | None = None) -> LoopSite:
    """`loop` is a loop statement or a comprehension."""
    head = loop if isinstance(loop, LOOP_STATEMENTS) else getattr(loop, "generators")[0]  # noqa: B009
    uses = list(_in_order_of_use(loop))
    first_uses = {name.id: name for name in reversed(uses)}
    is_statement = isinstance(loop, LOOP_STATEMENTS)
    targets = tuple(target.id for target in targets_of(head) if isinstance(target, ast.Name))
    attributes = frozenset(node.attr for node in walk_scope(loop) if isinstance(node, ast.Attribute))
    return LoopSite(
        line=loop.lineno,
        header_end=last_own_line(loop) if isinstance(loop, LOOP_STATEMENTS) else loop.lineno,
        body_start=loop.body[0].lineno if isinstance(loop, LOOP_STATEMENTS) else loop.lineno,
        body_end=last_line(loop.body[-1] if isinstance(loop, LOOP_STATEMENTS) else loop),
        targets=targets,
        assigned=tuple(dict.fromkeys(name.id for name in uses if isinstance(name.ctx, ast.Store))),
        temporaries=frozenset(first_uses.keys() - _read_before_assigned(loop, set()) if is_statement else ()),
        mentioned=frozenset(first_uses),
        words=(attributes | first_uses.keys()) - {*targets, *_IN_ANY_LOOP},
        iterable=getattr(head, "iter", None),
        result=result,
    )


def _read_before_assigned(node: ast.AST, assigned: set[str]) -> set[str]:
    """The names that this code may read before it has given them a value. Those that it gives one join `assigned`."""
    read: set[str] = set()
    if isinstance(node, SCOPES):
        return read
    if isinstance(node, ast.If):  # as in `if step == 0: outputs = []`, a branch need not run in every iteration
        read = _read_before_assigned(node.test, assigned)
        outcomes = []
        for branch in (node.body, node.orelse):
            in_branch = set(assigned)
            for statement in branch:
                read |= _read_before_assigned(statement, in_branch)
            if not (branch and isinstance(branch[-1], _LEAVING)):
                outcomes.append(in_branch)
        assigned.update(set.intersection(*outcomes) if outcomes else ())
    elif any(isinstance(part, ast.stmt | ast.match_case) for part in ast.iter_child_nodes(node)):
        first = _evaluated_first(node)
        for part in sorted(ast.iter_child_nodes(node), key=lambda part: part is not first):
            read |= _read_before_assigned(part, assigned)
    else:
        for name in _in_order_of_use(node):
            if isinstance(name.ctx, ast.Store):
                assigned.add(name.id)
            elif name.id not in assigned:
                read.add(name.id)
    return read


def _in_order_of_use(loop: ast.AST) -> Iterator[ast.Name]:
    waiting = [loop]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name):
            yield node
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield ast.Name(node.target.id, ast.Load())
        first = _evaluated_first(node)
        parts = [part for part in ast.iter_child_nodes(node) if not isinstance(part, SCOPES)]
        parts.sort(key=lambda part: part is not first)
        waiting += reversed(parts)


def _evaluated_first(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
        return node.value
    return node.iter if isinstance(node, ast.For | ast.AsyncFor) else None


def loops_around(tree: ast.AST, line: int) -> list[LoopSite]:
    """The loop statements that a line is part of, outermost first."""
    loops = (node for node in ast.walk(tree) if isinstance(node, LOOP_STATEMENTS))
    return [describe_loop(loop) for loop in loops if loop.lineno <= line <= last_line(loop)]


def loops_beside(tree: ast.AST, line: int) -> list[LoopSite]:
    """The loop statements that begin after a line, in its function or module."""
    nodes = walk_scope(function_at(tree, line) or tree)
    return [describe_loop(node) for node in nodes if isinstance(node, LOOP_STATEMENTS) and node.lineno > line]


def loops_of_module(tree: ast.AST, code: CodeType) -> list[LoopSite]:
    """The top-level loop statements that this code runs. IPython compiles each statement of a cell by itself."""
    lines = {line for *_, line in code.co_lines()}
    loops = (node for node in walk_scope(tree) if isinstance(node, LOOP_STATEMENTS))
    return [describe_loop(loop) for loop in loops if loop.lineno in lines]


def loops_of_function(code: CodeType) -> list[LoopSite]:
    """A function's loop statements. Only its own lines are parsed: its file may be huge."""
    if code.co_name.startswith("<"):
        return []
    lines = linecache.getlines(code.co_filename)
    first = code.co_firstlineno
    last = max((line for *_, line in code.co_lines() if line), default=first)
    if last > len(lines) or not any(map(_LOOP_KEYWORD.match, lines[first:last])):
        return []
    depth = _indent(lines[first - 1])
    while last < len(lines) and (not lines[last].strip() or _indent(lines[last]) > depth):
        last += 1
    padding = "\n" * (first - 2) + "if 1:\n" if depth else "\n" * (first - 1)
    tree = parse(padding + "".join(lines[first - 1 : last]))
    if tree is None or not tree.body:
        return []
    function = tree.body[0].body[0] if isinstance(tree.body[0], ast.If) else tree.body[0]
    return [describe_loop(node) for node in walk_scope(function) if isinstance(node, LOOP_STATEMENTS)]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
