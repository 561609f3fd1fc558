"""Quantities as people read them."""

from __future__ import annotations

KB = 1000
MB = 1000 * KB
GB = 1000 * MB
_HALF_UP = 1 + 1e-12  # Python rounds a tie to even and JavaScript upward: this leaves no tie


def format_bytes(size: float, *, signed: bool = False) -> str:
    """Two or three significant digits in decimal units: 4.3 MB, 172 MB."""
    sign = "-" if size <= -0.5 else "+" if signed else ""
    size = abs(size) * _HALF_UP
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{sign}{size:.1f} {unit}" if size < 9.95 and unit != "B" else f"{sign}{size:.0f} {unit}"


def format_seconds(seconds: float) -> str:
    seconds *= _HALF_UP
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def format_roughly(count: float) -> str:
    """Two significant digits, for forecasts: 5,300."""
    return f"{float(f'{count:.2g}'):,.0f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
