"""Tells which calls torch.compile would trace, in a program for which it is turned off."""

import inspect
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ako.common.patching import before
from ako.worker.compat.torch import UNTRACED_CALLERS

# What was to be compiled, by its code and the id of a method's object. Holding it keeps that id from being used again.
_roots: dict[tuple[CodeType | None, int | None], Any] = {}


def _code(function: Any) -> CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None)


def watch(torch: Any) -> None:
    def note(model: Any = None, *, backend: Any = None, disable: bool = False, **_: Any) -> None:
        if model is not None and backend in (None, "inductor") and not disable:
            function = model.forward if isinstance(model, torch.nn.Module) else model
            _roots[_code(function), id(function.__self__) if inspect.ismethod(function) else None] = function

    before(torch, "compile", note)


def _is_root(code: CodeType | None, first_argument: Any) -> bool:
    return code is not None and ((code, None) in _roots or (code, id(first_argument)) in _roots)


def is_traced(function: Callable[..., Any], args: Any, caller: FrameType | None) -> bool:
    if not _roots:
        return False
    if _is_root(_code(function), args[0] if args else None):
        return True
    while caller and caller.f_globals.get("__name__") not in UNTRACED_CALLERS:
        code = caller.f_code
        if _is_root(code, caller.f_locals.get(code.co_varnames[0]) if code.co_argcount else None):
            return True
        caller = caller.f_back
    return False
