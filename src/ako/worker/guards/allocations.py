"""Routes the tensors that a side allocates into guarded memory."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType, ModuleType
from typing import Any

import torch

from ako.common.patching import replaced
from ako.worker.guards.memory import Memory
from ako.worker.loading.sides import Side

_UNSET = {torch: "empty empty_like empty_strided", torch.Tensor: "new_empty new_empty_strided"}
_FILLED = {torch: "zeros zeros_like ones ones_like full full_like", torch.Tensor: "new_zeros new_ones new_full"}
_memory: Memory | None = None


def _guarded(original: Callable[..., Any], filled: bool) -> Callable[..., Any]:
    def allocate(*args: Any, **kwargs: Any) -> Any:
        tensor = original(*args, **kwargs)
        if torch.compiler.is_compiling() or not _memory or type(tensor) is not torch.Tensor or "out" in kwargs:
            return tensor
        caller = sys._getframe(1)
        if str(caller.f_globals.get("__name__")).startswith(("torch.", "triton.", "ako.")):
            return tensor
        if tensor.layout != torch.strided or tensor.is_meta or kwargs.get("pin_memory") or not tensor.numel():
            return tensor
        return _memory.guard(tensor, f"the tensor allocated in {caller.f_code.co_name}, line {caller.f_lineno}", filled)

    return allocate


_PATCHES = [
    (owner, name, _guarded(getattr(owner, name), filled))
    for filled, table in ((False, _UNSET), (True, _FILLED))
    for owner, names in table.items()
    for name in names.split()
]
_BY_ORIGINAL = {id(getattr(owner, name)): guarded for owner, name, guarded in _PATCHES}


def _with_guards(value: Any) -> Any:
    """Return `value` with torch's allocating functions replaced, or the same object if it holds none."""
    if type(value) is functools.partial and id(value.func) in _BY_ORIGINAL:
        return functools.partial(_BY_ORIGINAL[id(value.func)], *value.args, **value.keywords)
    if type(value) is tuple and any(id(item) in _BY_ORIGINAL for item in value):
        return tuple(map(_with_guards, value))
    if type(value) is dict and any(id(item) in _BY_ORIGINAL for item in value.values()):
        return {key: _with_guards(item) for key, item in value.items()}
    return _BY_ORIGINAL.get(id(value), value)


@functools.cache
def _aliases(module: ModuleType) -> list[tuple[Any, str, Any]]:
    """Find a module's own references to torch's allocating functions, as `from torch import empty` makes one."""
    found: list[tuple[Any, str, Any]] = [(module, name, _with_guards(value)) for name, value in vars(module).items()]
    for value in vars(module).values():
        if type(value) is FunctionType:
            found += [(value, name, _with_guards(getattr(value, name))) for name in ("__defaults__", "__kwdefaults__")]
        elif isinstance(value, type):
            found += [
                (value, name, staticmethod(guarded))
                for name, item in vars(value).items()
                if (guarded := _with_guards(item)) is not item
            ]
    return [(owner, name, value) for owner, name, value in found if value is not getattr(owner, name)]


@contextmanager
def guarded(memory: Memory, side: Side) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(replaced(sys.modules[__name__], "_memory", memory))
        for owner, name, value in [*_PATCHES, *(alias for module in side.modules() for alias in _aliases(module))]:
            stack.enter_context(replaced(owner, name, value))
        yield
