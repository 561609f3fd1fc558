"""The JSON form of a report. The dataclasses' annotations are its schema."""

from __future__ import annotations

import math
from typing import Any

from jupyter_memlens._report.model import FORMAT, Finding, ReportData, Timeline
from jupyter_memlens._report.storage.migrations import REMEDY, migrate_report
from jupyter_memlens._report.storage.schema import decode, schema_of

_DEEPEST = 64  # levels of JSON; ours have under 30, and the views draw them by recursion


def to_dict(data: ReportData) -> dict[str, Any]:
    return {"format": FORMAT, **_encode_record(data)}


def from_dict(obj: object) -> ReportData:
    """Check and rebuild a report. Unknown keys are ignored, so that keys can be added within one format."""
    obj = migrate_report(obj)
    _check_depth(obj)
    try:
        data: ReportData = decode(ReportData, obj, "report")
    except ValueError as error:
        raise ValueError(f"The report is damaged: {error}. {REMEDY}") from None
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
    for name, (field, _) in schema_of(record.__class__).items():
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


def _check_depth(obj: object) -> None:
    level: list[Any] = [obj]
    for _ in range(_DEEPEST):
        parts = (part for value in level for part in (value.values() if isinstance(value, dict) else value))
        level = [part for part in parts if isinstance(part, dict | list)]
    if level:
        raise ValueError(f"It is nested more than {_DEEPEST} levels deep, which no report is. {REMEDY}")
