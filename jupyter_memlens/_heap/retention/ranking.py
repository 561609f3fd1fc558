"""`top`: rows of memory, each with all the names that must go before it is free."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from jupyter_memlens._heap.reader import ObjectReader
from jupyter_memlens._heap.retention.contents import Contents
from jupyter_memlens._heap.retention.members import LONG, members_of
from jupyter_memlens._heap.retention.owners import Owners
from jupyter_memlens._heap.retention.unnamed import LOST_WEIGHTS, unnamed_by_row
from jupyter_memlens._heap.roots import OUTSIDE, Root
from jupyter_memlens._heap.samples import item_count
from jupyter_memlens._libraries.registry import columns_of
from jupyter_memlens._platform.runtime.objects import class_name, is_a, loaded_class
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._report.model import Finding, Part
from jupyter_memlens._units import KB, format_bytes, plural

_SMALLEST_ROW = 50 * KB
_MOST_ROWS = 100
_MOST_OPENED = 15
_WORTH_OPENING = 0.005  # of all the rows
_MOST_NAMED = 3
_MOST_KEEPERS_NAMED = 12
_MOST_COMPARED = 50
_HANDLES = ("variable", "local", "member")  # what the user would reach for first


def member_roots(name: str, value: object, kinds: ObjectReader) -> list[Root]:
    """The variable itself comes first."""
    roots = [Root(name, "member", [value])]
    if (columns := columns_of(value)) is not None:
        return roots + [
            Root(name + step, "member", [data], removal.replace("{}", name, 1)) for step, data, removal in columns
        ]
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
        self._lost = sum(1 << position for position, root in enumerate(owners.roots) if root.name == LOST_WEIGHTS)
        self._unnamed = unnamed_by_row(owners) if opened is None else {}
        wanted = ~(self._lost | owners.outside) if opened is None else 1 << opened
        self._sizes = Counter({key: size for key, size in self._sizes.items() if key[0] & wanted})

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
                finding.parts = self._parts(row, roots[0], size, device)
            yield finding

    def _parts(self, row: int, first: Root, size: int, device: str) -> list[Part]:
        """Lost weights are opened as what they are. The way to them through a keeper says nothing about them."""
        if row & self._lost:
            (weights,) = self._owners.roots[self._lost.bit_length() - 1].values
            return _by_shape(weights, self._owners.regions.kinds.tensors, size, device)
        return Contents(self._owners, row, device).parts(first.values, size)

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
            return list(owners.positions(row & ~self._lost))
        (container,) = owners.regions.entries[opened]
        positions = list(owners.positions(row & ~owners.of_region[container]))
        has_member = any(owners.roots[at].kind == "member" for at in positions)
        return positions if has_member else [opened, *positions]

    def _finding(self, row: int, roots: list[Root], size: int, device: str) -> Finding:
        holder, *others = [root.name for root in roots]
        others += [OUTSIDE] * self._is_held_outside(row)
        where = "" if device == "cpu" else f" on {device}"
        description = self._description(roots[0], size)
        summary = f"`{holder}` holds {format_bytes(size)}{where}"
        if unnamed := self._unnamed_in(row):
            description = unnamed
            keep = "keep" if others else "keeps"
            summary = f"{_listed([holder, *others], _MOST_KEEPERS_NAMED)} {keep} {unnamed}: {format_bytes(size)}{where}"
        elif others:
            summary += f", together with {_listed(others, _MOST_NAMED)}"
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
            evidence=[description],
            advice="To free it: " + ", then ".join(f"`{each}`" for each in statements) if can_be_freed else "",
        )

    def _unnamed_in(self, row: int) -> str:
        """What a row is, where none of its keepers is a name for that."""
        if row & self._lost:
            return LOST_WEIGHTS
        if row not in self._unnamed:
            return ""
        return f"data that they share ({class_name(type(self._owners.regions.heads[self._unnamed[row]]))})"

    def _is_held_outside(self, row: int) -> bool:
        owners = self._owners
        if self._opened is not None:
            row &= ~owners.of_region[owners.regions.entries[self._opened][0]]
        return bool(row & owners.outside)

    def _description(self, root: Root, size: int) -> str:
        if root.kind in ("traceback", "printed", "figure"):
            return f"`{root.statement}` frees it"
        value = root.values[0]
        name = class_name(type(value))
        own = self._data_bytes(value)
        if own is not None and own < size / 2:
            return f"{name} of {format_bytes(own)}, which keeps what it was {self._origin(value)}"
        return name

    def _origin(self, value: object) -> str:
        if id(value) in self._owners.regions.histories:
            return "computed from (a detached one would not)"
        return "cut from (a copy would not)"

    def _data_bytes(self, value: Any) -> int | None:
        """Of a view, or of a tensor with a graph behind it."""
        reader = self._owners.regions.kinds.tensors
        array: Any = loaded_class("numpy", "ndarray")
        if is_a(value, reader.cls) and (reader.pins_storage(value) or reader.has_history(value)):
            return reader.own_bytes(value)
        if is_a(value, array) and array.base.__get__(value) is not None and array.dtype.__get__(value).kind != "O":
            return int(array.nbytes.__get__(value))
        return None


def _listed(names: list[str], most: int) -> str:
    shown = [name if name == OUTSIDE else f"`{name}`" for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} and {shown[-1]}"


def _by_shape(weights: list[Any], reader: TensorReader, size: int, device: str) -> list[Part]:
    """`size` is divided among them by their own bytes, so that each part has its gradients too."""
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for weight in weights:
        if any(storage.device == device for storage in reader.storages(weight)):
            shape = str(reader.shape(weight))
            counts[shape] += 1
            sizes[shape] += reader.own_bytes(weight)
    return [
        Part(shape, size * own // sizes.total(), plural(counts[shape], "Parameter"), device)
        for shape, own in sizes.most_common(_MOST_OPENED)
    ]
