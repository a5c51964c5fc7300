"""Records to JSON data and back. Unknown keys are ignored and missing ones take their defaults."""

import dataclasses
import functools
import math
import types
import typing
from pathlib import PurePath
from typing import Any, TypeVar

T = TypeVar("T")


def to_data(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: to_data(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: to_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_data(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no literal for these
    return str(value) if isinstance(value, PurePath) else value


def from_data(kind: type[T], data: Any) -> T:
    return typing.cast(T, _build(kind, data))


@functools.cache
def _hints(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _build(kind: Any, data: Any) -> Any:
    if data is None or kind in (str, int, bool):
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _build(arguments[0], data)
    if origin is list:
        return [_build(arguments[0], item) for item in data]
    if origin is tuple:
        return tuple(_build(argument, item) for argument, item in zip(arguments, data, strict=True))
    if origin is dict:
        return {key: _build(arguments[1], item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _build(hint, data[name]) for name, hint in _hints(kind).items() if name in data})
    if kind is float or (kind is Any and data in ("inf", "-inf", "nan")):
        return float(data)
    return data
