"""Watching Triton's launches, compiled or interpreted."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from triton.runtime.jit import JITFunction

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
# Gets the kernel, and a function that launches it and takes any keyword arguments to change.
Around = Callable[[Any, "functools.partial[Any]"], Any]


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own, original = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if vars(owner).get(name) is value:  # otherwise someone else has patched it, and that must stay visible
            setattr(owner, name, original) if own else delattr(owner, name)


def intercepted(around: Around) -> AbstractContextManager[None]:
    kind = JITFunction
    if INTERPRETED:
        from triton.runtime.interpreter import InterpretedFunction

        kind = InterpretedFunction
    original = kind.run

    def run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        return around(kernel, functools.partial(original, kernel, *args, **kwargs))

    return replaced(kind, "run", run)
