"""`top`: rows of memory, each with all the names that must go before it is free."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from jupyter_memlens._heap.reader import ObjectReader
from jupyter_memlens._heap.retention.contents import Contents
from jupyter_memlens._heap.retention.members import LONG, members_of
from jupyter_memlens._heap.retention.owners import Owners
from jupyter_memlens._heap.roots import OUTSIDE, Root
from jupyter_memlens._heap.samples import item_count
from jupyter_memlens._platform.runtime.objects import class_name, is_a, loaded_class
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import KB, format_bytes

_SMALLEST_ROW = 50 * KB
_MOST_ROWS = 100
_MOST_OPENED = 15
_WORTH_OPENING = 0.005  # of all the rows
_MOST_NAMED = 3
_MOST_COMPARED = 50
_HANDLES = ("variable", "local", "member")  # what the user would reach for first


def member_roots(name: str, value: object, kinds: ObjectReader) -> list[Root]:
    """The variable itself comes first."""
    roots = [Root(name, "member", [value])]
    layout = kinds.of(value).layout
    for step, values in members_of([value], layout) if item_count(value, layout) <= LONG else ():
        if len(values) == 1 and "*" not in step:
            roots.append(Root(name + step, "member", values, "" if "<" in step else f"del {name}{step}"))
    return roots


class Ranking:
    """With `opened`, the position of a variable's own member root, the rows are those inside that variable."""

    def __init__(self, owners: Owners, opened: int | None = None) -> None:
        self._owners = owners
        self._opened = opened
        self._sizes = owners.bytes_by_owners()
        if opened is not None:
            self._sizes = Counter({key: size for key, size in self._sizes.items() if key[0] >> opened & 1})

    def totals(self) -> Counter[str]:
        """By device."""
        totals: Counter[str] = Counter()
        for (_, device), size in self._sizes.items():
            totals[device] += size
        return totals

    def findings(self) -> Iterator[Finding]:
        whole = sum(self._sizes.values())
        smallest = _SMALLEST_ROW if self._opened is None else min(_SMALLEST_ROW, whole // 100)
        for rank, ((row, device), size) in enumerate(self._sizes.most_common(_MOST_ROWS)):
            roots = self._roots_of(row)
            if size < smallest or not roots:
                continue
            finding = self._finding(row, roots, size, device)
            if rank < _MOST_OPENED and size >= _WORTH_OPENING * whole:
                finding.parts = Contents(self._owners, row, device).parts(roots[0].values, size)
            yield finding

    def _roots_of(self, row: int) -> list[Root]:
        """The most direct comes first, and then the oldest: a model, before its optimizer and a dict that has it."""
        owners = self._owners
        positions = self._positions(row)
        roots = owners.roots
        entries = owners.regions.entries
        keepers = {at: owners.of_region[entries[at][0]] for at in positions[:_MOST_COMPARED]}

        def is_indirect(at: int) -> bool:
            return at not in keepers or any(
                theirs >> at & 1 and not keepers[at] >> other & 1 for other, theirs in keepers.items()
            )

        positions.sort(key=lambda at: (not self._is_handle(roots[at]), is_indirect(at), at))
        return [roots[at] for at in positions]

    def _is_handle(self, root: Root) -> bool:
        return root.kind == "member" if self._opened is not None else root.kind in _HANDLES

    def _positions(self, row: int) -> list[int]:
        """Deleting a member frees it whoever else has its container."""
        owners = self._owners
        opened = self._opened
        if opened is None:
            return list(owners.positions(row))
        (container,) = owners.regions.entries[opened]
        positions = list(owners.positions(row & ~owners.of_region[container]))
        has_member = any(owners.roots[at].kind == "member" for at in positions)
        return positions if has_member else [opened, *positions]

    def _finding(self, row: int, roots: list[Root], size: int, device: str) -> Finding:
        holder, *others = [root.name for root in roots]
        others += [OUTSIDE] * self._is_held_outside(row)
        where = "" if device == "cpu" else f" on {device}"
        summary = f"`{holder}` holds {format_bytes(size)}{where}"
        if others:
            listed = ", ".join(name if name == OUTSIDE else f"`{name}`" for name in others[:_MOST_NAMED])
            more = f" and {len(others) - _MOST_NAMED:,} more" if len(others) > _MOST_NAMED else ""
            summary += f", together with {listed}{more}"
        statements = list(dict.fromkeys(root.statement for root in roots))
        can_be_freed = all(statements) and OUTSIDE not in others
        regions = self._owners.regions
        return Finding(
            cause="objects",
            leak=False,
            summary=f"{summary}.",
            kept_bytes=size,
            exact=not (regions.is_partial or regions.is_sampled),
            device=device,
            holder=holder,
            shared_with=others,
            evidence=[self._description(roots[0], size)],
            advice="To free it: " + ", then ".join(f"`{each}`" for each in statements) if can_be_freed else "",
        )

    def _is_held_outside(self, row: int) -> bool:
        owners = self._owners
        if self._opened is not None:
            row &= ~owners.of_region[owners.regions.entries[self._opened][0]]
        return bool(row & owners.outside)

    def _description(self, root: Root, size: int) -> str:
        if root.kind in ("traceback", "printed", "figure"):
            return f"`{root.statement}` lets go of it"
        value = root.values[0]
        name = class_name(type(value))
        own = self._data_bytes(value)
        if own is not None and own < size / 2:
            return f"{name} of {format_bytes(own)}, which keeps what it was {self._origin(value)}"
        return name

    def _origin(self, value: object) -> str:
        return "computed from" if id(value) in self._owners.regions.histories else "cut from"

    def _data_bytes(self, value: Any) -> int | None:
        """Of a view, or of a tensor with a graph behind it."""
        reader = self._owners.regions.kinds.tensors
        array: Any = loaded_class("numpy", "ndarray")
        if is_a(value, reader.cls) and (reader.pins_storage(value) or reader.has_history(value)):
            return reader.own_bytes(value)
        if is_a(value, array) and array.base.__get__(value) is not None and array.dtype.__get__(value).kind != "O":
            return int(array.nbytes.__get__(value))
        return None
