"""Keeps the sides' torch.library operators apart.

The dispatcher has one operator for each name. So an operator that a side defines is registered under a name with that
side's prefix, and torch.ops finds it under the plain name while the side is active.
"""

import functools
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from ako.common.patching import before
from ako.worker.compat import torch as compat

_NAME = re.compile(r"\s*(?:\w+::)?(\w+)")
_BETWEEN = ("torch", "ako", "functools", "contextlib")


@dataclass
class Names:
    side: str
    modules: set[str]
    defined: set[tuple[str, str]] = field(default_factory=set)
    spaces: dict[str, str] = field(default_factory=dict)  # a namespace that its C++ registers -> the name it got
    stand_in: Callable[[str, str], Any] = field(default=lambda namespace, name: None)  # for one that torch lacks

    def rename(self, namespace: str, text: Any, defining: bool = False) -> Any:
        """Add this side's prefix to an operator's name, which may come with an overload or a schema."""
        match = _NAME.match(text) if isinstance(text, str) else None
        prefix = f"ako_{self.side}__"
        if not match or match[1].startswith(prefix):
            return text
        if defining and self.is_caller():
            self.defined.add((namespace, match[1]))
        if (namespace, match[1]) not in self.defined:
            return text
        return f"{text[: match.start(1)]}{prefix}{text[match.start(1) :]}"

    def is_caller(self) -> bool:
        """Tell whether the side's own code asked. A library is imported once, so its operators serve every side."""
        frame: FrameType | None = sys._getframe(1)
        while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _BETWEEN:
            frame = frame.f_back
        return frame is not None and frame.f_globals.get("__name__") in self.modules


current: Names | None = None


def _wrap(owner: type, name: str, change: Callable[..., tuple[Any, ...]], *parameters: str) -> None:
    """Pass a method's leading `parameters` through `change` while a side is active."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if current is None:
            return original(self, *args, **kwargs)
        leading = [*args[: len(parameters)], *(kwargs.pop(key) for key in parameters[len(args) :])]
        return original(self, *change(current, self, *leading), *args[len(parameters) :], **kwargs)

    setattr(owner, name, method)


def _kind(names: Names, _: Any, namespace: str, kind: str) -> tuple[str, str]:
    kind = "FRAGMENT" if kind == "DEF" and names.is_caller() else kind  # one DEF for each namespace
    return names.spaces.get(namespace, namespace), kind


def _refuse_own_operators(*_: Any, **__: Any) -> None:
    if current and current.is_caller():
        compat.OPERATORS.require()


@functools.cache
def install() -> None:
    library = torch.library.Library
    if not compat.OPERATORS.available:
        before(library, "__init__", _refuse_own_operators)
        return
    custom_op, namespace, methods = compat.operator_classes()
    _wrap(library, "__init__", _kind, "ns", "kind")
    _wrap(library, "define", lambda names, self, schema: (names.rename(self.ns, schema, True),), "schema")
    for method in methods:
        _wrap(library, method, lambda names, self, name: (names.rename(self.ns, name),), "op_name")
    _wrap(custom_op, "__init__", lambda names, _, ns, name: (ns, names.rename(ns, name, True)), "namespace", "name")
    compat.rename_custom_op_lookups(lambda name: current.rename(name.partition("::")[0], name) if current else name)
    lookup = namespace.__getattr__

    def find(self: Any, name: str) -> Any:
        if current and self.name in current.spaces:
            with suppress(AttributeError):
                return getattr(getattr(torch.ops, current.spaces[self.name]), name)
        if current and current.defined and (self.name, name) in current.defined:
            return getattr(self, current.rename(self.name, name))
        try:
            return lookup(self, name)
        except AttributeError:
            if current and (own := current.stand_in(self.name, name)):
                return own
            raise

    namespace.__getattr__ = find
