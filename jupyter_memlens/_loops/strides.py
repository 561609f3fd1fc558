"""The iterations between two ticks, as an iterator written in C that any thread may cut short."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, repeat
from operator import length_hint
from typing import Any


class Stride:
    """`passes` yields the token once for each iteration."""

    def __init__(self, token: Any = True, size: int = 0) -> None:
        self.passes: Iterator[Any] = repeat(token, size)
        self._size = size
        self._cut: list[Any] = []

    def cut(self) -> None:
        self._cut.extend(self.passes)  # one C call, so the loop's thread sees all of it or none

    def passed(self) -> int:
        left = length_hint(self.passes)  # first, since a cut may come between the two
        return self._size - (len(self._cut) or left)


class RangeStride(Stride):
    """`passes` yields the first of the loop's own numbers. A cut notes where it fell, so that none is lost."""

    def __init__(self, numbers: range, size: int) -> None:
        super().__init__(size=len(numbers[:size]))
        self.passes = iter(numbers[:size])
        self._numbers = numbers

    def cut(self) -> None:
        self._cut.extend(islice(self.passes, 0, None, self._size + 1))  # keeps the first, and uses up the others

    def passed(self) -> int:
        left = length_hint(self.passes)
        if self._cut:
            return self._numbers.index(self._cut[0])
        return self._size - left

    def rest(self) -> range:
        """The numbers that the loop has not had yet."""
        return self._numbers[self.passed() :]
