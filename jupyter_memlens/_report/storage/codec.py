"""The JSON form of a report. The dataclasses' annotations are its schema."""

from __future__ import annotations

import math
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from jupyter_memlens._report.model import FORMAT, Finding, ReportData, Timeline

_REMEDY = "Load a file written by --save or report.save(), as it was written."
_LARGEST = 1e100  # far beyond any real figure, and safe to multiply and format
_DEEPEST = 64  # levels of JSON; ours have under 30, and the views draw them by recursion
_JSON_NAMES: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "a string",
    list: "a list",
    dict: "an object",
}


def to_dict(data: ReportData) -> dict[str, Any]:
    return {"format": FORMAT, **_encode_record(data)}


def from_dict(obj: object) -> ReportData:
    """Check and rebuild a report. Unknown keys are ignored, so that keys can be added within one format."""
    _check_format(obj)
    _check_depth(obj)
    try:
        data: ReportData = _decode_record(ReportData, obj, "report")
    except ValueError as error:
        raise ValueError(f"The report is damaged: {error}. {_REMEDY}") from None
    return data


def _encode(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return [_encode(item) for item in value]
    if isinstance(value, Timeline):
        return _encode_timeline(value)
    return to_dict(value) if isinstance(value, ReportData) else _encode_record(value)


def _encode_record(record: Any) -> dict[str, Any]:
    encoded: dict[str, Any] = {}
    for name, (field, _) in _schema(record.__class__).items():
        value = getattr(record, name)
        # JSON has no NaN or infinity, and a watched expression can give either.
        encoded[name] = field.default if isinstance(value, float) and not math.isfinite(value) else _encode(value)
    if isinstance(record, Finding):
        encoded["points"] = [point for point in encoded["points"] if all(map(math.isfinite, point))]
    return encoded


def _encode_timeline(timeline: Timeline) -> dict[str, Any]:
    return {
        "axis": timeline.axis,
        "x": list(timeline.x),
        "seconds": list(timeline.seconds),
        "series": {name: list(column) for name, column in timeline.series.items()},
        "trend": _encode(timeline.trend),
    }


@cache
def _schema(cls: Any) -> dict[str, tuple[Field[Any], Any]]:
    hints = get_type_hints(cls)
    return {field.name: (field, hints[field.name]) for field in fields(cls)}


def _check_format(obj: object) -> None:
    version = obj.get("format") if isinstance(obj, dict) else None
    if type(version) is int and version > FORMAT:
        raise ValueError(
            f"The report has format {version}, and this version of jupyter_memlens reads format {FORMAT}. "
            "Upgrade jupyter_memlens to read it."
        )
    if version != FORMAT or not isinstance(obj, dict) or "findings" not in obj:
        raise ValueError(f'This is not a memlens report, which has "format": {FORMAT} and "findings". {_REMEDY}')


def _check_depth(obj: object) -> None:
    level: list[Any] = [obj]
    for _ in range(_DEEPEST):
        parts = (part for value in level for part in (value.values() if isinstance(value, dict) else value))
        level = [part for part in parts if isinstance(part, dict | list)]
    if level:
        raise ValueError(f"It is nested more than {_DEEPEST} levels deep, which no report is. {_REMEDY}")


def _decode(hint: Any, value: Any, where: str) -> Any:
    if hint is int or hint is float:
        return _decode_number(hint, value, where)
    if is_dataclass(hint):
        return _decode_record(hint, value, where)
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (UnionType, Union):  # always `X | None`
        return None if value is None else _decode(arguments[0], value, where)
    if origin is Literal:
        if value not in arguments:
            raise ValueError(f"{where} should be one of {', '.join(arguments)}")
        return value
    _expect(origin or hint, value, where)
    if origin is list:
        return [_decode(arguments[0], item, f"{where}[{index}]") for index, item in enumerate(value)]
    if origin is dict:
        return {key: _decode(arguments[1], item, f"{where}[{key!r:.40}]") for key, item in value.items()}
    return value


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
    for name, (field, hint) in _schema(cls).items():
        if name in value:
            arguments[name] = _decode(hint, value[name], f"{where}.{name}")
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
