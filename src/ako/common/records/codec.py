"""Converts records to JSON data and back. Unknown keys are ignored, and missing ones take their defaults."""

import copy
import dataclasses
import enum
import functools
import math
import types
import typing
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, TypeVar

T = TypeVar("T")
_NON_FINITE = ("inf", "-inf", "nan")  # JSON has no literal for these floats, so they are written as strings
_TEXT = "$text"


def to_data(value: Any, reversible: bool = False) -> Any:
    """Convert a record to plain data. With `reversible`, the string "inf" is marked to tell it from the float."""
    if isinstance(value, str | PurePath):
        return {_TEXT: str(value)} if reversible and value in _NON_FINITE else str(value)
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: to_data(item, reversible) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_data(item, reversible) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def from_data(kind: type[T], data: Any) -> T:
    """Build a record. A class with a `migrate` function first gets the chance to update old data."""
    return typing.cast(T, _build(kind, data))


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}


def _build(kind: Any, data: Any) -> Any:
    if isinstance(data, dict) and data.keys() == {_TEXT}:
        return data[_TEXT]
    if data is None or kind in (str, int, bool):
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _build(arguments[0], data)
    if origin is tuple:
        return tuple(_build(argument, item) for argument, item in zip(arguments, data, strict=True))
    if origin is list or (kind is Any and isinstance(data, list)):
        return [_build(arguments[0] if arguments else Any, item) for item in data]
    if origin is dict or (kind is Any and isinstance(data, dict)):
        return {key: _build(arguments[1] if arguments else Any, item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        data = kind.migrate(data) if hasattr(kind, "migrate") else data
        return kind(**{name: _build(hint, data[name]) for name, hint in _fields(kind).items() if name in data})
    if isinstance(kind, enum.EnumMeta):
        return kind(data)
    if kind is float or (kind is Any and data in _NON_FINITE):
        return float(data)
    return data


def map_text(value: T, change: Callable[[str], str]) -> T:
    """Copy a record or an exception, with `change` applied to every string in it."""
    result: Any = value
    if type(value) is str:
        result = change(str(value))
    elif isinstance(value, dict):
        result = {map_text(key, change): map_text(item, change) for key, item in value.items()}
    elif isinstance(value, list | tuple | set):
        result = type(value)(map_text(item, change) for item in value)
    elif dataclasses.is_dataclass(value) or isinstance(value, Exception):
        result = copy.copy(value)
        vars(result).update(map_text(vars(value), change))
    return typing.cast(T, result)
