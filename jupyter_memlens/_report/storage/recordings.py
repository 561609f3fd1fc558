"""The JSON form of a recording, for bug reports and tests. Only the version that wrote one is sure to read it."""

from __future__ import annotations

import enum
import hashlib
import json
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from jupyter_memlens._recording.paths import Step
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._report.storage.schema import decode
from jupyter_memlens._source.privacy import may_be_shown


def recording_to_json(recording: Recording) -> str:
    return to_json(recording)


def recording_from_json(text: str) -> Recording:
    recording: Recording = from_json(Recording, text)
    return recording


def to_json(value: object) -> str:
    """Of any dataclass that is made of a recording's or a report's parts."""
    return json.dumps(_encode(value), separators=(",", ":"))


def from_json(cls: type, text: str) -> Any:
    return decode(cls, json.loads(text), cls.__name__.lower())


def _encode(value: Any) -> Any:
    """Fields that have their default are left out, and named tuples are lists."""
    if isinstance(value, Step) and value.kind == "key" and not may_be_shown(value.name):
        value = value._replace(name=hashlib.sha256(value.name.encode(errors="replace")).hexdigest()[:8])
    if is_dataclass(value):
        given = [
            field.name
            for field in fields(value)
            if field.default is MISSING or getattr(value, field.name) != field.default
        ]
        return {name: _encode(getattr(value, name)) for name in given}
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, list | tuple):
        return list(map(_encode, value))
    return value
