"""The source edit that makes a holder keep values without their history."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import NamedTuple

from jupyter_memlens._evidence import Holding, Leaf
from jupyter_memlens._fixes.dataflow import Uses, holder_names
from jupyter_memlens._fixes.late_fills import is_unfinished
from jupyter_memlens._fixes.slicing import Origin, Place, narrow
from jupyter_memlens._model import Fix
from jupyter_memlens._source.files import Source, parse
from jupyter_memlens._source.syntax import (
    block_of,
    called_name,
    calls_in,
    drained_by,
    last_line,
    targets_of,
    variable_of,
    variables_in,
)
from jupyter_memlens._stores.assignments import stored_values, written_by
from jupyter_memlens._stores.facts import Clues

_TAKES_A_METHOD = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
_PLAIN_CONTAINERS = ("tuple", "list", "dict", "defaultdict", "OrderedDict")
_LONGEST_EDIT = 30  # lines


@dataclass
class _Style:
    as_number: bool  # scalars may become Python numbers
    has_torch: bool


class _State(NamedTuple):
    statement: ast.stmt
    target: ast.expr
    holding: Holding


def detach_edit(holding: Holding, place: Place, uses: Uses, clues: Clues) -> tuple[Fix, Place] | None:
    """The edit and the statement that it changes. The holder must be known not to feed a backward pass."""
    source = clues.sources[place.filename]
    has_torch = place.function.has_torch if place.function else "torch." in source.python
    style = _Style(not uses.needs_tensors(holder_names(holding)), has_torch)
    states = _states_beside(holding, place, uses, clues)
    if _is_among_states(holding, place, states) and (fix := _after_the_states(states, source, has_torch)):
        return fix, place
    # A recurrent state beside the holder would go on keeping the same graphs.
    others = [state for state in states if not holder_names(state.holding) & holder_names(holding)]
    for_others = _after_the_states(others, source, has_torch) if others else None
    for is_narrow in (True, False):
        origins = _origins(holding, place, uses, clues, is_narrow)
        if any(_is_filled_later(origin, clues) for origin, _ in origins):
            return None
        if found := _at_the_origins(origins, clues, _style_at(origins, place, uses, style)):
            return _joined(found[0], for_others, source), found[1]
    fix = _without_grad(place, source) if has_torch and not uses.trains else None
    return (fix, place) if fix else None


def _is_filled_later(origin: Origin, clues: Clues) -> bool:
    tree = clues.sources[origin.place.filename].tree
    return bool(origin.steps) and is_unfinished(origin.expression, origin.place.statement, tree)


def _style_at(origins: list[tuple[Origin, Leaf]], store: Place, uses: Uses, style: _Style) -> _Style:
    """An edit ahead of the store also changes what the containers on the way hold."""
    earlier = [origin.place.statement for origin, _ in origins if origin.place.statement is not store.statement]
    names = {name for statement in earlier for name in written_by(statement)}
    return _Style(style.as_number and not uses.needs_tensors(names, besides=earlier), style.has_torch)


def _origins(holding: Holding, place: Place, uses: Uses, clues: Clues, is_narrow: bool) -> list[tuple[Origin, Leaf]]:
    """Empty unless every leaf has one."""
    found = []
    for leaf in holding.leaves:
        values = stored_values(place.statement, holding.path, leaf.steps) or _arguments_with_history(place)
        origins = [Origin(place, *value) for value in values]
        if is_narrow:
            origins = [
                each for origin in origins for each in narrow(origin, clues, lambda name: uses.feeds_backward({name}))
            ]
        if not origins:
            return []
        found += [(origin, leaf) for origin in origins]
    return found


def _arguments_with_history(place: Place) -> list[tuple[ast.expr, tuple[()]]]:
    """For a store that a library makes, as in `logger.log("loss", loss)`."""
    call = place.statement.value if isinstance(place.statement, ast.Expr) else None
    if not (isinstance(call, ast.Call) and place.trace and place.moment):
        return []
    with_history = place.trace.graphs.get((place.filename, place.moment.ran.line), set())
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    return [(each, ()) for each in arguments if isinstance(each, ast.Name) and each.id in with_history]


def _at_the_origins(origins: list[tuple[Origin, Leaf]], clues: Clues, style: _Style) -> tuple[Fix, Place] | None:
    if len({origin.place.filename for origin, _ in origins}) != 1:
        return None
    place = origins[0][0].place
    source = clues.sources[place.filename]
    by_expression: dict[ast.expr, list[tuple[Origin, Leaf]]] = {}
    for origin, leaf in origins:
        by_expression.setdefault(origin.expression, []).append((origin, leaf))
    replacements = {}
    for expression, found in by_expression.items():
        inner = _new_part(expression, found[0][0].place.statement)
        leaves = [leaf._replace(steps=origin.steps) for origin, leaf in found]
        replacements[inner] = _detached(
            _text(source, inner), inner, leaves, style, _may_be_number(inner, found[0][0].place)
        )
    fix = _spliced(source, replacements)
    return (fix, place) if fix else None


def _new_part(expression: ast.expr, statement: ast.stmt) -> ast.expr:
    """`loss` in `total = total + loss`."""
    if not (isinstance(expression, ast.BinOp) and isinstance(statement, ast.Assign) and expression is statement.value):
        return expression
    return expression.right if ast.unparse(expression.left) == ast.unparse(statement.targets[0]) else expression


def _may_be_number(expression: ast.expr, place: Place) -> bool:
    """The same line may see tensors and numbers in turn, as a meter's does."""
    if isinstance(expression, ast.IfExp) or (
        isinstance(expression, ast.Call) and getattr(expression.func, "id", "") in ("min", "max")
    ):
        return True
    if not (place.trace and place.moment):
        return False
    line = place.filename, place.moment.ran.line
    return bool(variables_in(expression) & place.trace.graphs.get(line, set()) & place.trace.numbers.get(line, set()))


def _detached(text: str, node: ast.expr, leaves: list[Leaf], style: _Style, may_be_number: bool = False) -> str | None:
    """An expression for the same value without history."""
    subject = text if isinstance(node, _TAKES_A_METHOD) else f"({text})"
    are_scalars = all(leaf.scalar for leaf in leaves)
    # A scalar such as an mse_loss can sit in the storage of all its terms, which detach() alone would keep.
    method = ".item()" if are_scalars and style.as_number else ".detach().clone()" if are_scalars else ".detach()"
    depths = {len(leaf.steps) for leaf in leaves}
    if depths == {0} and not may_be_number:
        return subject + method
    if depths == {0}:
        if are_scalars and style.as_number:
            return f"torch.as_tensor({text}).item()" if style.has_torch else f"float({text})"
        return f"torch.as_tensor({text}){method}" if style.has_torch else None
    types = [leaf.types[len(leaf.types) - len(leaf.steps) - 1 : -1] for leaf in leaves]
    if depths == {1} and types[0][0] in ("tuple", "list", "dict"):
        is_uniform = all(leaf.among_tensors for leaf in leaves)
        each = f"v{method}" if is_uniform else 'v.detach() if hasattr(v, "detach") else v'
        if isinstance(node, ast.Call) and called_name(node) in ("list", "tuple") and (items := drained_by(node)):
            text = ast.unparse(items)  # so that each is detached as it is made
        forms = {"tuple": f"tuple({each} for v in {text})", "list": f"[{each} for v in {text}]"}
        return forms.get(types[0][0], f"{{k: {each} for k, v in {subject}.items()}}")
    if style.has_torch and all(name in _PLAIN_CONTAINERS for way in types for name in way):
        return f"torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, {text})"
    return None


def _states_beside(holding: Holding, place: Place, uses: Uses, clues: Clues) -> list[_State]:
    """The tensors with history that the store's block hands from one iteration to the next."""
    carriers = {name: each for each in (*clues.carriers, holding) for name in holder_names(each)}
    states: dict[str, _State] = {}
    for statement in block_of(place.statement, clues.sources[place.filename].tree):
        for target in targets_of(statement) if isinstance(statement, ast.Assign) else ():
            name = variable_of(target) or ""
            if name in carriers and not isinstance(target, ast.Subscript) and not uses.feeds_backward({name}):
                states[ast.unparse(target)] = _State(statement, target, carriers[name])
    return list(states.values())


def _is_among_states(holding: Holding, place: Place, states: list[_State]) -> bool:
    """It is unpacked, or shares a history as `h` and `c` do, so that no one expression can be detached."""
    is_unpacked = len(targets_of(place.statement)) > 1
    is_unpacked &= not isinstance(getattr(place.statement, "value", None), ast.Tuple)
    is_state = holding.new_items <= 0 and any(state.holding is holding for state in states)
    return is_state and (len(states) > 1 or is_unpacked)


def _after_the_states(states: list[_State], source: Source, has_torch: bool) -> Fix | None:
    """A new line that detaches them together."""
    names = [ast.unparse(state.target) for state in states]
    values = [
        _detached(name, state.target, state.holding.leaves, _Style(False, has_torch))
        for name, state in zip(names, states, strict=True)
    ]
    last = max((state.statement for state in states), key=last_line)
    old = source.text(last.lineno, last_line(last))
    if None in values or old[: last.col_offset].strip():
        return None
    added = f"{old[: last.col_offset]}{', '.join(names)} = {', '.join(filter(None, values))}"
    return Fix(source.label, last.lineno, old, f"{old}\n{added}")


def _joined(fix: Fix, other: Fix | None, source: Source) -> Fix:
    """Both as one, where they touch different lines that are near each other. Otherwise the first."""
    if other is None or other.file != fix.file:
        return fix
    upper, lower = sorted((fix, other), key=lambda each: each.line)
    gap = range(upper.line + upper.old.count("\n") + 1, lower.line)
    if gap.start > gap.stop or len(gap) > _LONGEST_EDIT:
        return fix
    between = [source.text(line, line) for line in gap]
    old, new = ("\n".join([getattr(upper, side), *between, getattr(lower, side)]) for side in ("old", "new"))
    return Fix(fix.file, upper.line, old, new)


def _without_grad(place: Place, source: Source) -> Fix | None:
    """For evaluation whose results are stored in a form that no expression can detach."""
    block = block_of(place.statement, source.tree)
    inputs, first = variables_in(place.statement), place.statement
    for statement in reversed(block[: block.index(place.statement)]):
        if any(variable_of(target) in inputs for target in targets_of(statement)) and calls_in(statement):
            inputs, first = inputs | variables_in(statement), statement
    old = source.text(first.lineno, last_line(place.statement))
    indent = old[: first.col_offset]
    needs_grad = any(called_name(call) in ("backward", "grad") for each in block for call in calls_in(each))
    if indent.strip() or needs_grad or '"""' in old or "'''" in old or not any(map(calls_in, (first, place.statement))):
        return None
    step = "\t" if "\t" in indent else "    "
    body = "\n".join(step + line if line.strip() else line for line in old.split("\n"))
    return Fix(source.label, first.lineno, old, f"{indent}with torch.no_grad():\n{body}")


def _text(source: Source, node: ast.expr) -> str:
    return ast.get_source_segment(source.python, node) or ast.unparse(node)


def _spliced(source: Source, replacements: dict[ast.expr, str | None]) -> Fix | None:
    """Columns count bytes of UTF-8."""
    first, last = min(node.lineno for node in replacements), max(map(last_line, replacements))
    old = source.text(first, last)
    python = source.python.split("\n")
    if None in replacements.values() or last - first > _LONGEST_EDIT or old != "\n".join(python[first - 1 : last]):
        return None
    text = old.encode()
    starts = [sum(len(line) + 1 for line in text.split(b"\n")[:at]) for at in range(last - first + 1)]
    for node in sorted(replacements, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        begin, end = (
            starts[node.lineno - first] + node.col_offset,
            starts[last_line(node) - first] + (node.end_col_offset or 0),
        )
        text = text[:begin] + (replacements[node] or "").encode() + text[end:]
    is_valid = parse("\n".join([*python[: first - 1], text.decode(), *python[last:]])) is not None
    return Fix(source.label, first, old, text.decode()) if is_valid else None
