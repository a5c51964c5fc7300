"""Records which lines and Triton kernels of the replaced files ran, eagerly or through torch.compile."""

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ako.instrument.program import Program
from ako.worker.compat import torch as compat

_TOOL = 4  # one of the numbers of sys.monitoring that nobody has claimed


def _watch_lines(ran: Callable[[str, int], None], watched: set[str]) -> None:
    if monitoring := getattr(sys, "monitoring", None):  # from Python 3.12; it costs nothing after a line's first run

        def on_line(code: CodeType, line: int) -> Any:
            ran(code.co_filename, line)
            return monitoring.DISABLE

        monitoring.use_tool_id(_TOOL, "ako")
        monitoring.register_callback(_TOOL, monitoring.events.LINE, on_line)
        monitoring.set_events(_TOOL, monitoring.events.LINE)
        return

    def in_frame(frame: FrameType, event: str, _: Any) -> Any:
        if event == "line":
            ran(frame.f_code.co_filename, frame.f_lineno)
        return in_frame

    def on_call(frame: FrameType, *_: Any) -> Any:
        return in_frame if frame.f_code.co_filename in watched else None

    threading.settrace(on_call)
    sys.settrace(on_call)


def observe(program: Program) -> None:
    watched = set(program.replaced.values())

    def ran(file: str, line: int) -> None:
        if file in watched:
            program.log("line", file, line)

    def launched(kernel: Any) -> None:
        if (code := compat.kernel_code(kernel)) and code.co_filename in watched:
            program.log("kernel", code.co_filename, code.co_name)

    def on_launch(kernel: Any, launch: Callable[..., Any]) -> Any:
        launched(kernel)
        return launch()

    _watch_lines(ran, watched)
    program.on_launch(on_launch)
    # What torch.compile traces never runs as Python, and it launches its own copies of the kernels.
    program.patch(compat.DYNAMO_LINES.module, lambda: compat.on_traced_line(ran))
    program.patch(compat.DYNAMO_KERNELS.module, lambda: compat.on_traced_kernel(launched))
