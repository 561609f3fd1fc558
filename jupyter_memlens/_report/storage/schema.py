"""Checking JSON against the annotations of dataclasses, and building them from it."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from jupyter_memlens._report.model import Finding, ReportData, Timeline

_LARGEST = 1e100  # far beyond any real figure, and safe to multiply and format
_JSON_NAMES: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "a string",
    list: "a list",
    dict: "an object",
}


@cache
def schema_of(cls: Any) -> dict[str, tuple[Field[Any], Any]]:
    hints = get_type_hints(cls)
    return {field.name: (field, hints[field.name]) for field in fields(cls)}


def decode(hint: Any, value: Any, where: str) -> Any:
    """Raises ValueError with the place of what does not fit, which begins with `where`."""
    if hint is int or hint is float:
        return _decode_number(hint, value, where)
    if is_dataclass(hint):
        return _decode_record(hint, value, where)
    origin = get_origin(hint)
    arguments = get_args(hint)
    if origin in (UnionType, Union):  # always `X | None`
        return None if value is None else decode(arguments[0], value, where)
    if origin is Literal:
        if value not in arguments:
            raise ValueError(f"{where} should be one of {', '.join(arguments)}")
        return value
    if origin in (list, Sequence, frozenset):
        _expect(list, value, where)
        items = [decode(arguments[0], item, f"{where}[{index}]") for index, item in enumerate(value)]
        return frozenset(items) if origin is frozenset else items
    if origin in (dict, Mapping):
        _expect(dict, value, where)
        return {arguments[0](key): decode(arguments[1], item, f"{where}[{key!r:.40}]") for key, item in value.items()}
    if origin is tuple or issubclass(hint, tuple):
        return _decode_tuple(hint, value, where)
    if issubclass(hint, enum.Enum):
        return hint[value]
    _expect(hint, value, where)
    return value


def _decode_tuple(hint: Any, value: Any, where: str) -> Any:
    _expect(list, value, where)
    hints = get_args(hint) or _hints_of(hint)
    if hints[-1] is ...:
        hints = hints[:1] * len(value)
    elif not get_origin(hint) and len(value) >= len(hints) - len(hint._field_defaults):
        hints = hints[: len(value)]  # a named tuple has gained fields since
    items = [
        decode(kind, item, f"{where}[{index}]") for index, (kind, item) in enumerate(zip(hints, value, strict=True))
    ]
    return tuple(items) if get_origin(hint) else hint(*items)


@cache
def _hints_of(named_tuple: type) -> tuple[Any, ...]:
    return tuple(get_type_hints(named_tuple).values())


def _decode_number(kind: type, value: Any, where: str) -> Any:
    # Other JSON writers do not keep 1 and 1.0 apart.
    if type(value) not in (int, float) or not abs(value) < _LARGEST or (kind is int and value != int(value)):
        raise ValueError(f"{where} should be {_JSON_NAMES[kind]}")
    return int(value) if kind is int else value


def _decode_record(cls: Any, value: Any, where: str) -> Any:
    _expect(dict, value, where)
    if cls is ReportData and where != "report" and value.get("runs"):
        raise ValueError(f"{where} is a comparison inside a comparison")
    arguments = {}
    for name, (field, hint) in schema_of(cls).items():
        if name in value:
            arguments[name] = decode(hint, value[name], f"{where}.{name}")
        elif field.default is MISSING and field.default_factory is MISSING:
            raise ValueError(f'{where} lacks "{name}"')
    record = cls(**arguments)
    _check_shape(record, where)
    return record


def _check_shape(record: object, where: str) -> None:
    if isinstance(record, Timeline):
        if {len(record.seconds), *map(len, record.series.values())} != {len(record.x)}:
            raise ValueError(f"the columns of {where} differ in length")
        if len(record.trend) not in (0, 2) or any(len(point) != 2 for point in record.trend):
            raise ValueError(f"{where}.trend should be empty or two [x, bytes] points")
    elif isinstance(record, Finding) and any(len(point) != 2 for point in record.points):
        raise ValueError(f"{where}.points should be pairs")


def _expect(kind: type, value: object, where: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"{where} should be {_JSON_NAMES[kind]}")
