"""Making a report's edits in a cell's text or in a file, and changing nothing else."""

from __future__ import annotations

import codecs
import io
import operator
import re
import tokenize
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

from jupyter_memlens._report.model import Fix

_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")  # `splitlines` also splits at form feeds, which Python does not


def edited_text(text: str, fixes: Sequence[Fix]) -> str:
    """ValueError unless every fix's lines are as they were, or have only moved. The fixes do not overlap."""
    lines = _LINE.findall(text)
    for fix in sorted(fixes, key=lambda each: -each.line):
        old = _lines_of(fix.old)
        new = _lines_of(fix.new)
        if _find(lines, fix, new):
            raise ValueError(f"{fix.file} has the edit already")
        first = _find(lines, fix, old)
        if first is None:
            raise ValueError(f"line {fix.line} of {fix.file} has changed since the run")
        replaced = slice(first - 1, first - 1 + len(old))
        newline = lines[replaced][0][1] or lines[0][1] or "\n"
        endings = ([newline] * len(new) + [ending for _, ending in lines[replaced]])[-len(new) :]
        lines[replaced] = zip(new, endings, strict=True)
    return "".join(line + ending for line, ending in lines)


def edit_file(path: str, fixes: Sequence[Fix]) -> None:
    """In place, so that its links, owner and mode stay, as do its encoding and line ends."""
    with open(path, "r+b") as file:
        content = file.read()
        edited = content
        for fix in sorted(fixes, key=lambda each: -each.line):
            edited = _edited_bytes(edited, fix)
        file.write(edited[len(content) :])  # first, so that a full disk fails before anything is overwritten
        file.flush()
        file.seek(0)
        file.write(edited)
        file.truncate()


def _edited_bytes(content: bytes, fix: Fix) -> bytes:
    """Each character that stays keeps its bytes. Some encodings, such as cp932, have two spellings of one character."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
        encoding = encoding.removesuffix("-sig")
        mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        spellings = _spellings(content.removeprefix(mark), encoding)
        before = content.removeprefix(mark).decode(encoding)
        after = edited_text(before, [fix])
        edited = b"".join(_respelled(before, after, spellings, encoding))
        is_faithful = edited.decode(encoding) == after
    except (SyntaxError, UnicodeError):
        raise ValueError(f"the encoding of {fix.file} has changed since the run") from None
    if not is_faithful:
        raise ValueError(f"{fix.file} cannot be edited in {encoding} without changing other text")
    return mark + edited


def _spellings(content: bytes, encoding: str) -> list[bytes]:
    """The bytes of each character."""
    decoder = codecs.getincrementaldecoder(encoding)()
    spellings = []
    start = 0
    for end in range(1, len(content) + 1):
        if characters := decoder.decode(content[end - 1 : end], final=end == len(content)):
            spellings += [content[start:end], *[b""] * (len(characters) - 1)]
            start = end
    return spellings


def _respelled(before: str, after: str, spellings: list[bytes], encoding: str) -> Iterator[bytes]:
    head = _shared_length(before, after)
    tail = _shared_length(before[head:][::-1], after[head:][::-1])
    old = before[head : len(before) - tail]
    new = after[head : len(after) - tail]
    yield from spellings[:head]
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind == "equal":
            yield from spellings[head + old_start : head + old_end]
        else:
            yield new[new_start:new_end].encode(encoding)
    yield from spellings[len(before) - tail :]


def _shared_length(one: str, other: str) -> int:
    """Of their common beginning."""
    return len(list(takewhile(bool, map(operator.eq, one, other))))


def overlap(one: Fix, other: Fix) -> bool:
    first, second = sorted((one, other), key=lambda fix: fix.line)
    return one.file == other.file and second.line < first.line + len(_lines_of(first.old))


def _lines_of(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def _find(lines: list[tuple[str, str]], fix: Fix, wanted: list[str]) -> int | None:
    """The line at which `wanted` begins: the fix's own, or the only one where the fix's place can have moved to."""
    if _has_at(lines, fix.line, wanted):
        return fix.line
    if not fix.is_unique or _has_at(lines, fix.line, _lines_of(fix.old)):
        return None
    found = [first for first in range(1, len(lines) + 1) if _has_at(lines, first, wanted)]
    return found[0] if len(found) == 1 else None


def _has_at(lines: list[tuple[str, str]], first: int, wanted: list[str]) -> bool:
    return [line for line, _ in lines[first - 1 : first - 1 + len(wanted)]] == wanted
