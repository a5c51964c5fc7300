"""Warns if only the solution breaks a torch.compile graph."""

import logging
import warnings
from typing import Any

import torch

from ako.common.records.inputs import InputSpec
from ako.worker import faults
from ako.worker.arguments import Arguments
from ako.worker.loaded_task import LoadedTask
from ako.worker.loading.sides import Side


class _Traced(faults.Interruption):
    """The graph was traced to its end. There is no need to run it."""


def _backend(*_: Any) -> Any:
    def stop(*_: Any) -> None:
        raise _Traced

    return stop


def _break(task: LoadedTask, side: Side, arguments: Arguments) -> str | None:
    given = arguments.cloned(side)
    try:
        with side.active():
            compiled = torch.compile(
                lambda *args, **kwargs: side.entry(*args, **kwargs), backend=_backend, fullgraph=True
            )
            task.call.invoke(compiled, given)
    except _Traced:
        pass
    except Exception as error:
        return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
    finally:
        torch.compiler.reset()
    return None


def warn_of_break(task: LoadedTask, spec: InputSpec) -> None:
    with task.lock.held(exclusive=False):
        arguments = task.harness.inputs(spec)
    task.channel.running("extra", "tracing with torch.compile")
    logging.disable(logging.WARNING)  # this is the worker's last step, and the tracer's remarks are not the kernel's
    warnings.simplefilter("ignore")
    if (reason := _break(task, task.solution, arguments)) and not _break(task, task.baseline, arguments):
        task.channel.warn(
            f"The solution breaks a torch.compile graph, and the baseline does not: {reason}. "
            "If the host compiles this call, remove the cause or wrap the kernel in torch.library.custom_op."
        )
