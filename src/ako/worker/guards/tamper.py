"""Detects a solution that replaces the functions by which it is judged."""

import builtins
import json
import math
import random
import statistics
import sys
import time
from contextlib import suppress
from typing import Any

import torch
import triton.testing

from ako.common.records.ids import Check
from ako.worker.compat.torch import active_modes
from ako.worker.faults import Wrong

_MISSING = object()


def _owners() -> dict[str, Any]:
    modules = [torch, torch.cuda, torch.testing, torch.linalg, torch.nn.functional, torch.profiler, triton.testing]
    modules += [time, math, random, statistics, json, builtins]
    ours = [module for name, module in sys.modules.items() if name.startswith(("ako.worker", "ako.common.stats"))]
    classes = [
        kind for m in ours for kind in vars(m).values() if isinstance(kind, type) and kind.__module__ == m.__name__
    ]
    classes += [torch.Tensor, torch.cuda.Event, torch.cuda.Stream, torch.cuda.CUDAGraph]
    return {module.__name__: module for module in modules + ours} | {f"{c.__module__}.{c.__name__}": c for c in classes}


def _is_torchs_own(value: Any) -> bool:
    """Tell whether a function is torch's. Importing torch's compiler wraps a few of its functions."""
    return str(getattr(value, "__globals__", {}).get("__name__")).startswith("torch.")


class TamperGuard:
    def __init__(self) -> None:
        self._owners = _owners()
        self._allowed: set[str] = set()
        self._record()

    def _record(self) -> None:
        self._seen = {name: dict(vars(owner)) for name, owner in self._owners.items()}
        self._modes = active_modes()

    def _changes(self) -> list[str]:
        changes = []
        for name, owner in self._owners.items():
            now, seen = vars(owner), self._seen[name]
            with suppress(Exception):  # only a value that has changed is asked whether it is equal
                if now == seen:
                    continue
            for key in {*now, *seen}:
                inherited = getattr(owner.__base__, key, _MISSING) if isinstance(owner, type) else _MISSING
                old, new = seen.get(key, inherited), now.get(key, inherited)
                if callable(old) and new is not old and not _is_torchs_own(new):
                    changes.append(f"{name}.{key}")
            if not changes:
                self._seen[name] = dict(now)
        return sorted(changes)

    def allow(self) -> None:
        """Allow what has been patched so far.

        It is the host's doing, and the solution's copy of the host will do it too.
        """
        if changes := self._changes():
            self._allowed.update(changes)
            self._record()
        self._modes = active_modes()

    def check(self) -> None:
        changes = self._changes()
        if forbidden := [name for name in changes if name not in self._allowed]:
            for name in forbidden:  # reporting it must not depend on it
                owner, _, key = name.rpartition(".")
                if key in self._seen[owner]:
                    setattr(self._owners[owner], key, self._seen[owner][key])
            raise Wrong(Check.TAMPERING, f"it replaced {', '.join(forbidden[:5])}")
        if active_modes() > self._modes:
            raise Wrong(Check.TAMPERING, "it left a torch function or dispatch mode switched on")
        if changes:
            self._record()
