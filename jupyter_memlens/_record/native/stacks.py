"""From captures to the stacks whose memory piles up."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, groupby, takewhile
from pathlib import Path
from typing import Any

from jupyter_memlens._record.native.libraries import Libraries
from jupyter_memlens._recording.native import FOREIGN_CALLS, UNKNOWN, NativeStack, is_in
from jupyter_memlens._report.model import NativeFrame

_READER = Path(__file__).with_name("reader.py")
_READING_SECONDS = 120
_INTERPRETER_LOOP = "_PyEval_EvalFrame"
_MOST_FRAMES = 16
_MOST_INTERPRETER_FRAMES = 4  # where there are no others

_Frames = tuple[tuple[str, str | None, int | None, str | None], ...]


def piling_stacks(memray: Any, short: Path, long: Path) -> list[NativeStack]:
    """The largest first.

    The last iteration's results are still alive when a capture ends, and may dwarf the leak. Both captures have as
    much of those, so what the long one has more of is what piles up.
    """
    (sizes, blocks), (earlier_sizes, earlier_blocks) = _read(memray, long), _read(memray, short)
    return [
        NativeStack([NativeFrame(*frame) for frame in frames], size, max(1, blocks[frames] - earlier_blocks[frames]))
        for frames, size in (sizes - earlier_sizes).most_common()
        if frames
    ]


def _read(memray: Any, capture: Path) -> tuple[Counter[_Frames], Counter[_Frames]]:
    """The bytes and the blocks that each stack has left."""
    answer = capture.with_suffix(".json")
    environment = os.environ | {
        "DEBUGINFOD_URLS": "",  # or it would fetch symbols over the network
        "PYTHONPATH": str(Path(memray.__file__).parent.parent),
    }
    done = subprocess.run(
        [sys.executable, _READER, capture, answer],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        close_fds=False,  # so that `subprocess` uses posix_spawn, and does not fork
        timeout=_READING_SECONDS,
    )
    if done.returncode:
        raise RuntimeError(f"memray could not read its capture: {os.fsdecode(done.stderr).strip()[-200:]}")
    libraries = Libraries(os.fsdecode(done.stdout))
    sizes: Counter[_Frames] = Counter()
    blocks: Counter[_Frames] = Counter()
    for frame_id, size, count, groups in json.loads(answer.read_bytes()):
        frames = _telling_part(_frames_of(groups, libraries.along(frame_id)))
        sizes[frames] += size
        blocks[frames] += count
    return sizes, blocks


def _frames_of(groups: list[list[Any]], libraries: Iterator[str | None]) -> _Frames:
    """A run of equal frames, as those with no symbol in one library are, is one."""
    frames = (
        (function, None if file == UNKNOWN else file, line or None, library)
        for group, library in zip(groups, libraries, strict=False)
        for function, file, line in group
    )
    return tuple(frame for frame, _ in groupby(frames))


def _telling_part(frames: _Frames) -> _Frames:
    """From the caller of malloc or `new` to where the interpreter called out, which varies as it specialises code."""
    interpreter = next((library for function, *_, library in frames if function.startswith(_INTERPRETER_LOOP)), None)
    from_caller = dropwhile(lambda frame: frame[0].startswith("operator new"), frames)
    in_call = list(takewhile(lambda frame: not frame[0].startswith(_INTERPRETER_LOOP), from_caller))
    outward = list(dropwhile(lambda frame: interpreter and frame[-1] == interpreter, reversed(in_call)))
    callees = list(dropwhile(lambda frame: is_in(frame[-1], FOREIGN_CALLS), outward))
    return tuple(callees[::-1] or outward[::-1] or in_call[:_MOST_INTERPRETER_FRAMES])[:_MOST_FRAMES]
