"""Which of the user's strings may go into a report. Reports are stored and passed around, and a key may be a token."""

from __future__ import annotations

from jupyter_memlens._source.users_text import users_text

_SHORT = 16  # characters; access tokens and API keys have 20 or more


def may_be_shown(text: str) -> bool:
    """Whether a key or a name is short, or stands in the user's source."""
    return len(text) <= _SHORT or text in users_text()


def key_text(key: str) -> str:
    """A string as it stands between the brackets of a path."""
    return repr(key) if may_be_shown(key) else "<str>"
