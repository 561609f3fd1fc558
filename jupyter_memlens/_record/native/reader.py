"""A script: `python reader.py CAPTURE ANSWER`. Symbols take hundreds of MB to read, so it has a process of its own.

It writes the stacks that kept the most as JSON, and prints memray's records, which alone have the addresses.
"""

from __future__ import annotations

import importlib
import json
import sys
from typing import Any

_MOST_STACKS = 200
_DEEPEST = 24


def _frames_by_address(record: Any) -> list[list[tuple[str, str, int]]]:
    """Inlined functions share an address. `max_stacks` counts addresses."""
    groups = []
    known = 0
    for depth in range(1, _DEEPEST + 1):
        frames = record.native_stack_trace(max_stacks=depth)
        groups.append(frames[known:])
        known = len(frames)
    return groups


def main(capture: str, answer: str) -> None:
    memray = importlib.import_module("memray")
    with memray.FileReader(capture) as reader:
        records = sorted(reader.get_leaked_allocation_records(merge_threads=True), key=lambda each: -each.size)
        stacks = [
            [record.native_stack_id, record.size, record.n_allocations, _frames_by_address(record)]
            for record in records[:_MOST_STACKS]
        ]
    with open(answer, "w", encoding="utf-8") as file:
        json.dump(stacks, file)
    memray.dump_all_records(capture)


if __name__ == "__main__":
    main(*sys.argv[1:])
