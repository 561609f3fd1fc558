"""Sizes of memory as people type them."""

from __future__ import annotations

import re

_SIZE = re.compile(r"(?P<number>[+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30}))\s*(?P<unit>%|b|[kmgt]i?b?|)", re.ASCII)
_SMALLEST = 1000**2  # no Python process fits in less
_REMEDY = "Give a size such as 8GB, 512MiB or 1.5G, a share of the available memory such as 80%, or off."


def parse_limit(text: str, total: int) -> int | None:
    """Bytes, or None for "off". G and GB are decimal, Gi and GiB binary, and % is a share of `total`."""
    words = _plain_words(text)
    if words == "off":
        return None
    match = _SIZE.fullmatch(words)
    if match is None:
        raise _refusal(text, "has a comma, which could be a decimal point or not" if "," in words else "is not a size")
    amount = float(match["number"])
    unit = match["unit"]
    if amount <= 0:
        raise _refusal(text, "is not above zero")
    if not unit:
        raise _refusal(text, "has no unit")
    if unit == "%" and amount > 100:
        raise _refusal(text, "is more than all the memory there is")
    size = round(amount * (total / 100 if unit == "%" else _unit_bytes(unit)))
    if size < _SMALLEST:
        raise _refusal(text, "is below 1 MB, less than Python itself needs")
    return size


def parse_allowance(text: str) -> int:
    """The bytes that a call may keep."""
    match = _SIZE.fullmatch(_plain_words(text)) if isinstance(text, str) else None
    if match is None or match["unit"] in ("", "%") or float(match["number"]) <= 0:
        raise ValueError(f'allow takes a size above zero with its unit, such as "1kB" or "2MiB", not {text!r}.')
    return round(float(match["number"]) * _unit_bytes(match["unit"]))


def _plain_words(text: str) -> str:
    return " ".join(text.strip().strip("\"'").lower().split())


def _unit_bytes(unit: str) -> int:
    return int((1024 if "i" in unit else 1000) ** "bkmgt".index(unit[0]))


def _refusal(text: str, cause: str) -> ValueError:
    return ValueError(f"The limit {text!r} {cause}. {_REMEDY}")
