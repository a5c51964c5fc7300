"""Puts the sides through torch.compile while they are timed, for a model that does so."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from ako.common.patching import replaced
from ako.worker.compat.torch import without_recompile_limit
from ako.worker.loaded_task import LoadedTask


@contextmanager
def as_in_model(task: LoadedTask) -> Iterator[None]:
    """Compile each side's entry for the length of the block, if the task has `compile`."""
    with ExitStack() as stack:
        if task.kernel.compile:
            stack.enter_context(without_recompile_limit())
            for side in task.sides.values():
                stack.enter_context(replaced(side, "entry", torch.compile(side.entry, dynamic=False)))
        yield
