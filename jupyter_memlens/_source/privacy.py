"""Which of the user's strings may go into a report. Reports are stored and passed around, and a key may be a token."""

from __future__ import annotations

from typing import Any

from jupyter_memlens._source.users_text import users_text

_SHORT = 16  # characters; access tokens and API keys have 20 or more
_LONGEST_KEY = 80
_LITERALS = {id(cls) for cls in (str, int, float, bool, bytes, type(None))}


def may_be_shown(text: str) -> bool:
    """Whether a key or a name is short, or stands in the user's source."""
    return len(text) <= _SHORT or text in users_text()


def key_text(key: str) -> str:
    """A string as it stands between the brackets of a path."""
    return repr(key) if may_be_shown(key) else "<str>"


def literal(key: object) -> str | None:
    """A key's source text, where writing it runs nobody's code and gives no secret away."""
    if type(key) is tuple:
        is_plain = all(literal(part) for part in key)
    else:
        is_plain = is_short_constant(key) and may_be_shown(repr(key).removeprefix("b").strip("'\""))
    text = repr(key) if is_plain else ""
    return text if 0 < len(text) <= _LONGEST_KEY and text not in ("nan", "inf", "-inf") else None


def is_short_constant(key: Any) -> bool:
    if type(key) is str or type(key) is bytes:
        return len(key) <= _LONGEST_KEY
    return id(type(key)) in _LITERALS and not (type(key) is int and key.bit_length() > 256)
