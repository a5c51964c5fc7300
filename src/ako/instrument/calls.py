"""Records every call of a few functions. ako puts `recorded` on each in a copy of its file."""

import functools
import inspect
import os
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ako.common.patching import after_import
from ako.common.records.capture import INDEX_SETS, Call, Values
from ako.common.records.codec import to_data
from ako.instrument import compiling
from ako.instrument.program import Program
from ako.worker.compat.torch import PROFILER, write_count

_ALWAYS_SAMPLED = 16  # distinct calls that are looked into at first sight
_SPACING = 1.2  # after those, the factor between the numbers of the ones that are
_GROWTH = 1.05  # and any that is so much larger than all before it


@dataclass
class _Seen:
    call: Call
    count: int = 0
    eager: int = 0  # calls outside CUDA graphs
    variety: tuple[int, int] = (0, 0)
    written: set[str] = field(default_factory=set)
    indices: dict[tuple[str | None, ...], list[Values | None]] = field(default_factory=dict)  # the latest distinct sets


def _arguments(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[dict[str, Any], bool]:
    """Return the arguments by name, and whether they can be passed that way."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][: len(args)]
    names = [p.name for p in positional] + [f"args[{index}]" for index in range(len(positional), len(args))]
    nameless = len(positional) < len(args) or any(p.kind == p.POSITIONAL_ONLY for p in positional)
    if nameless and kwargs:
        raise TypeError(f"it takes some arguments only by position, and {', '.join(kwargs)} by name")
    decorated = hasattr(function, "__wrapped__") and not kwargs  # a decorator may know them by other names
    return dict(zip(names, args, strict=True)) | kwargs, not (nameless or decorated)


class _Lifetimes:
    """Tells activations from weights and pools: their memory is freed while the model still calls the kernel."""

    def __init__(self) -> None:
        self._storages: dict[str, list[weakref.ref[Any]]] = {}  # by argument, of the first calls
        self.freed: dict[str, bool] = {}

    def note(self, tensors: list[tuple[str, Any]]) -> None:
        for name, storages in self._storages.items():
            self.freed[name] = 2 * sum(storage() is None for storage in storages) > len(storages)
        for name, tensor in tensors:
            if len(storages := self._storages.setdefault(name, [])) < _ALWAYS_SAMPLED:
                storages.append(weakref.ref(tensor.untyped_storage()))


class _Recorder:
    def __init__(self, program: Program, profiles: bool) -> None:
        self._program, self._profiles, self._inside = program, profiles, threading.local()
        self._profiler: Any = None
        self._graph: list[_Seen] | None = None  # the calls in the CUDA graph that is being captured
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._seen: dict[str, _Seen] = {}
        self._within: set[tuple[int, ...]] = set()  # for each call, the other targets that were running
        self._lifetimes = _Lifetimes()
        self._traced = Counter[bool]()  # the calls, by whether torch.compile would have traced them
        self._latest = self._largest = 0  # of the distinct calls that were looked into: the number, and the size
        self._problem, self._lock = "", threading.Lock()
        self._began, self._own_seconds = 0.0, 0.0

    def count_replays(self, torch: Any) -> None:
        """Count a call that is captured in a CUDA graph once for each replay."""
        kind = torch.cuda.CUDAGraph
        begin, end, replay = kind.capture_begin, kind.capture_end, kind.replay

        def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
            begin(graph, *args, **kwargs)
            graph.ako_calls, self._graph = [], []

        def capture_end(graph: Any) -> None:
            graph.ako_calls, self._graph = [*getattr(graph, "ako_calls", ()), *(self._graph or [])], None
            end(graph)

        def counted(graph: Any) -> None:
            for seen in getattr(graph, "ako_calls", ()) if self is _recorders[0] else ():  # it holds all recorders'
                seen.count += 1
            replay(graph)

        kind.capture_begin, kind.capture_end, kind.replay = capture_begin, capture_end, counted

    def _should_sample(self, seen: _Seen) -> bool:
        """Decide whether to read this call's values.

        That copies every tensor twice, so it gets rarer as calls repeat.
        """
        if seen.call.values is not None:
            return seen.eager == 3 or seen.eager.bit_count() == 1
        spaced, larger = len(self._seen) >= _SPACING * self._latest, seen.call.elements > _GROWTH * self._largest
        if not (
            len(self._seen) <= _ALWAYS_SAMPLED
            or spaced
            or larger
            or seen.eager >= len(self._seen) // _ALWAYS_SAMPLED + 1
        ):
            return False
        self._latest, self._largest = len(self._seen), max(self._largest, seen.call.elements)
        return True

    def _note(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Callable[[], None]:
        """Count a call that is about to be made. Returns a function to call after it."""
        import torch

        from ako.instrument import describe
        from ako.instrument.profiler import ON_GPU, Profiler

        on_gpu = ON_GPU and torch.cuda.is_initialized()
        if on_gpu and self._profiles and not self._profiler and PROFILER.available:
            self._profiler = Profiler(self._program)
            self._profiler.begin()
        arguments, by_name = _arguments(function, args, kwargs)
        found = describe.Description(arguments, on_gpu)
        call = Call(found.form, by_name, found.leaves, torch.is_grad_enabled(), found.imports, found.unknown)
        self._lifetimes.note([(found.leaves[index].argument, tensor) for index, tensor in found.tensors.items()])
        self._traced[compiling.is_traced(function, args, inspect.currentframe())] += 1
        seen = self._seen.setdefault(call.identity, _Seen(call))
        if self._graph is not None:
            self._graph.append(seen)
            return lambda: None
        seen.count, seen.eager = seen.count + 1, seen.eager + 1
        if not self._should_sample(seen):
            return lambda: None
        before = {index: describe.fetched(tensor) for index, tensor in found.tensors.items()}
        folder = Path(os.environ["AKO_CAPTURE"])
        values = {i: describe.values(call.leaves[i].argument, copy, folder) for i, copy in before.items()}
        packed = sum((folder / held.kept).stat().st_size for held in values.values() if held.kept)
        if (variety := (sum(held.std > 0 for held in values.values()), packed)) >= seen.variety:
            # The first calls are often a warm-up on dummies, so the most varied stands for all, and of equals the last.
            seen.variety, seen.call = variety, replace(call, values=[values.get(i) for i in range(len(call.leaves))])
        if any(held.kept and held.std for held in values.values()):
            seen.indices[tuple(held.kept for held in values.values())] = [
                values.get(i) for i in range(len(call.leaves))
            ]
            seen.indices = dict(list(seen.indices.items())[-INDEX_SETS:])
        versions = {index: write_count(t) for index, t in found.tensors.items() if not t.is_inference()}

        def find_writes() -> None:
            for index, tensor in found.tensors.items():
                old, new = before[index], describe.fetched(tensor)
                differs = old is not None and new is not None and not describe.same(old, new)
                if differs or (index in versions and write_count(tensor) != versions[index]):
                    seen.written.update(call.holders(index))

        return find_writes

    def _guarded(self, work: Callable[[], Any]) -> Any:
        """Run `work` so that no exception reaches the program, and leave its time out of the model's."""
        with self._program.signals_deferred(), self._lock:
            start = time.perf_counter()  # within the lock, so that waiting threads do not count the same time again
            try:
                return work()
            except Exception as error:
                self._problem = f"{type(error).__name__}: {error}"
                return None
            finally:
                self._own_seconds += time.perf_counter() - start

    def is_running(self) -> bool:
        return getattr(self._inside, "call", False)

    def _run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        before, self._inside.call = self.is_running(), True
        try:
            return function(*args, **kwargs)
        finally:
            self._inside.call = before

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self.is_running():  # from itself, or from its decorators
            return function(*args, **kwargs)
        self._within.add(tuple(number for number, other in enumerate(_recorders) if other.is_running()))
        self._began = self._began or time.perf_counter()
        afterwards = self._guarded(lambda: self._note(function, args, kwargs))
        result = self._run(function, *args, **kwargs)
        if afterwards:
            self._guarded(afterwards)
        return result

    def report(self) -> dict[str, Any] | None:
        if not self._began:
            return None
        model_us: float | None = (time.perf_counter() - self._began - self._own_seconds) * 1e6
        if self._profiler:
            with self._profiler.paused():
                kernels_us = sum(microseconds for _, microseconds in self._profiler.totals.values())
                model_us = None if self._profiler.displaced else kernels_us
        calls = [
            replace(seen.call, count=seen.count, written=sorted(seen.written), others=list(seen.indices.values()))
            for seen in list(self._seen.values())
        ]
        facts: dict[str, Any] = {"model_us": model_us, "on_gpu": bool(self._profiler), "python": sys.executable}
        facts |= {"freed": dict(self._lifetimes.freed), "within": sorted(self._within)}
        facts["compiled"] = self._traced[True] > self._traced[False]
        return {"calls": to_data(calls, reversible=True), "problem": self._problem, **facts}

    def recorded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def recording(*args: Any, **kwargs: Any) -> Any:
            return self.call(function, args, kwargs)

        return recording if callable(function) else function

    def recorded_class(self, kind: Any) -> Any:
        """Record a torch.autograd.Function at `apply`, where gradients are still on, and a module at `forward`."""
        import torch

        from ako.worker.loading import entries

        if issubclass(kind, torch.autograd.Function):
            kind.apply = staticmethod(self.recorded(entries.applying(kind)))
            if backward := "backward" in vars(kind) and kind.backward:  # what it calls is part of the class's call
                kind.backward = staticmethod(functools.wraps(backward)(functools.partial(self._run, backward)))
        else:
            kind.forward = self.recorded(kind.forward)
        return kind

    def outermost(self, decorated: Any) -> Any:
        """Record outside a function's decorators, which may supply some of its arguments."""
        return self.recorded(decorated) if inspect.isfunction(decorated) else decorated


_recorders: list[_Recorder] = []


def target(number: int) -> _Recorder:
    return _recorders[number]


def _reports() -> list[dict[str, Any] | None] | None:
    found = [recorder.report() for recorder in _recorders]
    return found if any(found) else None


def observe(program: Program) -> None:
    count = int(os.environ["AKO_CAPTURE_TARGETS"])
    _recorders.extend(_Recorder(program, profiles=count == 1) for _ in range(count))
    program.reports("calls", _reports)
    after_import("torch", compiling.watch)
    for recorder in _recorders:
        after_import("torch", recorder.count_replays)
