"""Which library each frame of a capture is in. memray has that only in the records that it prints."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator

_RECORD = re.compile(
    r"^(?:SEGMENT_HEADER filename=(?P<library>.*) num_segments=\d+ addr=(?P<base>\S+)"
    r"|SEGMENT (?P<offset>\S+) \S+"
    r"|NATIVE_(?:TRACE_INDEX|FRAME_ID) ip=(?P<address>\S+) index=(?P<caller>\d+))$",
    re.MULTILINE,
)


class Libraries:
    def __init__(self, records: str) -> None:
        self._frames = [(0, 0)]  # by id: the address, and the caller's id
        self._by_start: dict[int, str] = {}
        library = ""
        base = 0
        for record in _RECORD.finditer(records):
            if record["address"]:
                self._frames.append((_pointer(record["address"]), int(record["caller"])))
            elif record["offset"]:
                self._by_start[base + _pointer(record["offset"])] = library
            else:
                library = record["library"]
                base = _pointer(record["base"])
        self._starts = sorted(self._by_start)

    def along(self, frame_id: int) -> Iterator[str | None]:
        """One for each address of a stack, innermost first, and then None for ever."""
        while 0 < frame_id < len(self._frames):
            address, frame_id = self._frames[frame_id]
            at = bisect_right(self._starts, address)
            yield self._by_start[self._starts[at - 1]] if at else None
        while True:
            yield None


def _pointer(text: str) -> int:
    return 0 if text == "(nil)" else int(text, 16)
