"""Records every kernel of a process with its time, and where the Triton kernels were launched."""

import collections
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import FrameType
from typing import Any

from ako.instrument.program import Program
from ako.worker.compat.torch import LAZY_INIT

_AKO = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _site() -> tuple[str, str, int]:
    """Return the innermost frame that is neither Triton's, torch's nor ako's."""
    libraries = [os.path.dirname(sys.modules[name].__file__ or "") + os.sep for name in ("triton", "torch")]
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((_AKO, *libraries)):
        frame = frame.f_back
    return os.path.abspath(frame.f_code.co_filename), frame.f_code.co_qualname, frame.f_lineno


def observe(program: Program) -> None:
    sites: collections.Counter[tuple[str, str, str, int]] = collections.Counter()
    started: list[Any] = []

    def start() -> None:
        import torch

        from ako.instrument.profiler import ON_GPU, TRITON_MARK, Profiler

        def on_launch(kernel: Any, launch: Callable[..., Any]) -> Any:
            name = kernel.fn.__name__
            with nullcontext() if ON_GPU else torch.profiler.record_function(TRITON_MARK + name):
                compiled = launch()
            sites[getattr(compiled, "name", name), *_site()] += 1
            return compiled

        started.append(profiler := Profiler(program))
        program.on_launch(on_launch)
        if ON_GPU:
            LAZY_INIT.get()(profiler.begin)
        else:
            profiler.begin()

    def report() -> dict[str, Any] | None:
        for profiler in started:
            with profiler.paused():
                places = [site for site, _ in sites.most_common()]
                return {"totals": profiler.totals, "sites": places, "displaced": profiler.displaced}
        return None

    program.reports("scan", report)
    program.patch("torch", start)
