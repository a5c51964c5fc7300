"""Helpers for patching other libraries: for the length of a block, for good, or once they are imported."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Awaiting:
    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[Any], object]]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.callbacks:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                for callback in self.callbacks.pop(name, []):
                    callback(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


_awaiting = _Awaiting()


def after_import(name: str, callback: Callable[[Any], object]) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
        return
    if _awaiting not in sys.meta_path:
        sys.meta_path.insert(0, _awaiting)
    _awaiting.callbacks.setdefault(name, []).append(callback)


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for the length of the block."""
    inherited = isinstance(owner, type) and name not in vars(owner)
    original = vars(owner).get(name) if isinstance(owner, type) else getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if vars(owner).get(name, value) is value:  # otherwise someone else has patched it, and that must stay visible
            if inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


def before(owner: Any, name: str, observe: Callable[..., object]) -> None:
    """Have `observe` called first, with the same arguments, whenever a function is called."""
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        observe(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)
