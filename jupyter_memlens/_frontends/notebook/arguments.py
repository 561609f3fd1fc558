"""The arguments of `%%memlens`."""

from __future__ import annotations

import argparse
import keyword
import shlex
from dataclasses import dataclass
from types import CodeType
from typing import NoReturn

from IPython.core.error import UsageError

USAGE = (
    "%%memlens [-o NAME] [--loop LINE] [--watch EXPR]... [--limit SIZE|off] [--save FILE] [--quiet] [--peak] [--native]"
)


@dataclass
class Arguments:
    output: str | None
    loop: int | None
    watches: dict[str, CodeType]
    limit: str | None
    save: str | None
    quiet: bool
    peak: bool
    native: bool


class _MagicParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. The cell was not run.\nUsage: {USAGE}")


def split_line(line: str) -> list[str]:
    """Like a shell, except that backslashes stay for Windows paths, and quotes inside a word for `x['key']`."""
    lexer = shlex.shlex(line, posix=False)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        raise UsageError(f"a quote is not closed in: {line}") from None
    words = words[: next((at for at, word in enumerate(words) if word.startswith("#")), None)]
    return [word[1:-1] if word[0] in "'\"" else word for word in words]


def parse_arguments(line: str) -> Arguments:
    parser = _MagicParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-o", dest="output", type=_name)
    parser.add_argument("--loop", type=_line_number)
    parser.add_argument("--watch", action="append", type=_expression, default=[])
    parser.add_argument("--limit")
    parser.add_argument("--save")
    for flag in ("--quiet", "--peak", "--native"):
        parser.add_argument(flag, action="store_true")
    found = parser.parse_args(_with_values_apart(line))
    return Arguments(
        found.output, found.loop, dict(found.watch), found.limit, found.save, found.quiet, found.peak, found.native
    )


def _with_values_apart(line: str) -> list[str]:
    """Quotes only group at the start of a word, so `--watch="a b"` becomes `--watch "a b"` first."""
    for flag in ("--watch", "--limit", "--save"):
        line = line.replace(f'{flag}="', f'{flag} "').replace(f"{flag}='", f"{flag} '")
    return split_line(line)


def _name(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"{text!r} cannot be the name of a variable; try -o report")
    return text


def _line_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a line number; the %%memlens line is line 1")
    return int(text)


def _expression(text: str) -> tuple[str, CodeType]:
    try:
        return text, compile(text.strip(), "<--watch>", "eval")
    except (SyntaxError, ValueError) as error:
        problem = getattr(error, "msg", error)
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an expression ({problem}); quote it if it has spaces"
        ) from None
