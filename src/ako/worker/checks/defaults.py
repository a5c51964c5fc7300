"""Other values for optional arguments: those that a harness leaves at their defaults, and tensors that may be None."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ako.common.records.inputs import InputSpec
from ako.worker.arguments import Arguments, is_dense
from ako.worker.calls import Results
from ako.worker.checks import integers
from ako.worker.checks.mutations import other_scalar
from ako.worker.compat.torch import python_function
from ako.worker.faults import Unsupported

_ROW, _WHOLE, _BUFFER = "<a vector>", "<a tensor like the result>", "<a buffer for the result>"
# What to pass in place of None, by the parameter's name.
_TENSORS = {r"(^|_)(bias|weight|gamma|beta)$|^[wb]$": _ROW, r"resid|^(gate|z)$": _WHOLE, r"^out(put)?$": _BUFFER}
_FLOAT_NAME = re.compile(r"scale|cap|eps|alpha|temperature")
_WINDOW_NAME = re.compile(r"window")
_GROUP_NAME = re.compile(r"(group|block)_size$")
_WINDOW = 5
_INDEX, _NONE, _OMITTED = "<an index that occurs>", "<None>", "<left out>"


def _compared(source: str, name: str) -> Iterator[Any]:
    """Yield the constants that the source tests a name against, as in `mode == "gelu"`."""
    for match in re.finditer(
        rf"""(?i)\b{re.escape(name)}\s*(?:==|!=|\bin\b)\s*("\w*"|'\w*'|-?\d+\b|[(\[].*?[)\]])""", source
    ):
        with suppress(ValueError, SyntaxError):
            found = ast.literal_eval(match[1])
            yield from found if isinstance(found, tuple | list) else [found]


def _others(parameter: inspect.Parameter, source: str) -> list[Any]:
    name, default, annotation = parameter.name.lower(), parameter.default, str(parameter.annotation)
    if isinstance(default, bool):
        return [not default]
    if isinstance(default, float):
        return [other_scalar(default)]
    if re.fullmatch(integers.PADDING_NAME, name) and (default is None or isinstance(default, int)):
        return [_INDEX]
    if _WINDOW_NAME.search(name) and (default is None or isinstance(default, int)):
        return [_WINDOW]
    if default is None:
        if "float" in annotation or ("Tensor" not in annotation and _FLOAT_NAME.search(name)):
            return [other_scalar(0.0)]
        if tensors := [kind for pattern, kind in _TENSORS.items() if re.search(pattern, name)]:
            return tensors[:1]
    kinds = (str, int) if default is None else (type(default),)
    return [value for value in dict.fromkeys(_compared(source, name)) if type(value) in kinds and value != default]


def _parameters(entry: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(python_function(entry)).parameters
    except (TypeError, ValueError):
        return {}


def changed(before: Callable[..., Any], after: Callable[..., Any], arguments: Arguments) -> list[tuple[str, Any]]:
    """Return the arguments to leave out: those that are passed, and whose default the solution changes or drops."""
    old, new = _parameters(before), _parameters(after)
    return [
        (name, _OMITTED)
        for name in arguments.values
        if name in old and name in new and isinstance(old[name].default, int | float | str | torch.dtype | None)
        if repr(old[name].default) != repr(new[name].default)
    ]


def candidates(entry: Callable[..., Any], arguments: Arguments, source: str) -> list[tuple[str, Any]]:
    """Return each optional parameter's name with another value for it. `source` is the baseline's."""
    found, is_indexed = [], bool(integers.indices(arguments, []))  # a paged cache has its block size in its shape
    for parameter in _parameters(entry).values():
        given = arguments.values.get(parameter.name, parameter.default)
        plain = isinstance(parameter.default, int | float | str | None)
        if plain and type(given) is type(parameter.default) and given == parameter.default:
            found += [(parameter.name, value) for value in _others(parameter, source)]
            if _GROUP_NAME.search(parameter.name) and type(given) is int and given > 16 and not is_indexed:
                found.append((parameter.name, given // 2))
        elif is_dense(given) and re.search(rf"(?m)^(?!\s*assert\b).*(?<![\w.]){parameter.name} is (not )?None", source):
            found.append((parameter.name, _NONE))
    return found


def apply(arguments: Arguments, spec: InputSpec, plain_results: Callable[[], Results]) -> Arguments:
    """Pass the input's value for its argument. A tensor takes its shape from the first result."""
    name, value, scratch = str(spec.argument), spec.value, arguments.scratch
    if value == _OMITTED:
        names = list(arguments.values)
        values = {other: arguments.values[other] for other in names if other != name}
        return replace(arguments, values=values, keywords=(*arguments.keywords, *names[names.index(name) + 1 :]))
    if value in (_ROW, _WHOLE, _BUFFER):
        result = next((leaf for leaf in plain_results().values() if is_dense(leaf) and leaf.dim()), None)
        if result is None:
            raise Unsupported(f"no result tells the shape of {name}")
        if value == _BUFFER:
            scratch = (*scratch, name)
        shape = result.shape[-1:] if value == _ROW else result.shape
        value = torch.randn(shape, device=result.device).to(result.dtype)
    elif value == _NONE:
        value = None
    elif value == _INDEX:
        if not (found := integers.indices(arguments, [])):
            raise Unsupported(f"there is no index for {name}")
        value = int(next(iter(found.values())).flatten()[0])
    keywords = arguments.keywords if name in arguments.values else (*arguments.keywords, name)
    return replace(arguments, values=arguments.values | {name: value}, keywords=keywords, scratch=scratch)
