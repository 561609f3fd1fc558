"""Making a report's edits in a cell's text or in a file, and changing nothing else."""

from __future__ import annotations

import io
import re
import tokenize
from collections.abc import Sequence

from jupyter_memlens._model import Fix

_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")  # `splitlines` also splits at form feeds, which Python does not


def edited_text(text: str, fixes: Sequence[Fix]) -> str:
    """ValueError unless every fix's lines are as they were. The fixes do not overlap."""
    lines = _LINE.findall(text)
    for fix in sorted(fixes, key=lambda each: -each.line):
        old, new = _lines_of(fix.old), _lines_of(fix.new)
        if _has_at(lines, fix.line, new):
            raise ValueError(f"{fix.file} has the edit already")
        if not _has_at(lines, fix.line, old):
            raise ValueError(f"line {fix.line} of {fix.file} has changed since the run")
        replaced = slice(fix.line - 1, fix.line - 1 + len(old))
        newline = lines[replaced][0][1] or lines[0][1] or "\n"
        endings = [newline] * (len(new) - 1) + [lines[replaced][-1][1]]
        lines[replaced] = zip(new, endings, strict=True)
    return "".join(line + ending for line, ending in lines)


def edit_file(path: str, fixes: Sequence[Fix]) -> None:
    """In place, so that its links, owner and mode stay, as do its encoding and line ends."""
    with open(path, "r+b") as file:
        content = file.read()
        try:
            encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
            edited = edited_text(content.decode(encoding), fixes).encode(encoding)
        except (SyntaxError, UnicodeError):
            raise ValueError(f"the encoding of {fixes[0].file} has changed since the run") from None
        file.write(edited[len(content) :])  # first, so that a full disk fails before anything is overwritten
        file.flush()
        file.seek(0)
        file.write(edited)
        file.truncate()


def overlap(one: Fix, other: Fix) -> bool:
    first, second = sorted((one, other), key=lambda fix: fix.line)
    return one.file == other.file and second.line < first.line + len(_lines_of(first.old))


def _lines_of(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def _has_at(lines: list[tuple[str, str]], first: int, wanted: list[str]) -> bool:
    return [line for line, _ in lines[first - 1 : first - 1 + len(wanted)]] == wanted
