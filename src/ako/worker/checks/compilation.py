"""Checks that Triton's compiler takes the kernels which its interpreter has run."""

import functools
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ako.common.protocol.jobs import CompileCheckJob
from ako.common.records.ids import Check
from ako.common.records.inputs import InputSpec
from ako.worker.checks import inputs
from ako.worker.compat.triton import forced_configuration
from ako.worker.faults import Skipped, Wrong
from ako.worker.languages.triton import compiler
from ako.worker.loaded_task import LoadedTask
from ako.worker.loading.sides import Side

_MOST_CONFIGURATIONS = 32


def _failure(task: LoadedTask, side: Side, spec: InputSpec, configurations: int) -> Wrong | None:
    """Compile a side's kernels for an input, with each of so many configurations of @triton.autotune."""
    arguments, first = inputs.make(task, spec), list[Any]()
    for index in range(configurations):
        task.channel.running(side.name, f"compiling the {side.name} for {spec.name}", spec)
        try:
            with task.running(side), forced_configuration(index, lambda: None):
                kernels = compiler.kernels_of(functools.partial(task.invoke, side, arguments.cloned(side)))
        except Wrong as wrong:
            if wrong.failure.check == Check.COMPILE:
                return wrong
            continue  # it may have read results that no kernel wrote
        if index and kernels == first:  # the configurations have gone round
            break
        first = first or kernels
    return None


def check(task: LoadedTask, job: CompileCheckJob) -> None:
    for index, spec in enumerate(job.inputs):
        count = 1 if index else _MOST_CONFIGURATIONS
        with suppress(Skipped):
            if (wrong := _failure(task, task.solution, spec, count)) and not _failure(task, task.baseline, spec, count):
                wrong.failure = replace(wrong.failure, probe=spec)
                raise wrong
